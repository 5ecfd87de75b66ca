/* bgi.core.output: paths, locks and file digests for lua/bgi/io/output. A failure returns nil and its cause. */
#include "bind/io.h"

#include <stdio.h>
#include <sys/file.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

static int resolve_path(lua_State *L) {
    char resolved[PATH_MAX];
    Error error;
    if (!file_resolve_path(luaL_checkstring(L, 1), resolved, &error))
        return bind_return_failure(L, &error);
    lua_pushstring(L, resolved);
    return 1;
}

static int sync_directory(lua_State *L) {
    file_sync_directory(luaL_checkstring(L, 1));
    return 0;
}

/* lock_file(file) waits for an exclusive lock, which lasts until the file is closed or the process ends. */
static int lock_file(lua_State *L) {
    const luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, stream->closef, 1, "it is closed");
    return luaL_fileresult(L, flock(fileno(stream->f), LOCK_EX) == 0, NULL);
}

/* compute_file_digest(path) returns the XXH3 hash of a file's bytes as 16 hexadecimal digits. */
static int compute_file_digest(lua_State *L) {
    FILE *file = fopen(luaL_checkstring(L, 1), "rbe");
    if (!file)
        return luaL_fileresult(L, false, NULL);
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    char buffer[1 << 16];
    while (!feof(file) && !ferror(file))
        XXH3_64bits_update(&state, buffer, fread(buffer, 1, sizeof buffer, file));
    fclose(file);
    snprintf(buffer, sizeof buffer, "%016llx", (unsigned long long)XXH3_64bits_digest(&state));
    lua_pushstring(L, buffer);
    return 1;
}

int bind_open_output(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"resolve_path", resolve_path},
        {"sync_directory", sync_directory},
        {"lock_file", lock_file},
        {"compute_file_digest", compute_file_digest},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
