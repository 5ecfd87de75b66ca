/* Errors that name the user's line, and garbage collector accounting for memory allocated outside Lua. */
#include "bind/bind.h"

#include <limits.h>
#include <stdarg.h>
#include <string.h>

void bind_push_where(lua_State *L) {
    lua_Debug frame;
    for (int level = 0; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline > 0 && strncmp(frame.source, LIBRARY_CHUNK, strlen(LIBRARY_CHUNK)) != 0) {
            lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
            return;
        }
    }
    lua_pushliteral(L, "");
}

_Noreturn static void raise_top_of_stack(lua_State *L) {
    bind_push_where(L);
    lua_insert(L, -2);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}

void bind_raise(lua_State *L, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    luaL_checkstack(L, 3, NULL);
    lua_pushstring(L, message);
    raise_top_of_stack(L);
}

/* Most tensors are short-lived. A minor collection takes microseconds, and frees their memory for reuse while it is
 * still in the CPU cache. The collector cannot see the memory of old-generation tensors either, so a byte count also
 * triggers major collections, but rarely, since those traverse the whole Lua heap. */
void bind_report_bytes(lua_State *L, size_t bytes) {
    enum { YOUNG_BYTES = 256 << 10, OLD_BYTES = 64 << 20 };
    static size_t young_bytes, old_bytes, heap_bytes;
    young_bytes += bytes;
    if (young_bytes < YOUNG_BYTES + heap_bytes / 8 || lua_gc(L, LUA_GCISRUNNING) != 1)
        return;
    old_bytes += young_bytes;
    young_bytes = 0;
    if (old_bytes < OLD_BYTES + 8 * heap_bytes) {
        lua_gc(L, LUA_GCSTEP, INT_MAX >> 10);
    } else {
        old_bytes = 0;
        lua_gc(L, LUA_GCCOLLECT);
    }
    heap_bytes = (size_t)lua_gc(L, LUA_GCCOUNT) << 10;
}

void bind_define_type(lua_State *L, const char *name, const luaL_Reg metamethods[]) {
    luaL_newmetatable(L, name);
    luaL_setfuncs(L, metamethods, 0);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "__metatable");
    lua_pop(L, 1);
}

static int raise_message(lua_State *L) {
    luaL_checkstring(L, 1);
    lua_settop(L, 1);
    raise_top_of_stack(L);
}

int bind_open_error(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"raise", raise_message}, {NULL, NULL}}));
    return 1;
}
