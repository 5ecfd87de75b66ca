/* bgi.core.nifti: a NIfTI header as a table with about the fields of NiftiHeader. `shape` is a list, and the
 * other arrays are float64 tensors. */
#include "bind/io.h"

#include "io/nifti.h"

#include <string.h>

static void set_number(lua_State *L, const char *name, double value) {
    lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

static void set_integer(lua_State *L, const char *name, int64_t value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static void set_array(lua_State *L, const char *name, Shape shape, const void *values) {
    Tensor *tensor = bind_new_tensor(L, &shape, FLOAT64);
    memcpy(tensor->data, values, tensor_bytes(tensor));
    lua_setfield(L, -2, name);
}

/* decode_header(bytes) */
static int decode_header(lua_State *L) {
    NiftiHeader header;
    Error error;
    if (!nifti_decode_header(bind_check_bytes(L, 1), &header, &error))
        return bind_return_failure(L, &error);
    lua_newtable(L);
    lua_newtable(L);
    for (int axis = 0; axis < header.rank; axis++) {
        lua_pushinteger(L, header.sizes[axis]);
        lua_rawseti(L, -2, axis + 1);
    }
    lua_setfield(L, -2, "shape");
    lua_pushboolean(L, header.big_endian);
    lua_setfield(L, -2, "big_endian");
    set_integer(L, "datatype", header.datatype);
    set_integer(L, "space_unit", header.space_unit);
    set_integer(L, "time_unit", header.time_unit);
    set_integer(L, "voxel_offset", header.voxel_offset);
    set_integer(L, "qform_code", header.qform.code);
    set_integer(L, "sform_code", header.sform.code);
    set_number(L, "time_offset", header.time_offset);
    set_number(L, "slope", header.slope);
    set_number(L, "intercept", header.intercept);
    set_array(L, "spacing", SHAPE(NIFTI_MAX_RANK), header.spacing);
    set_array(L, "qform", SHAPE(4, 4), header.qform.affine);
    set_array(L, "sform", SHAPE(4, 4), header.sform.affine);
    return 1;
}

static double get_number(lua_State *L, const char *name) {
    lua_getfield(L, 2, name);
    double value = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return value;
}

/* Leaves the elements that the field lacks unchanged. */
static void get_array(lua_State *L, const char *name, size_t size, void *values) {
    if (lua_getfield(L, 2, name) != LUA_TNIL) {
        const Tensor *tensor = bind_check_float64(L, lua_gettop(L), "encode_header");
        memcpy(values, tensor->data, (size_t)min64((int64_t)size, (int64_t)tensor_bytes(tensor)));
    }
    lua_pop(L, 1);
}

/* encode_header(shape, header): absent fields are 0, or 1 for the spacing */
static int encode_header(lua_State *L) {
    Shape shape = bind_check_shape(L, 1, "encode_header");
    luaL_checktype(L, 2, LUA_TTABLE);
    NiftiHeader header = {shape.rank,
                          (int)get_number(L, "datatype"),
                          (int)get_number(L, "space_unit"),
                          (int)get_number(L, "time_unit"),
                          .time_offset = get_number(L, "time_offset"),
                          .qform.code = (int)get_number(L, "qform_code"),
                          .sform.code = (int)get_number(L, "sform_code")};
    for (int axis = 0; axis < NIFTI_MAX_RANK; axis++) {
        header.sizes[axis] = axis < shape.rank ? shape.dim[axis] : 1;
        header.spacing[axis] = 1;
    }
    get_array(L, "spacing", sizeof header.spacing, header.spacing);
    get_array(L, "qform", sizeof header.qform.affine, header.qform.affine);
    get_array(L, "sform", sizeof header.sform.affine, header.sform.affine);
    char bytes[NIFTI_ENCODED_BYTES];
    Error error;
    if (!nifti_encode_header(&header, bytes, &error))
        return bind_return_failure(L, &error);
    lua_pushlstring(L, bytes, sizeof bytes);
    return 1;
}

int bind_open_nifti(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"decode_header", decode_header}, {"encode_header", encode_header}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
