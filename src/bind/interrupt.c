/* bgi.core.interrupt defers Ctrl-C while state is inconsistent. The first SIGINT is delivered at the end of the
 * deferred call, and a second one immediately. */
#include "bind/bind.h"

#include <signal.h>

static struct sigaction previous_action;
static volatile sig_atomic_t is_pending;
static bool is_deferring;

static void record_interrupt(int signal_number) {
    if (is_pending) {
        sigaction(signal_number, &previous_action, NULL);
        raise(signal_number);
    }
    is_pending = !is_pending;
}

/* defer(f) returns the results of f(). */
static int call_deferred(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    if (is_deferring) {
        lua_call(L, 0, LUA_MULTRET);
        return lua_gettop(L);
    }
    /* Closing this slot restores the handler however the call ends, and leaves errors to the caller's own handler. */
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_toclose(L, 2);
    is_deferring = true;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = record_interrupt, .sa_flags = SA_RESTART}, &previous_action);
    lua_pushvalue(L, 1);
    lua_call(L, 0, LUA_MULTRET);
    return lua_gettop(L) - 2;
}

static int restore_handler(lua_State *L) {
    (void)L;
    sigaction(SIGINT, &previous_action, NULL);
    is_deferring = false;
    if (is_pending) {
        is_pending = 0;
        raise(SIGINT);
    }
    return 0;
}

/* pending() returns whether an interrupt is deferred, so that a loop can stop early. */
static int get_pending(lua_State *L) {
    lua_pushboolean(L, is_pending);
    return 1;
}

int bind_open_interrupt(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"pending", get_pending}, {NULL, NULL}}));
    lua_newtable(L);
    luaL_newlib(L, ((luaL_Reg[]){{"__close", restore_handler}, {NULL, NULL}}));
    lua_setmetatable(L, -2);
    lua_pushcclosure(L, call_deferred, 1);
    lua_setfield(L, -2, "defer");
    return 1;
}
