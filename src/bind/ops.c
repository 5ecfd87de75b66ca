/* Binds every registered operation as a Lua function of its inputs and then its attributes. A call on concrete tensors
 * is evaluated eagerly, and a call on a traced one adds a node. */
#include "bind/value.h"

#include "ops/emit.h"

/* Lua numbers take the dtype of the tensors, and mixed dtypes promote to float64. */
static DType promote_dtypes(lua_State *L, const Op *op, int first, bool *traced) {
    bool has_float32 = false, has_float64 = op->float64;
    for (int index = first; index < first + op->inputs; index++) {
        if (lua_type(L, index) == LUA_TNUMBER)
            continue;
        const Value *value = value_test(L, index, op->name);
        if (!value)
            bind_raise(L, "%s: expected a tensor or a number but got %s", op->name, luaL_typename(L, index));
        *(value_dtype(value) == FLOAT32 ? &has_float32 : &has_float64) = true;
        *traced |= value_is_traced(value);
    }
    return has_float32 && !has_float64 ? FLOAT32 : FLOAT64;
}

static void add_node(lua_State *L, const Op *op, int first, DType dtype, const Attributes *attributes,
                     const Shape shapes[]) {
    Graph *graph = current_trace->graph;
    Node *inputs[MAX_INPUTS];
    for (int i = 0; i < op->inputs; i++) {
        Node *input = value_node(L, first + i, dtype, op->name);
        inputs[i] = emit_cast(graph, shapes ? emit_reshape(graph, input, &shapes[i]) : input, dtype);
    }
    Node *result = graph_apply(graph, op, inputs, attributes);
    value_push_node(L, shapes ? emit_reshape(graph, result, &shapes[op->inputs]) : result);
}

static void evaluate_eagerly(lua_State *L, const Op *op, int first, DType dtype, const Attributes *attributes,
                             const Shape shapes[]) {
    Tensor *inputs[MAX_INPUTS], headers[MAX_INPUTS];
    union {
        double float64;
        float float32;
    } scalars[MAX_INPUTS];
    for (int i = 0; i < op->inputs; i++) {
        inputs[i] = &headers[i];
        if (lua_type(L, first + i) == LUA_TNUMBER) {
            headers[i] = (Tensor){.dtype = dtype, .data = &scalars[i]};
            tensor_set(inputs[i], 0, lua_tonumber(L, first + i));
        } else {
            headers[i] = *(dtype == FLOAT64 ? bind_check_float64 : bind_check_tensor)(L, first + i, op->name);
        }
        if (shapes)
            headers[i].shape = shapes[i];
    }
    Evaluation evaluation;
    Error error;
    if (!evaluation_prepare(&evaluation, op, inputs, attributes, &error))
        bind_raise(L, "%s", error.text);
    Tensor *result = bind_new_tensor(L, shapes ? &shapes[op->inputs] : &evaluation.node.shape, evaluation.node.dtype);
    if (!evaluation_run(&evaluation, result->data, &error))
        bind_raise(L, "%s", error.text);
}

void value_apply_as(lua_State *L, const Op *op, int first, const Attributes *attributes, const Shape shapes[]) {
    bool traced = op->sums && current_trace;
    DType dtype = promote_dtypes(L, op, first, &traced);
    (traced ? add_node : evaluate_eagerly)(L, op, first, dtype, attributes, shapes);
}

void value_apply(lua_State *L, const Op *op, int first, const Attributes *attributes) {
    value_apply_as(L, op, first, attributes, NULL);
}

static int call_op(lua_State *L) {
    const Op *op = lua_touserdata(L, lua_upvalueindex(1));
    Attributes attributes = {.count = (int)max64(lua_gettop(L) - op->inputs, 0)};
    if (attributes.count > MAX_ATTRIBUTES || (attributes.count && op_pointwise_index(op) != POINTWISE_COUNT))
        bind_raise(L, "%s: too many arguments", op->name);
    for (int i = 0; i < attributes.count; i++)
        attributes.at[i] = bind_check_integer(L, op->inputs + 1 + i, op->name, "a size or an axis");
    lua_settop(L, op->inputs);
    value_apply(L, op, 1, &attributes);
    return 1;
}

int bind_open_ops(lua_State *L) {
    lua_newtable(L);
    const Op *op;
    for (int index = 0; (op = op_registry_get(index)); index++) {
        if (op->internal)
            continue;
        lua_pushlightuserdata(L, (void *)op);
        lua_pushcclosure(L, call_op, 1);
        lua_setfield(L, -2, op->name);
    }
    return 1;
}

/* Maps each operation's name to its example call, or to false, for the tests. */
int bind_open_examples(lua_State *L) {
    lua_newtable(L);
    const Op *op;
    for (int index = 0; (op = op_registry_get(index)); index++) {
        if (op->example)
            lua_pushstring(L, op->example);
        else
            lua_pushboolean(L, false);
        lua_setfield(L, -2, op->name);
    }
    return 1;
}
