/* bgi.core.hdf5: the datasets of an HDF5 file. */
#include "bind/io.h"

#include "io/hdf5_file.h"

#include <sys/mman.h>

static void close_stream(void *stream) {
    fclose(stream);
}

static bool push_string(lua_State *L, FILE *stream, int64_t size) {
    luaL_Buffer buffer;
    size_t read_size = fread(luaL_buffinitsize(L, &buffer, (size_t)size), 1, (size_t)size, stream);
    luaL_pushresultsize(&buffer, read_size);
    return read_size == (size_t)size;
}

static bool push_value(lua_State *L, FILE *stream, const Hdf5Record *record, Error *error) {
    if (record->kind == HDF5_TEXT)
        return push_string(L, stream, record->value_bytes) || fail(error, "it is damaged");
    NumberType type = {NUMBER_FLOAT, (int)dtype_size(record->dtype), false};
    Tensor *tensor = elements_read_file(fileno(stream), ftello(stream), type, &record->shape, false, error);
    if (!tensor)
        return false;
    bind_push_tensor(L, tensor);
    return fseeko(stream, record->value_bytes, SEEK_CUR) == 0 || fail(error, "it is damaged");
}

/* Pushes the sizes of the stored axes, or false for an unsupported dataset. */
static void push_shape(lua_State *L, const Hdf5Record *record) {
    if (record->kind == HDF5_UNSUPPORTED) {
        lua_pushboolean(L, false);
        return;
    }
    lua_newtable(L);
    for (int axis = 0; axis < record->shape.rank - (record->kind == HDF5_COMPLEX); axis++) {
        lua_pushinteger(L, record->shape.dim[axis]);
        lua_rawseti(L, -2, axis + 1);
    }
}

static int return_datasets(lua_State *L, const char *path, Hdf5Request *request) {
    void **stream = bind_push_owner(L, close_stream);
    request->output = memfd_create("datasets", MFD_CLOEXEC);
    *stream = fdopen(request->output, "r");
    Error error = {"not enough memory"};
    if (!*stream || !hdf5_read(path, request, &error) || fseeko(*stream, 0, SEEK_SET) != 0)
        return bind_return_failure(L, &error);
    lua_newtable(L);
    for (Hdf5Record record; fread(&record, sizeof record, 1, *stream) == 1; lua_rawset(L, -3)) {
        push_string(L, *stream, record.name_bytes);
        if (!request->names)
            push_shape(L, &record);
        else if (!push_value(L, *stream, &record, &error))
            return bind_return_failure(L, &error);
    }
    return 1;
}

/* list(path): the shape of each dataset by its name */
static int list_datasets(lua_State *L) {
    return return_datasets(L, luaL_checkstring(L, 1), &(Hdf5Request){0});
}

/* read(path, names, first, count, first, count, ...): the values by name, in 0-based ranges of the leading axes */
static int read_datasets(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    luaL_checktype(L, 2, LUA_TTABLE);
    Hdf5Request request = {.name_count = (int64_t)lua_rawlen(L, 2)};
    request.range_count = (int)min64((lua_gettop(L) - 2) / 2, MAX_RANK);
    for (int axis = 0; axis < request.range_count; axis++) {
        request.first[axis] = luaL_checkinteger(L, 3 + 2 * axis);
        request.count[axis] = luaL_checkinteger(L, 4 + 2 * axis);
    }
    const char **names = lua_newuserdatauv(L, (size_t)request.name_count * sizeof *names, 0);
    for (int64_t i = 0; i < request.name_count; i++, lua_pop(L, 1)) {
        luaL_argcheck(L, lua_rawgeti(L, 2, i + 1) == LUA_TSTRING, 2, "expected strings");
        names[i] = lua_tostring(L, -1);
    }
    request.names = names;
    return return_datasets(L, path, &request);
}

int bind_open_hdf5(lua_State *L) {
    static const luaL_Reg functions[] = {{"list", list_datasets}, {"read", read_datasets}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
