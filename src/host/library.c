/* The modules inside the binary: bgi.core.NAME for each bind_open_NAME, and the files of lua/, which are compiled when
 * first required. */
#include "host/host.h"

#include <string.h>

/* From scripts/embed: null-terminated strings, each path followed by its source, up to an empty path. */
extern const char embedded_library[];

#define MODULE(name) int bind_open_##name(lua_State *L);
#include "modules.def"
#undef MODULE

static const luaL_Reg core_modules[] = {
#define MODULE(name) {"bgi.core." #name, bind_open_##name},
#include "modules.def"
#undef MODULE
    {NULL, NULL}};

static const char *skip_string(const char *string) {
    return string + strlen(string) + 1;
}

/* Both lua/bgi/nn.lua and lua/bgi/nn/init.lua map to bgi.nn. */
static void push_module_name(lua_State *L, const char *path) {
    const char *name = luaL_gsub(L, path + strlen("lua/"), "/init.lua", ".lua");
    name = luaL_gsub(L, name, "/", ".");
    lua_pushlstring(L, name, strlen(name) - strlen(".lua"));
    lua_replace(L, -3);
    lua_pop(L, 1);
}

static int load_module(lua_State *L) {
    const char *path = lua_touserdata(L, lua_upvalueindex(1)), *text = skip_string(path);
    if (luaL_loadbufferx(L, text, strlen(text), lua_pushfstring(L, LIBRARY_CHUNK "%s", path), "t") != LUA_OK)
        return lua_error(L);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    return 1;
}

void host_register_library(lua_State *L) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    luaL_setfuncs(L, core_modules, 0);
    for (const char *path = embedded_library; *path; path = skip_string(skip_string(path))) {
        push_module_name(L, path);
        lua_pushlightuserdata(L, (void *)path);
        lua_pushcclosure(L, load_module, 1);
        lua_settable(L, -3);
    }
    lua_pop(L, 1);
}

/* The module bgi.core.sources maps each embedded path to its text, which help() reads. */
int bind_open_sources(lua_State *L) {
    lua_newtable(L);
    for (const char *path = embedded_library; *path; path = skip_string(skip_string(path))) {
        lua_pushstring(L, skip_string(path));
        lua_setfield(L, -2, path);
    }
    return 1;
}
