/* bgi.core.arrays: tensor functions that would need too many copies or calls if they were composed in Lua. */
#include "bind/value.h"

#include "ops/emit.h"

#include <string.h>

/* matmul(a, b), as a 1x1 convolution. A matrix times a vector has the matrix as its weights, so that a batch of vectors
 * is one product. */
static int multiply_matrices(lua_State *L) {
    lua_settop(L, 2);
    Shape a = *value_shape(value_check(L, 1, "matmul")), b = *value_shape(value_check(L, 2, "matmul"));
    if (a.rank < 1 || a.rank > 2 || b.rank < 1 || b.rank > 2 || a.dim[a.rank - 1] != b.dim[0])
        bind_raise(L, "matmul: cannot multiply %s by %s", shape_text(&a).text, shape_text(&b).text);
    int64_t rows = a.rank == 2 ? a.dim[0] : 1, inner = b.dim[0], columns = b.rank == 2 ? b.dim[1] : 1;
    if (a.rank > b.rank) {
        lua_rotate(L, 1, 1);
        value_apply_as(L, &op_conv_transposed, 1, ATTRIBUTES(1, 1, rows, 1, 1, inner, 1, 1, 1, 0, 0),
                       (Shape[]){SHAPE(1, 1, inner), SHAPE(1, 1, rows, inner), SHAPE(rows)});
    } else {
        Shape result = a.rank == 2 ? SHAPE(rows, columns) : shape_drop_first(&b);
        value_apply_as(L, &op_conv, 1, ATTRIBUTES(1, rows, inner, 1, rows, columns, 1, 1, 1, 0, 0),
                       (Shape[]){SHAPE(1, rows, inner), SHAPE(1, 1, inner, columns), result});
    }
    return 1;
}

/* Returns an element of the list, or NULL unless it is a concrete tensor. The list keeps it alive. */
static const Tensor *get_part(lua_State *L, int64_t index) {
    lua_rawgeti(L, 1, index + 1);
    const Value *value = value_get(L, -1);
    const Tensor *part = value && value->tensor && !value_is_traced(value) ? bind_check_tensor(L, -1, "stack") : NULL;
    lua_pop(L, 1);
    return part;
}

/* stack(parts) copies each part once. It returns nothing unless all are concrete tensors of one shape. */
static int stack_tensors(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    int64_t count = (int64_t)lua_rawlen(L, 1);
    const Tensor *first = get_part(L, 0);
    DType dtype = FLOAT32;
    if (!first || first->shape.rank == MAX_RANK)
        return 0;
    for (int64_t i = 0; i < count; i++) {
        const Tensor *part = get_part(L, i);
        if (!part || !shape_equal(&part->shape, &first->shape))
            return 0;
        dtype = part->dtype == FLOAT64 ? FLOAT64 : dtype;
    }
    Shape shape = shape_prepend(count, &first->shape);
    int64_t size = tensor_count(first);
    char *row = bind_new_tensor(L, &shape, dtype)->data;
    for (int64_t i = 0; i < count; i++, row += (size_t)size * dtype_size(dtype)) {
        const Tensor *part = get_part(L, i);
        luaL_argcheck(L, part && tensor_count(part) == size, 1, "a finalizer changed it");
        elements_convert(size, part->data, part->dtype, row, dtype);
    }
    return 1;
}

MULTIVERSIONED static void fill_linspace(double first, double span, int steps, double *values) {
    for (int i = 0; i < steps; i++)
        values[i] = first + span * i / steps;
}

/* linspace(first, last, count) */
static int create_linspace(lua_State *L) {
    double first = luaL_checknumber(L, 1), last = luaL_checknumber(L, 2);
    int64_t count = luaL_checkinteger(L, 3);
    double *values = bind_new_tensor(L, &SHAPE(count), FLOAT64)->data;
    fill_linspace(first, last - first, (int)(count - 1), values);
    values[count - 1] = last;
    values[0] = first;
    return 1;
}

int bind_open_arrays(lua_State *L) {
    luaL_newlib(
        L, ((luaL_Reg[]){
               {"matmul", multiply_matrices}, {"stack", stack_tensors}, {"linspace", create_linspace}, {NULL, NULL}}));
    return 1;
}
