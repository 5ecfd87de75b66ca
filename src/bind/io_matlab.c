/* bgi.core.matlab: the variables of a MATLAB file as Lua values. A 1-by-1 array is a number, a complex one is
 * { real, imag }, a row of characters a string, a struct a table, and cells and struct arrays are lists in MATLAB's own
 * order. Empty values, unsupported classes (objects, functions), and values off the path to the requested member are
 * empty tables. */
#include "bind/io.h"

#include "io/matlab.h"

#include <sys/mman.h>

static bool push_variable(lua_State *L, matvar_t *variable, const char *member, Error *error);

static bool push_part(lua_State *L, const matvar_t *variable, bool imaginary, Error *error) {
    Tensor *tensor = matlab_create_tensor(variable, imaginary, error);
    if (!tensor)
        return false;
    if (tensor_count(tensor) == 1) {
        lua_pushnumber(L, tensor_get(tensor, 0));
        tensor_release(tensor);
    } else {
        bind_push_tensor(L, tensor);
    }
    return true;
}

static bool push_complex(lua_State *L, const matvar_t *variable, Error *error) {
    lua_newtable(L);
    for (int imaginary = 0; imaginary < 2; imaginary++) {
        if (!push_part(L, variable, imaginary, error))
            return false;
        lua_setfield(L, -2, imaginary ? "imag" : "real");
    }
    return true;
}

/* Characters are UTF-16 or Latin-1, unless the file says UTF-8. */
static void push_text_row(lua_State *L, const Tensor *codes, int64_t first, int64_t length, bool is_utf8) {
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (int64_t i = first; i < first + length; i++) {
        double value = tensor_get(codes, i), next = i + 1 < first + length ? tensor_get(codes, i + 1) : 0;
        long code = value >= 0 && value <= 0x10FFFF ? (long)value : 0xFFFD;
        if (code >> 10 == 0xD800 >> 10 && next >= 0xDC00 && next <= 0xDFFF) {
            code = 0x10000 + ((code & 0x3FF) << 10) + ((long)next & 0x3FF);
            i++;
        }
        if (is_utf8) {
            luaL_addchar(&buffer, (char)code);
        } else {
            lua_pushfstring(L, "%U", code);
            luaL_addvalue(&buffer);
        }
    }
    luaL_pushresult(&buffer);
}

static bool push_text(lua_State *L, const matvar_t *variable, Error *error) {
    bool is_utf8 = variable->data_type == MAT_T_UTF8, empty = matlab_count_elements(variable) == 0;
    if (empty || (is_utf8 && variable->dims[0] == 1 && variable->data && !variable->isComplex)) {
        lua_pushlstring(L, variable->data, empty ? 0 : variable->nbytes);
        return true;
    }
    Tensor *codes = matlab_create_tensor(variable, false, error);
    if (!codes)
        return false;
    bind_push_tensor(L, codes);
    int64_t rows = (int64_t)variable->dims[0], length = tensor_count(codes) / rows;
    lua_newtable(L);
    for (int64_t row = 0; row < rows; row++) {
        push_text_row(L, codes, row * length, length, is_utf8);
        lua_rawseti(L, -2, row + 1);
    }
    if (rows == 1) {
        lua_rawgeti(L, -1, 1);
        lua_remove(L, -2);
    }
    lua_remove(L, -2);
    return true;
}

static bool push_fields(lua_State *L, matvar_t *variable, matvar_t **fields, const char *member, Error *error) {
    char *const *names = Mat_VarGetStructFieldnames(variable);
    lua_newtable(L);
    for (unsigned i = 0; names && i < Mat_VarGetNumberOfFields(variable); i++) {
        const char *name = names[i] ? names[i] : "", *inner = member;
        bool is_selected = matlab_enter_field(&inner, name);
        if (!push_variable(L, is_selected ? fields[i] : NULL, inner, error)) {
            Error cause = *error;
            return fail(error, "'%s': %s", name, cause.text);
        }
        lua_setfield(L, -2, name);
    }
    return true;
}

static bool push_children(lua_State *L, matvar_t *variable, const char *member, Error *error) {
    size_t count, field_count = variable->class_type == MAT_C_STRUCT ? Mat_VarGetNumberOfFields(variable) : 0;
    matvar_t **children = matlab_get_children(variable, &count);
    if (field_count > 0 && count == field_count)
        return push_fields(L, variable, children, member, error);
    lua_newtable(L);
    for (size_t i = 0; i < (field_count > 0 ? count / field_count : count); i++) {
        const char *inner = member;
        if (!matlab_enter_index(&inner, i))
            lua_newtable(L);
        else if (!(field_count > 0 ? push_fields(L, variable, children + i * field_count, inner, error)
                                   : push_variable(L, children[i], inner, error)))
            return false;
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return true;
}

/* matlab_read limits the depth of this recursion. */
static bool push_variable(lua_State *L, matvar_t *variable, const char *member, Error *error) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (!variable) {
        lua_newtable(L);
        return true;
    }
    if (member && (variable->class_type == MAT_C_OBJECT || variable->class_type > MAT_C_UINT64))
        return fail(error, "it is a MATLAB object or function handle; convert it to an array, as table2array does");
    if (variable->class_type == MAT_C_CHAR)
        return push_text(L, variable, error);
    if (!matlab_is_numeric(variable) || matlab_count_elements(variable) == 0)
        return push_children(L, variable, member, error);
    return variable->isComplex ? push_complex(L, variable, error) : push_part(L, variable, false, error);
}

static void free_variable(void *variable) {
    Mat_VarFree(variable);
}

static void close_stream(void *stream) {
    fclose(stream);
}

/* matio opens only paths. Writes the strings of a list to an in-memory file and pushes its path, or returns NULL. */
static const char *push_memory_file(lua_State *L, int list) {
    void **stream = bind_push_owner(L, close_stream);
    *stream = fdopen(memfd_create("variables", MFD_CLOEXEC), "w");
    for (lua_Integer i = 1; *stream && lua_rawgeti(L, list, i) == LUA_TSTRING; i++) {
        Bytes part = bind_check_bytes(L, -1);
        if (fwrite(part.data, 1, part.size, *stream) != part.size)
            return NULL;
        lua_pop(L, 1);
    }
    return *stream && fflush(*stream) == 0 ? lua_pushfstring(L, "/proc/self/fd/%d", fileno(*stream)) : NULL;
}

/* read(path or the parts of a file, member): the variables by name */
static int read_file(lua_State *L) {
    const char *member = luaL_optstring(L, 2, NULL);
    const char *path = lua_istable(L, 1) ? push_memory_file(L, 1) : luaL_checkstring(L, 1);
    if (!path)
        return bind_return_failure(L, &(Error){"not enough memory"});
    void **variables = bind_push_owner(L, free_variable);
    Error error;
    *variables = matlab_read(path, member, &error);
    return *variables && push_variable(L, *variables, member, &error) ? 1 : bind_return_failure(L, &error);
}

int bind_open_matlab(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"read", read_file}, {NULL, NULL}}));
    return 1;
}
