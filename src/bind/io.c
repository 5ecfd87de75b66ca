/* bgi.core.io: file writing, and decoding of bytes to tensors. Headers of the simple formats are parsed in Lua. */
#include "bind/io.h"

#include "io/elements.h"
#include "io/image.h"

#include <string.h>

#define OWNER "bgi.Owner"

typedef struct {
    void *resource;
    void (*release)(void *resource);
} Owner;

static int close_owner(lua_State *L) {
    Owner *owner = luaL_checkudata(L, 1, OWNER);
    if (owner->resource)
        owner->release(owner->resource);
    owner->resource = NULL;
    return 0;
}

void **bind_push_owner(lua_State *L, void (*release)(void *resource)) {
    Owner *owner = lua_newuserdatauv(L, sizeof *owner, 0);
    *owner = (Owner){NULL, release};
    if (luaL_newmetatable(L, OWNER)) {
        lua_pushcfunction(L, close_owner);
        lua_setfield(L, -2, "__close");
    }
    lua_setmetatable(L, -2);
    lua_toclose(L, -1);
    return &owner->resource;
}

Bytes bind_check_bytes(lua_State *L, int index) {
    Bytes bytes;
    bytes.data = luaL_checklstring(L, index, &bytes.size);
    return bytes;
}

int bind_return_failure(lua_State *L, const Error *error) {
    lua_pushnil(L);
    lua_pushstring(L, error->text);
    return 2;
}

static Bytes check_part(lua_State *L, int index) {
    if (lua_type(L, index) == LUA_TSTRING)
        return bind_check_bytes(L, index);
    const Tensor *tensor = bind_check_tensor(L, index, "save");
    return (Bytes){tensor->data, tensor_bytes(tensor)};
}

/* write_temporary(target, parts) returns its path. A part is a string, or a tensor for its little-endian elements. */
static int write_temporary(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    luaL_checktype(L, 2, LUA_TTABLE);
    luaL_argcheck(L, lua_rawlen(L, 2) < LUAI_MAXSTACK / 2, 2, "too many parts");
    int count = (int)lua_rawlen(L, 2);
    luaL_checkstack(L, count + LUA_MINSTACK, NULL);
    Bytes *parts = lua_newuserdatauv(L, (size_t)count * sizeof *parts, 0);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 2, i + 1);
        parts[i] = check_part(L, lua_gettop(L));
    }
    Error error;
    char temporary[PATH_MAX];
    if (!file_write_temporary(path, parts, count, temporary, &error))
        return bind_return_failure(L, &error);
    lua_pushstring(L, temporary);
    return 1;
}

/* Unlike bind_check_shape, it leaves validation of the sizes to the reader, since they come from a file. */
static bool read_shape(lua_State *L, int index, Shape *shape, Error *error) {
    luaL_checktype(L, index, LUA_TTABLE);
    if (lua_rawlen(L, index) > MAX_RANK)
        return fail(error, "it has %llu axes, and the limit is %d", lua_rawlen(L, index), MAX_RANK);
    shape->rank = (int)lua_rawlen(L, index);
    for (int axis = 0; axis < shape->rank; axis++) {
        lua_rawgeti(L, index, axis + 1);
        shape->dim[axis] = lua_tointeger(L, -1);
        lua_pop(L, 1);
    }
    return true;
}

/* decode_elements(bytes, offset, type, shape, column_major): `type` is a NumPy type string, such as "<f8".
 * read_elements takes an open file instead of bytes, and has its own name because MPI redirects it to rank 0. */
static int decode_elements(lua_State *L) {
    const luaL_Stream *stream = luaL_testudata(L, 1, LUA_FILEHANDLE);
    Bytes bytes = stream ? (Bytes){"", 0} : bind_check_bytes(L, 1);
    luaL_argcheck(L, !stream || stream->closef, 1, "it is closed");
    int64_t offset = max64(0, luaL_checkinteger(L, 2));
    size_t skipped = (size_t)min64(offset, (int64_t)bytes.size);
    const char *name = luaL_checkstring(L, 3);
    luaL_argcheck(L, strlen(name) >= 3, 3, "not a type");
    NumberType type = {(NumberKind)name[1], (int)strtol(name + 2, NULL, 10), name[0] == '>'};
    Shape shape;
    Error error;
    if (!read_shape(L, 4, &shape, &error))
        return bind_return_failure(L, &error);
    Bytes payload = {(const char *)bytes.data + skipped, bytes.size - skipped};
    bool column_major = lua_toboolean(L, 5);
    Tensor *tensor = stream ? elements_read_file(fileno(stream->f), offset, type, &shape, column_major, &error)
                            : elements_read(payload, type, &shape, column_major, &error);
    if (!tensor)
        return bind_return_failure(L, &error);
    bind_push_tensor(L, tensor);
    return 1;
}

/* bytes(tensor): its little-endian elements */
static int get_bytes(lua_State *L) {
    Bytes bytes = check_part(L, 1);
    lua_pushlstring(L, bytes.data, bytes.size);
    return 1;
}

/* The image readers return the pixels and the number of channels. */
static int return_image(lua_State *L, Image image, const Error *error) {
    if (!image.pixels)
        return bind_return_failure(L, error);
    bind_push_tensor(L, image.pixels);
    lua_pushinteger(L, image.channels);
    return 2;
}

/* png(bytes, indices) */
static int decode_png(lua_State *L) {
    Error error;
    return return_image(L, png_decode(bind_check_bytes(L, 1), lua_toboolean(L, 2), &error), &error);
}

/* jpeg(bytes) */
static int decode_jpeg(lua_State *L) {
    Error error;
    return return_image(L, jpeg_decode(bind_check_bytes(L, 1), &error), &error);
}

/* stb(bytes): BMP, GIF or TGA */
static int decode_stb(lua_State *L) {
    Error error;
    return return_image(L, stb_decode(bind_check_bytes(L, 1), &error), &error);
}

/* tiff(path, raw_samples): also returns whether the channels are RGB, and the first page's description */
static int read_tiff(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    bool raw_samples = lua_toboolean(L, 2);
    void **description = bind_push_owner(L, free);
    Error error;
    TiffMetadata metadata;
    Image image = tiff_read(path, raw_samples, &metadata, &error);
    *description = metadata.description;
    int result_count = return_image(L, image, &error);
    lua_pushboolean(L, metadata.is_rgb);
    lua_pushstring(L, metadata.description ? metadata.description : "");
    return result_count + 2;
}

static int return_tiff(lua_State *L, const Tensor *pages, const TiffTags *tags) {
    void **buffer = bind_push_owner(L, free);
    Error error;
    size_t size = 0;
    *buffer = tiff_encode(pages, tags, &size, &error);
    if (!*buffer)
        return bind_return_failure(L, &error);
    lua_pushlstring(L, *buffer, size);
    return 1;
}

/* encode_tiff(pages, description, pixel_width, pixel_height, is_in_centimeters): the bytes of the file */
static int encode_tiff(lua_State *L) {
    const Tensor *pages = bind_check_tensor(L, 1, "encode_tiff");
    luaL_argcheck(L, pages->shape.rank == 4 && pages->shape.dim[3] <= TIFF_MAX_CHANNELS, 1,
                  "expected pages x rows x columns x channels");
    TiffTags tags = {luaL_checkstring(L, 2), NULL, luaL_checknumber(L, 3), luaL_checknumber(L, 4), lua_toboolean(L, 5)};
    return return_tiff(L, pages, &tags);
}

/* encode_geotiff(map, west, north, pixel_width, pixel_height, description): the bytes of the file */
static int encode_geotiff(lua_State *L) {
    const Tensor *map = bind_check_tensor(L, 1, "encode_geotiff");
    luaL_argcheck(L, map->shape.rank == 2 && map->dtype == FLOAT32, 1, "expected a float32 matrix");
    Georeference georeference = {luaL_checknumber(L, 2), luaL_checknumber(L, 3), luaL_checknumber(L, 4),
                                 luaL_checknumber(L, 5)};
    Tensor page = {.shape = SHAPE(1, map->shape.dim[0], map->shape.dim[1], 1), .dtype = FLOAT32, .data = map->data};
    return return_tiff(L, &page, &(TiffTags){luaL_checkstring(L, 6), .georeference = &georeference});
}

int bind_open_io(lua_State *L) {
    static const luaL_Reg functions[] = {{"write_temporary", write_temporary},
                                         {"decode_elements", decode_elements},
                                         {"read_elements", decode_elements},
                                         {"bytes", get_bytes},
                                         {"png", decode_png},
                                         {"jpeg", decode_jpeg},
                                         {"stb", decode_stb},
                                         {"tiff", read_tiff},
                                         {"encode_tiff", encode_tiff},
                                         {"encode_geotiff", encode_geotiff},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
