/* bgi.core.hash: XXH3 content hashes, for cache keys and checksums. Stored files hold these digests, so the byte
 * stream below is part of their format. */
#include "bind/bind.h"

#include <stdio.h>
#include <string.h>

#define XXH_STATIC_LINKING_ONLY /* the state is on the stack, so a Lua error leaks nothing */
#include <xxhash.h>

/* The length prefix makes { "ab", "c" } differ from { "a", "bc" }. */
static void update_with_length(XXH3_state_t *state, const void *data, uint64_t byte_count) {
    XXH3_128bits_update(state, &byte_count, sizeof byte_count);
    XXH3_128bits_update(state, data, byte_count);
}

static void update_with_tensor(XXH3_state_t *state, const Tensor *tensor) {
    const char *dtype = dtype_name(tensor->dtype);
    update_with_length(state, dtype, strlen(dtype));
    update_with_length(state, tensor->shape.dim, (size_t)tensor->shape.rank * sizeof tensor->shape.dim[0]);
    update_with_length(state, tensor->data, tensor_bytes(tensor));
}

/* compute_digest(list) hashes a list of strings and tensors (dtype, shape and elements) to 32 hexadecimal digits. */
static int compute_digest(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (lua_Integer index = 1; lua_rawgeti(L, 1, index) != LUA_TNIL; index++) {
        if (lua_type(L, -1) == LUA_TSTRING)
            update_with_length(&state, lua_tostring(L, -1), lua_rawlen(L, -1));
        else
            update_with_tensor(&state, bind_check_tensor(L, lua_gettop(L), "compute_digest"));
        lua_pop(L, 1);
    }
    XXH128_hash_t digest = XXH3_128bits_digest(&state);
    char text[33];
    snprintf(text, sizeof text, "%016llx%016llx", (unsigned long long)digest.high64, (unsigned long long)digest.low64);
    lua_pushstring(L, text);
    return 1;
}

int bind_open_hash(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"compute_digest", compute_digest}, {NULL, NULL}}));
    return 1;
}
