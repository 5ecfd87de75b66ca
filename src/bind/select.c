/* bgi.core.select: indexing and slicing. Each axis in turn takes an index, which drops the axis, an inclusive range
 * { first, last, step }, or {} for the whole axis. Indices start at 1, and negative ones count from the end. */
#include "bind/value.h"

#include "ops/emit.h"

#include <inttypes.h>
#include <string.h>

static int64_t resolve_index(lua_State *L, int64_t index, const Shape *shape, int axis, const char *function_name) {
    int64_t size = shape->dim[axis];
    if (index == 0 || index > size || index < -size)
        bind_raise(L, "%s: index %" PRId64 " is outside axis %d of %s (indices start at 1)", function_name, index,
                   axis + 1, shape_text(shape).text);
    return index > 0 ? index - 1 : size + index;
}

static int64_t get_range_field(lua_State *L, int index, int field, int64_t default_value, const char *function_name) {
    int64_t value =
        lua_rawgeti(L, index, field) == LUA_TNIL ? default_value : bind_check_integer(L, -1, function_name, "an index");
    lua_pop(L, 1);
    return value;
}

/* The selectors are the arguments from the second to `last`. */
static View parse_selectors(lua_State *L, const Shape *shape, int last, const char *function_name) {
    View contiguous = view_contiguous(shape), view = {0};
    if (last - 1 > shape->rank)
        bind_raise(L, "%s: %d indices are too many for %s", function_name, last - 1, shape_text(shape).text);
    for (int axis = 0; axis < shape->rank; axis++) {
        int index = axis + 2;
        int64_t first = 0, final = shape->dim[axis] - 1, step = 1;
        if (index <= last && !lua_istable(L, index)) {
            view.offset +=
                resolve_index(L, bind_check_integer(L, index, function_name, "an index"), shape, axis, function_name) *
                contiguous.stride[axis];
            continue;
        }
        if (index <= last) {
            bind_check_list(L, index, function_name);
            if (lua_rawlen(L, index) > 3)
                bind_raise(L, "%s: the range on axis %d has %d elements, expected { first, last, step }", function_name,
                           axis + 1, (int)lua_rawlen(L, index));
            step = max64(min64(get_range_field(L, index, 3, 1, function_name), MAX_ELEMENTS), -MAX_ELEMENTS);
            first = resolve_index(L, get_range_field(L, index, 1, 1, function_name), shape, axis, function_name);
            final = resolve_index(L, get_range_field(L, index, 2, -1, function_name), shape, axis, function_name);
        }
        if (step == 0 || (final - first) * step < 0)
            bind_raise(L, "%s: the range on axis %d is empty", function_name, axis + 1);
        view.offset += first * contiguous.stride[axis];
        view.dim[view.rank] = (final - first) / step + 1;
        view.stride[view.rank] = view.dim[view.rank] > 1 ? step * contiguous.stride[axis] : 0;
        view.rank++;
    }
    return view;
}

static int slice_tensor(lua_State *L) {
    View view = parse_selectors(L, value_shape(value_check(L, 1, "slice")), lua_gettop(L), "slice");
    Attributes attributes = view_attributes(&view);
    value_apply(L, &op_view, 1, &attributes);
    return 1;
}

static int get_element(lua_State *L) {
    const Tensor *tensor = bind_check_tensor(L, 1, "get");
    const Shape *shape = &tensor->shape;
    if (lua_gettop(L) - 1 != shape->rank)
        bind_raise(L, "get: %s needs one index for each axis", shape_text(shape).text);
    int64_t offset = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        offset = offset * shape->dim[axis] +
                 resolve_index(L, bind_check_integer(L, axis + 2, "get", "an index"), shape, axis, "get");
    lua_pushnumber(L, tensor_get(tensor, offset));
    return 1;
}

/* Merges adjacent axes wherever both views allow it, so that the inner loop is long. */
static void merge_axes(View *a, View *b) {
    int merged_axis = 0;
    for (int axis = 1; axis < a->rank; axis++) {
        int64_t size = a->dim[axis];
        if (size == 1)
            continue;
        bool is_mergeable =
            a->stride[merged_axis] == size * a->stride[axis] && b->stride[merged_axis] == size * b->stride[axis];
        size *= is_mergeable ? a->dim[merged_axis] : 1;
        merged_axis += !is_mergeable;
        a->dim[merged_axis] = size;
        a->stride[merged_axis] = a->stride[axis];
        b->stride[merged_axis] = b->stride[axis];
    }
    a->rank = (int)min64(a->rank, merged_axis + 1);
}

MULTIVERSIONED static void copy_reversed(int64_t count, const float *restrict from, float *restrict last) {
    for (int64_t i = 0; i < count; i++)
        last[-i] = from[i];
}

static void write_axes(const View *target, Tensor *tensor, const View *source, const Tensor *values, int axis,
                       int64_t to, int64_t from) {
    int64_t size = target->rank ? target->dim[axis] : 1, to_step = target->stride[axis],
            from_step = source->stride[axis];
    if (axis + 1 < target->rank)
        for (int64_t i = 0; i < size; i++)
            write_axes(target, tensor, source, values, axis + 1, to + i * to_step, from + i * from_step);
    else if (to_step == 1 && from_step == 1)
        elements_convert(size, (const char *)values->data + (size_t)from * dtype_size(values->dtype), values->dtype,
                         (char *)tensor->data + (size_t)to * dtype_size(tensor->dtype), tensor->dtype);
    else if (to_step == -1 && from_step == 1 && tensor->dtype == FLOAT32 && values->dtype == FLOAT32)
        copy_reversed(size, (const float *)values->data + from, (float *)tensor->data + to);
    else
        for (int64_t i = 0; i < size; i++)
            tensor_set(tensor, to + i * to_step, tensor_get(values, from + i * from_step));
}

static int set_slice(lua_State *L) {
    Tensor *tensor = bind_check_tensor(L, 1, "set");
    int last = (int)max64(lua_gettop(L), 2);
    double scalar = lua_tonumber(L, last);
    const Tensor *values =
        lua_type(L, last) == LUA_TNUMBER ? &(Tensor){.data = &scalar} : bind_check_tensor(L, last, "set");
    View target = parse_selectors(L, &tensor->shape, last - 1, "set");
    Shape slice_shape = view_shape(&target), broadcast_shape;
    if (!shape_broadcast(&slice_shape, &values->shape, &broadcast_shape) ||
        !shape_equal(&broadcast_shape, &slice_shape))
        bind_raise(L, "set: the slice is %s but the values are %s", shape_text(&slice_shape).text,
                   shape_text(&values->shape).text);
    if (values == tensor) {
        Tensor *copy = bind_new_tensor(L, &tensor->shape, tensor->dtype);
        memcpy(copy->data, tensor->data, tensor_bytes(tensor));
        values = copy;
    }
    View source = view_broadcast(&values->shape, &slice_shape);
    merge_axes(&target, &source);
    write_axes(&target, tensor, &source, values, 0, target.offset, 0);
    tensor_mark_modified(tensor);
    lua_pushvalue(L, 1);
    return 1;
}

static int broadcast_tensor(lua_State *L) {
    Shape from = *value_shape(value_check(L, 1, "broadcast")), to = bind_check_shape(L, 2, "broadcast"),
          broadcast_shape;
    if (!shape_broadcast(&from, &to, &broadcast_shape) || !shape_equal(&broadcast_shape, &to))
        bind_raise(L, "broadcast: %s cannot be broadcast to %s", shape_text(&from).text, shape_text(&to).text);
    View view = view_broadcast(&from, &to);
    Attributes attributes = view_attributes(&view);
    value_apply(L, &op_view, 1, &attributes);
    return 1;
}

int bind_open_select(lua_State *L) {
    static const luaL_Reg functions[] = {{"slice", slice_tensor},
                                         {"get", get_element},
                                         {"set", set_slice},
                                         {"broadcast", broadcast_tensor},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
