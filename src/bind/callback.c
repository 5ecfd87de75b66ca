/* bgi.core.callback(x, size, run, adjoint?) adds a node whose `size` elements are computed by a Lua function.
 *
 * run(xs) and adjoint(xs, gs) take one example per row, and return a list with a tensor for each, or false where the
 * evaluation failed. They run on Lua's main thread, and an error in them aborts the program's run. */
#include "bind/value.h"

#include "ops/callback.h"
#include "ops/emit.h"

#include <math.h>
#include <string.h>

enum { MODEL, ADJOINT };

/* A userdata whose user values are the two functions. The trace keeps it alive, and then the compiled programs. */
typedef struct {
    Callback callback[2];
    lua_State *main_thread;
} BlackBox;

/* The registry's key for a weak table from a box's address to the box. */
static char black_box_registry_key;

static void push_rows(lua_State *L, const Call *call, int input) {
    const Node *node = call->node->in[input];
    char *rows = bind_new_tensor(L, &SHAPE(call->count, node_count(node)), FLOAT64)->data;
    for (int64_t i = 0; i < call->count; i++)
        memcpy(rows + (size_t)i * node_bytes(node), call_input(call, input, i), node_bytes(node));
}

static void copy_result(lua_State *L, const Call *call, int64_t example) {
    double *out = call_output(call, example);
    if (!lua_toboolean(L, -1)) {
        call->failure[example] = "black_box: the model gave no result for this input";
        for (int64_t i = 0; i < node_count(call->node); i++)
            out[i] = NAN;
        return;
    }
    const Tensor *result = bind_check_float64(L, -1, "black_box");
    if (tensor_count(result) != node_count(call->node))
        bind_raise(L, "black_box: a result has %lld elements, expected %lld", (long long)tensor_count(result),
                   (long long)node_count(call->node));
    memcpy(out, result->data, tensor_bytes(result));
}

static int call_function(lua_State *L) {
    const Call *call = lua_touserdata(L, 2);
    int role = (int)lua_tointeger(L, 3);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &black_box_registry_key);
    if (lua_rawgetp(L, -1, lua_touserdata(L, 1)) != LUA_TUSERDATA)
        bind_raise(L, "black_box: the model has been freed");
    lua_getiuservalue(L, -1, role + 1);
    for (int input = 0; input <= role; input++)
        push_rows(L, call, input);
    lua_call(L, role + 1, 1);
    for (int64_t i = 0; i < call->count; i++) {
        lua_geti(L, -1, i + 1);
        copy_result(L, call, i);
        lua_pop(L, 1);
    }
    return 0;
}

static int format_error(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    return 1;
}

static bool run_protected(const BlackBox *box, int role, const Call *call) {
    lua_State *L = box->main_thread;
    if (!lua_checkstack(L, 5))
        return false;
    int top = lua_gettop(L);
    lua_pushcfunction(L, format_error);
    lua_pushcfunction(L, call_function);
    lua_pushlightuserdata(L, (void *)box);
    lua_pushlightuserdata(L, (void *)call);
    lua_pushinteger(L, role);
    bool ok = lua_pcall(L, 3, 0, top + 1) == LUA_OK;
    if (!ok)
        kernel_abort(lua_tostring(L, -1));
    lua_settop(L, top);
    return ok;
}

static bool run_model(const Callback *callback, const Call *call) {
    return run_protected((const BlackBox *)callback, MODEL, call);
}

static bool run_adjoint(const Callback *callback, const Call *call) {
    return run_protected((const BlackBox *)(callback - ADJOINT), ADJOINT, call);
}

static BlackBox *push_black_box(lua_State *L) {
    BlackBox *box = lua_newuserdatauv(L, sizeof *box, 2);
    for (int role = MODEL; role <= ADJOINT; role++) {
        lua_pushvalue(L, 3 + role);
        lua_setiuservalue(L, -2, role + 1);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    box->main_thread = lua_tothread(L, -1);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &black_box_registry_key);
    lua_pushvalue(L, -3);
    lua_rawsetp(L, -2, box);
    lua_pop(L, 2);
    return box;
}

static int add_callback(lua_State *L) {
    lua_settop(L, 4);
    if (!current_trace || !value_is_traced(value_check(L, 1, "black_box")))
        bind_raise(L, "black_box: expected a traced tensor");
    Shape shape = SHAPE(bind_check_integer(L, 2, "black_box", "the size"));
    BlackBox *box = push_black_box(L);
    bind_anchor_in_trace(L);
    Node *x = emit_cast(current_trace->graph, value_node(L, 1, FLOAT64, "black_box"), FLOAT64);
    box->callback[MODEL] = (Callback){shape, run_model, lua_isnil(L, 4) ? NULL : &box->callback[ADJOINT],
                                      "black_box: the model has no adjoint, and so no gradient: give it `adjoint`, or "
                                      "sample with the default method or 'pcn'"};
    box->callback[ADJOINT] =
        (Callback){x ? x->shape : shape, run_adjoint, NULL, "black_box: an adjoint gives first derivatives only"};
    value_push_node(L, emit_callback(current_trace->graph, &box->callback[MODEL], x, x));
    return 1;
}

int bind_open_callback(lua_State *L) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &black_box_registry_key) == LUA_TNIL) {
        lua_newtable(L);
        lua_newtable(L);
        lua_pushliteral(L, "v");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &black_box_registry_key);
    }
    lua_pushcfunction(L, add_callback);
    return 1;
}
