/* bgi.core.json: reading JSON through Jansson. Writing is in bgi.json, since Jansson prints 0.1 with 17 digits. */
#include "bind/io.h"

#include <jansson.h>

enum { NULL_VALUE = 2, ARRAY_METATABLE = 3 }; /* arguments of decode */

static void push_value(lua_State *L, json_t *value);

static void push_array(lua_State *L, json_t *array) {
    lua_newtable(L);
    lua_pushvalue(L, ARRAY_METATABLE);
    lua_setmetatable(L, -2);
    for (size_t i = 0; i < json_array_size(array); i++) {
        push_value(L, json_array_get(array, i));
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

static void push_object(lua_State *L, json_t *object) {
    lua_newtable(L);
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry)) {
        push_value(L, json_object_iter_value(entry));
        lua_setfield(L, -2, json_object_iter_key(entry));
    }
}

/* Jansson limits the depth, and with it this recursion. */
static void push_value(lua_State *L, json_t *value) {
    luaL_checkstack(L, 3, NULL);
    if (json_is_object(value))
        push_object(L, value);
    else if (json_is_array(value))
        push_array(L, value);
    else if (json_is_string(value))
        lua_pushlstring(L, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        lua_pushinteger(L, json_integer_value(value));
    else if (json_is_real(value))
        lua_pushnumber(L, json_real_value(value));
    else if (json_is_boolean(value))
        lua_pushboolean(L, json_is_true(value));
    else
        lua_pushvalue(L, NULL_VALUE);
}

static void release_json(void *value) {
    json_decref(value);
}

/* decode(text, null, array_metatable) */
static int decode_json(lua_State *L) {
    Bytes text = bind_check_bytes(L, 1);
    luaL_checktype(L, ARRAY_METATABLE, LUA_TTABLE);
    void **root = bind_push_owner(L, release_json);
    json_error_t cause;
    *root = json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause);
    if (!*root) {
        Error error;
        fail(&error, "bad JSON on line %d, column %d: %s", cause.line, cause.column, cause.text);
        return bind_return_failure(L, &error);
    }
    push_value(L, *root);
    return 1;
}

int bind_open_json(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"decode", decode_json}, {NULL, NULL}}));
    return 1;
}
