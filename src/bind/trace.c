/* bgi.core.trace. While a trace is open, operations on its tensors add nodes to its graph. Closing frees the graph. */
#include "bind/value.h"

#include "compiler/gradient.h"
#include "compiler/loop.h"
#include "ops/emit.h"

#define TRACE_TYPE "bgi.Trace"

static Graph *check_open_graph(lua_State *L, const char *function_name) {
    if (!current_trace)
        bind_raise(L, "%s works only inside a function given to bgi.compile or bgi.grad", function_name);
    return current_trace->graph;
}

/* A coroutine can abandon a trace, so the one that closes need not be the innermost. */
static int close_trace(lua_State *L) {
    Trace *trace = luaL_checkudata(L, 1, TRACE_TYPE), **link = &current_trace;
    while (*link && *link != trace)
        link = &(*link)->outer;
    if (*link)
        *link = trace->outer;
    graph_free(trace->graph);
    free(trace->assignment);
    if (trace->anchors_reference)
        luaL_unref(L, LUA_REGISTRYINDEX, trace->anchors_reference);
    *trace = (Trace){0};
    return 0;
}

static int open_trace(lua_State *L) {
    static uint64_t serial;
    Trace *trace = lua_newuserdatauv(L, sizeof *trace, 0);
    *trace = (Trace){0};
    luaL_setmetatable(L, TRACE_TYPE);
    *trace = (Trace){.graph = graph_new(), .serial = ++serial, .outer = current_trace};
    if (!trace->graph)
        bind_raise(L, "not enough memory");
    current_trace = trace;
    return 1;
}

void bind_anchor_in_trace(lua_State *L) {
    if (!current_trace->anchors_reference) {
        lua_newtable(L);
        current_trace->anchors_reference = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, current_trace->anchors_reference);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    lua_pop(L, 1);
}

static int is_open(lua_State *L) {
    lua_pushboolean(L, current_trace != NULL);
    return 1;
}

static int add_input(lua_State *L) {
    Shape shape = bind_check_shape(L, 1, "input");
    Scope scope = lua_toboolean(L, 3) ? SCOPE_EACH : SCOPE_SHARED;
    value_push_node(L, graph_input(check_open_graph(L, "input"), &shape, bind_check_dtype(L, 2, "input"), scope));
    return 1;
}

static int add_alias(lua_State *L) {
    Graph *graph = check_open_graph(L, "alias");
    value_push_node(L, APPLY(graph, &op_alias, NULL, value_node(L, 1, FLOAT64, "grad")));
    return 1;
}

static Node *check_node(lua_State *L, int index, DType dtype, const char *function_name) {
    Node *node = value_node(L, index, dtype, function_name);
    if (!node)
        value_raise_graph_error(L);
    return node;
}

Node **bind_check_nodes(lua_State *L, int index, int *count, const char *function_name) {
    check_open_graph(L, function_name);
    luaL_checktype(L, index, LUA_TTABLE);
    *count = (int)min64((int64_t)lua_rawlen(L, index), 1 << 20);
    Node **nodes = lua_newuserdatauv(L, (size_t)*count * sizeof(Node *), 0);
    for (int i = 0; i < *count; i++) {
        lua_rawgeti(L, index, i + 1);
        nodes[i] = check_node(L, -1, FLOAT64, function_name);
        lua_pop(L, 1);
    }
    return nodes;
}

static void push_nodes(lua_State *L, Node *const nodes[], int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        value_push_node(L, nodes[i]);
        lua_rawseti(L, -2, i + 1);
    }
}

static int add_gradients(lua_State *L) {
    int count;
    Node **x = bind_check_nodes(L, 2, &count, "grad"), *y = check_node(L, 1, FLOAT64, "grad");
    if (node_count(y) != 1)
        bind_raise(L, "grad: the function must return one number, but returns %s", shape_text(&y->shape).text);
    Node **result = lua_newuserdatauv(L, (size_t)count * sizeof(Node *), 0);
    if (!graph_gradient(current_trace->graph, y, count, x, result))
        value_raise_graph_error(L);
    push_nodes(L, result, count);
    return 1;
}

/* differentiable(y, xs): whether the gradients exist, which a black box between xs and y may prevent. */
static int is_differentiable(lua_State *L) {
    int count;
    Node **x = bind_check_nodes(L, 2, &count, "grad"), *y = check_node(L, 1, FLOAT64, "grad");
    graph_gradient(current_trace->graph, y, count, x, lua_newuserdatauv(L, (size_t)count * sizeof(Node *), 0));
    lua_pushboolean(L, !graph_take_error(current_trace->graph, &(Error){0}));
    return 1;
}

/* has_float32_values(): whether the open trace has a float32 node that depends on an input or a loop's state. */
static int has_float32_values(lua_State *L) {
    const Graph *graph = check_open_graph(L, "has_float32_values");
    bool *is_varying = lua_newuserdatauv(L, (size_t)graph_size(graph) * sizeof *is_varying, 0), has_float32 = false;
    for (int id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        is_varying[id] = node->inputs == 0 && !node->tensor;
        for (int i = 0; i < node->inputs; i++)
            is_varying[id] |= is_varying[node->in[i]->id];
        has_float32 |= is_varying[id] && node->dtype == FLOAT32;
    }
    lua_pushboolean(L, has_float32);
    return 1;
}

static int add_placeholder(lua_State *L) {
    Shape shape = bind_check_shape(L, 1, "loop");
    value_push_node(L, loop_placeholder(check_open_graph(L, "loop"), &shape, bind_check_dtype(L, 2, "loop")));
    return 1;
}

/* loop(steps, states, index, placeholders, operands, values) returns the results, all as in compiler/loop.h. */
static int add_loop(lua_State *L) {
    int placeholder_count;
    Loop spec = {.steps = bind_check_integer(L, 1, "loop", "steps")};
    spec.states = (int)max64(0, min64(bind_check_integer(L, 2, "loop", "states"), INT16_MAX));
    lua_settop(L, 6);
    spec.placeholder = bind_check_nodes(L, 4, &placeholder_count, "loop");
    spec.operand = bind_check_nodes(L, 5, &spec.operands, "loop");
    spec.value = bind_check_nodes(L, 6, &spec.results, "loop");
    spec.index = check_node(L, 3, FLOAT64, "loop");
    spec.sequences = placeholder_count == spec.operands ? placeholder_count - spec.states : -1;
    const Loop *emitted = loop_emit(current_trace->graph, &spec);
    if (!emitted)
        value_raise_graph_error(L);
    push_nodes(L, emitted->result, spec.results);
    return 1;
}

static int add_assignment(lua_State *L) {
    Graph *graph = check_open_graph(L, "assign");
    Node *variable = check_node(L, 1, FLOAT64, "assign");
    if (variable->op != &leaf_variable)
        bind_raise(L, "assign: the target must come from bgi.variable");
    Node *value = emit_cast(graph, check_node(L, 2, variable->dtype, "assign"), variable->dtype);
    if (!value)
        value_raise_graph_error(L);
    if (!shape_equal(&value->shape, &variable->shape))
        bind_raise(L, "assign: the variable is %s but the value is %s", shape_text(&variable->shape).text,
                   shape_text(&value->shape).text);
    if (value->scope == SCOPE_EACH)
        bind_raise(L, "assign: the value differs between examples; take bgi.batch_mean of it first");
    Trace *trace = current_trace;
    for (int i = 0; i < trace->assignments; i++)
        if (trace->assignment[i].variable == variable)
            bind_raise(L, "assign: a compiled function may assign to a variable only once");
    Assignment *resized = realloc(trace->assignment, (size_t)(trace->assignments + 1) * sizeof *resized);
    if (!resized)
        bind_raise(L, "not enough memory");
    trace->assignment = resized;
    resized[trace->assignments++] = (Assignment){variable, value};
    return 0;
}

int bind_open_trace(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__close", close_trace}, {"__gc", close_trace}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"open", open_trace},
                                         {"is_open", is_open},
                                         {"input", add_input},
                                         {"alias", add_alias},
                                         {"gradients", add_gradients},
                                         {"assign", add_assignment},
                                         {"loop", add_loop},
                                         {"placeholder", add_placeholder},
                                         {"differentiable", is_differentiable},
                                         {"has_float32_values", has_float32_values},
                                         {NULL, NULL}};
    bind_define_type(L, TRACE_TYPE, metamethods);
    luaL_newlib(L, functions);
    return 1;
}
