#include "bind/value.h"

#include <string.h>

Trace *current_trace;

/* Every operation creates and tests tensors, so their metatable is cached instead of looked up by name. */
static const void *metatable;
static int metatable_reference;

Value *value_get(lua_State *L, int index) {
    Value *value = lua_touserdata(L, index);
    if (!value || !lua_getmetatable(L, index))
        return NULL;
    bool is_tensor = lua_topointer(L, -1) == metatable;
    lua_pop(L, 1);
    return is_tensor ? value : NULL;
}

static int release_value(lua_State *L) {
    Value *value = value_get(L, 1);
    luaL_argexpected(L, value, 1, TENSOR_TYPE);
    tensor_release(value->tensor);
    *value = (Value){0};
    return 0;
}

/* The methods are written in Lua, and are loaded when the first tensor is created. */
static void define_tensor_type(lua_State *L) {
    bind_define_type(L, TENSOR_TYPE, (luaL_Reg[]){{"__gc", release_value}, {NULL, NULL}});
    luaL_getmetatable(L, TENSOR_TYPE);
    metatable = lua_topointer(L, -1);
    lua_pushvalue(L, -1);
    metatable_reference = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "bgi.tensor.methods");
    lua_call(L, 1, 1);
    luaL_checktype(L, -1, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
    }
    lua_pop(L, 2);
}

Value *value_push(lua_State *L) {
    luaL_checkstack(L, 6, NULL);
    if (!metatable)
        define_tensor_type(L);
    Value *value = lua_newuserdatauv(L, sizeof *value, 0);
    *value = (Value){0};
    lua_rawgeti(L, LUA_REGISTRYINDEX, metatable_reference);
    lua_setmetatable(L, -2);
    return value;
}

Value *value_test(lua_State *L, int index, const char *function_name) {
    Value *value = value_get(L, index);
    if (value && !value->tensor && !(current_trace && value->trace == current_trace->serial))
        bind_raise(L, "%s: this tensor was made inside a traced function and has no value here; return it from there",
                   function_name);
    return value;
}

Value *value_check(lua_State *L, int index, const char *function_name) {
    Value *value = value_test(L, index, function_name);
    if (!value)
        bind_raise(L, "%s: expected a tensor but got %s", function_name, luaL_typename(L, index));
    return value;
}

void value_raise_graph_error(lua_State *L) {
    Error error = {"not enough memory"};
    graph_take_error(current_trace->graph, &error);
    bind_raise(L, "%s", error.text);
}

void value_push_node(lua_State *L, Node *node) {
    if (!node || graph_error(current_trace->graph))
        value_raise_graph_error(L);
    uint64_t serial = current_trace->serial;
    *value_push(L) = (Value){.node = node, .trace = serial};
}

Node *value_node(lua_State *L, int index, DType dtype, const char *function_name) {
    Graph *graph = current_trace->graph;
    if (lua_type(L, index) == LUA_TNUMBER)
        return graph_scalar(graph, lua_tonumber(L, index), dtype);
    Value *value = value_check(L, index, function_name);
    if (value->node)
        return value->node;
    return value->tensor->variable ? graph_variable(graph, value->tensor) : graph_constant(graph, value->tensor);
}

Tensor *bind_check_tensor(lua_State *L, int index, const char *function_name) {
    Value *value = value_check(L, index, function_name);
    if (value_is_traced(value))
        bind_raise(L, "%s: a traced tensor has no values yet; to choose by value use bgi.where(condition, a, b)",
                   function_name);
    Error error;
    if (!tensor_fetch(value->tensor, &error))
        bind_raise(L, "%s: %s", function_name, error.text);
    return value->tensor;
}

Tensor *bind_check_float64(lua_State *L, int index, const char *function_name) {
    Tensor *tensor = bind_check_tensor(L, index, function_name);
    if (tensor->dtype == FLOAT64)
        return tensor;
    index = lua_absindex(L, index);
    Tensor *copy = bind_new_tensor(L, &tensor->shape, FLOAT64);
    elements_convert(tensor_count(copy), tensor->data, tensor->dtype, copy->data, FLOAT64);
    lua_replace(L, index);
    return copy;
}

Tensor *bind_new_tensor(lua_State *L, const Shape *shape, DType dtype) {
    Error error;
    if (!shape_check(shape, &error))
        bind_raise(L, "%s", error.text);
    /* Report before allocating, so that the tensor can reuse memory that the collection frees. */
    bind_report_bytes(L, (size_t)shape_count(shape) * dtype_size(dtype));
    Value *value = value_push(L);
    value->tensor = tensor_new(shape, dtype, &error);
    if (!value->tensor)
        bind_raise(L, "%s", error.text);
    return value->tensor;
}

void bind_push_tensor(lua_State *L, Tensor *tensor) {
    value_push(L)->tensor = tensor;
    bind_report_bytes(L, tensor_bytes(tensor));
}

int64_t bind_check_integer(lua_State *L, int index, const char *function_name, const char *parameter_name) {
    int is_integer = 0;
    lua_Integer number = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &is_integer) : 0;
    if (!is_integer)
        bind_raise(L, "%s: %s must be an integer, but is %s", function_name, parameter_name,
                   lua_type(L, index) == LUA_TNUMBER ? lua_tostring(L, index) : luaL_typename(L, index));
    return number;
}

void bind_check_list(lua_State *L, int index, const char *function_name) {
    index = lua_absindex(L, index);
    lua_Integer length = (lua_Integer)lua_rawlen(L, index);
    luaL_checkstack(L, 4, NULL);
    if (length > 0) /* traversal visits the array part first, so it can start at the last element */
        lua_pushinteger(L, length);
    else
        lua_pushnil(L);
    for (; lua_next(L, index); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            continue;
        const char *key = lua_tostring(L, -2);
        if (strcmp(key, "n") != 0 || lua_tointeger(L, -1) != length) /* table.pack adds n */
            bind_raise(L, "%s: a list cannot have the key '%s'", function_name, key);
    }
}

Shape bind_check_shape(lua_State *L, int index, const char *function_name) {
    if (!lua_istable(L, index))
        bind_raise(L, "%s: expected a shape such as { 28, 28 } but got %s", function_name, luaL_typename(L, index));
    bind_check_list(L, index, function_name);
    if (lua_rawlen(L, index) > MAX_RANK)
        bind_raise(L, "%s: a tensor has at most %d axes", function_name, MAX_RANK);
    Shape shape = {.rank = (int)lua_rawlen(L, index)};
    for (int axis = 0; axis < shape.rank; axis++) {
        lua_rawgeti(L, index, axis + 1);
        shape.dim[axis] = bind_check_integer(L, -1, function_name, "a size");
        lua_pop(L, 1);
    }
    Error error;
    if (!shape_check(&shape, &error))
        bind_raise(L, "%s: %s", function_name, error.text);
    return shape;
}

DType bind_check_dtype(lua_State *L, int index, const char *function_name) {
    for (DType dtype = FLOAT64; dtype <= FLOAT32; dtype++) {
        lua_pushstring(L, dtype_name(dtype));
        bool matches = index < lua_gettop(L) && lua_rawequal(L, index, -1);
        lua_pop(L, 1);
        if (matches || lua_isnoneornil(L, index))
            return dtype;
    }
    bind_raise(L, "%s: the dtype must be 'float64' or 'float32'", function_name);
}
