/* bgi.core.tensor: construction of tensors, and access to their shapes and elements. */
#include "bind/value.h"

static Shape infer_table_shape(lua_State *L) {
    Shape shape = {0};
    for (lua_pushvalue(L, 1); lua_istable(L, -1); lua_rawgeti(L, -1, 1)) {
        if (shape.rank == MAX_RANK)
            bind_raise(L, "tensor: a tensor has at most %d axes", MAX_RANK);
        if (lua_rawlen(L, -1) == 0)
            bind_raise(L, "tensor: the list is empty");
        shape.dim[shape.rank++] = (int64_t)lua_rawlen(L, -1);
    }
    lua_pop(L, shape.rank + 1);
    return shape;
}

/* Copies and pops the value on top of the stack. */
static void read_table(lua_State *L, Tensor *tensor, int axis, int64_t *next_index) {
    if (axis == tensor->shape.rank) {
        if (lua_type(L, -1) != LUA_TNUMBER)
            bind_raise(L, "tensor: expected a number but got %s", luaL_typename(L, -1));
        tensor_set(tensor, (*next_index)++, lua_tonumber(L, -1));
    } else if (!lua_istable(L, -1) || (int64_t)lua_rawlen(L, -1) != tensor->shape.dim[axis]) {
        bind_raise(L, "tensor: the rows differ in length; the first make it %s", shape_text(&tensor->shape).text);
    } else {
        bind_check_list(L, -1, "tensor");
        for (int64_t i = 1; i <= tensor->shape.dim[axis]; i++) {
            lua_rawgeti(L, -1, i);
            read_table(L, tensor, axis + 1, next_index);
        }
    }
    lua_pop(L, 1);
}

static int convert_from_table(lua_State *L) {
    lua_settop(L, 2);
    DType dtype = bind_check_dtype(L, 2, "tensor");
    Shape shape = infer_table_shape(L);
    Tensor *tensor = bind_new_tensor(L, &shape, dtype);
    lua_pushvalue(L, 1);
    read_table(L, tensor, 0, &(int64_t){0});
    return 1;
}

static void push_table(lua_State *L, const Tensor *tensor, int axis, int64_t *next_index) {
    if (axis == tensor->shape.rank) {
        lua_pushnumber(L, tensor_get(tensor, (*next_index)++));
        return;
    }
    lua_createtable(L, (int)min64(tensor->shape.dim[axis], 1 << 24), 0);
    for (int64_t i = 1; i <= tensor->shape.dim[axis]; i++) {
        push_table(L, tensor, axis + 1, next_index);
        lua_rawseti(L, -2, i);
    }
}

static int convert_to_table(lua_State *L) {
    push_table(L, bind_check_tensor(L, 1, "totable"), 0, &(int64_t){0});
    return 1;
}

static int get_item(lua_State *L) {
    const Tensor *tensor = bind_check_tensor(L, 1, "item");
    if (tensor_count(tensor) != 1)
        bind_raise(L, "item: expected one element but the tensor is %s", shape_text(&tensor->shape).text);
    lua_pushnumber(L, tensor_get(tensor, 0));
    return 1;
}

static int get_shape(lua_State *L) {
    Shape tensor_shape = *value_shape(value_check(L, 1, "shape"));
    lua_createtable(L, tensor_shape.rank, 0);
    for (int axis = 0; axis < tensor_shape.rank; axis++) {
        lua_pushinteger(L, tensor_shape.dim[axis]);
        lua_rawseti(L, -2, axis + 1);
    }
    return 1;
}

static int get_rank(lua_State *L) {
    lua_pushinteger(L, value_shape(value_check(L, 1, "rank"))->rank);
    return 1;
}

static int get_count(lua_State *L) {
    lua_pushinteger(L, shape_count(value_shape(value_check(L, 1, "count"))));
    return 1;
}

static int get_dtype(lua_State *L) {
    lua_pushstring(L, dtype_name(value_dtype(value_check(L, 1, "dtype"))));
    return 1;
}

static int is_traced(lua_State *L) {
    const Value *value = value_get(L, 1);
    lua_pushboolean(L, value && (!value->tensor || value_is_traced(value)));
    return 1;
}

static int create_variable(lua_State *L) {
    const Tensor *initial = bind_check_tensor(L, 1, "variable");
    Tensor *tensor = bind_new_tensor(L, &initial->shape, initial->dtype);
    elements_convert(tensor_count(tensor), initial->data, tensor->dtype, tensor->data, tensor->dtype);
    tensor->variable = true;
    return 1;
}

static int is_variable(lua_State *L) {
    const Value *value = value_get(L, 1);
    lua_pushboolean(L, value && value->tensor && value->tensor->variable);
    return 1;
}

int bind_open_tensor(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"from_table", convert_from_table},
        {"totable", convert_to_table},
        {"item", get_item},
        {"shape", get_shape},
        {"rank", get_rank},
        {"count", get_count},
        {"dtype", get_dtype},
        {"is_traced", is_traced},
        {"variable", create_variable},
        {"is_variable", is_variable},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
