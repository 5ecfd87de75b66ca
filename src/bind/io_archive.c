/* bgi.core.archive: gzip through libdeflate and zip through libzip, in memory. The output buffer grows on demand, so
 * a size declared in a header is never allocated on trust. */
#include "bind/io.h"

#include "io/elements.h"

#include <libdeflate.h>
#include <zip.h>

enum { BLOCK_BYTES = 1 << 16, SPARE_BYTES = 16 << 20, GZIP_MAGIC_BYTE = 0x1F, DOS_EPOCH_DATE = 1 << 5 | 1 };

static int return_format_error(lua_State *L, const char *format, const char *cause) {
    Error error;
    fail(&error, "bad %s file: %s", format, cause);
    return bind_return_failure(L, &error);
}

static const char CORRUPT_MESSAGE[] = "it is cut short or damaged";
static const char OVERSIZE_MESSAGE[] = "it unpacks to more than a file of its size can hold";

static void free_decompressor(void *decompressor) {
    libdeflate_free_decompressor(decompressor);
}

/* Creates a decompressor and pushes its owner. */
static struct libdeflate_decompressor *push_decompressor(lua_State *L) {
    void **slot = bind_push_owner(L, free_decompressor);
    *slot = libdeflate_alloc_decompressor();
    if (!*slot)
        bind_raise(L, "not enough memory");
    return *slot;
}

/* Pushes the decompressed contents of concatenated streams. Returns false if they are corrupt. */
static bool push_decompressed(lua_State *L, struct libdeflate_decompressor *decompressor,
                              __typeof__(libdeflate_deflate_decompress_ex) *decompress, Bytes bytes) {
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (size_t ratio = 4; bytes.size > 0;) {
        size_t capacity = ratio * bytes.size + (size_t)min64(12 * (int64_t)bytes.size, SPARE_BYTES), input_size,
               output_size;
        enum libdeflate_result result =
            decompress(decompressor, bytes.data, bytes.size, luaL_prepbuffsize(&buffer, capacity), capacity,
                       &input_size, &output_size);
        if (result == LIBDEFLATE_SUCCESS) {
            luaL_addsize(&buffer, output_size);
            bytes = (Bytes){(const char *)bytes.data + input_size, bytes.size - input_size};
        } else if (result == LIBDEFLATE_INSUFFICIENT_SPACE && ratio < DEFLATE_RATIO) {
            ratio = (size_t)min64(4 * (int64_t)ratio, DEFLATE_RATIO);
        } else {
            return false;
        }
    }
    luaL_pushresult(&buffer);
    return true;
}

/* inflate(bytes): the decompressed contents of concatenated gzip or zlib streams */
static int inflate_bytes(lua_State *L) {
    Bytes bytes = bind_check_bytes(L, 1);
    bool gzip = *(const char *)bytes.data == GZIP_MAGIC_BYTE;
    if (!push_decompressed(L, push_decompressor(L),
                           gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex, bytes))
        return return_format_error(L, "compressed", CORRUPT_MESSAGE);
    return 1;
}

static void free_compressor(void *compressor) {
    libdeflate_free_compressor(compressor);
}

/* gzip(bytes): one gzip stream, at the fastest level, since floating-point values gain little from more */
static int compress_gzip(lua_State *L) {
    Bytes bytes = bind_check_bytes(L, 1);
    void **compressor = bind_push_owner(L, free_compressor);
    *compressor = libdeflate_alloc_compressor(1);
    if (!*compressor)
        bind_raise(L, "not enough memory");
    luaL_Buffer buffer;
    size_t capacity = libdeflate_gzip_compress_bound(*compressor, bytes.size);
    char *out = luaL_buffinitsize(L, &buffer, capacity);
    luaL_pushresultsize(&buffer, libdeflate_gzip_compress(*compressor, bytes.data, bytes.size, out, capacity));
    return 1;
}

static void free_source(void *source) {
    zip_source_free(source);
}

static void discard_archive(void *archive) {
    zip_discard(archive);
}

static void close_entry(void *entry) {
    zip_fclose(entry);
}

/* Pushes the owners of a source and of its archive, or returns NULL with the cause on the stack. */
static void **open_archive(lua_State *L, Bytes bytes, int flags, zip_source_t **source) {
    void **slot = bind_push_owner(L, free_source), **archive = bind_push_owner(L, discard_archive);
    zip_error_t cause;
    zip_error_init(&cause);
    *slot = *source = zip_source_buffer_create(bytes.data, bytes.size, 0, &cause);
    *archive = *source ? zip_open_from_source(*source, flags, &cause) : NULL;
    if (*archive)
        zip_source_keep(*source);
    else
        lua_pushstring(L, zip_error_strerror(&cause));
    zip_error_fini(&cause);
    return *archive ? archive : NULL;
}

/* Pushes an entry's bytes and returns NULL, or returns a cause. `capacity` bounds overlapping entries (zip bombs). */
static const char *push_entry(lua_State *L, zip_file_t *entry, int64_t *capacity) {
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (int64_t size = 1; size > 0; *capacity -= size) {
        size = zip_fread(entry, luaL_prepbuffsize(&buffer, BLOCK_BYTES), BLOCK_BYTES);
        if (size < 0 || size > *capacity)
            return size < 0 ? zip_file_strerror(entry) : OVERSIZE_MESSAGE;
        luaL_addsize(&buffer, (size_t)size);
    }
    luaL_pushresult(&buffer);
    return NULL;
}

/* Replaces an entry's deflated bytes by their decompressed contents. libzip would take twice as long. */
static const char *decompress_entry(lua_State *L, struct libdeflate_decompressor *decompressor, uint32_t checksum,
                                    int64_t *capacity) {
    if (!push_decompressed(L, decompressor, libdeflate_deflate_decompress_ex, bind_check_bytes(L, -1)))
        return CORRUPT_MESSAGE;
    lua_remove(L, -2);
    Bytes decompressed = bind_check_bytes(L, -1);
    *capacity -= (int64_t)decompressed.size;
    return libdeflate_crc32(0, decompressed.data, decompressed.size) != checksum ? CORRUPT_MESSAGE
           : *capacity < 0                                                       ? OVERSIZE_MESSAGE
                                                                                 : NULL;
}

/* unzip(bytes, name): each entry's bytes by its name; only the entry `name`, if the archive has it */
static int extract_zip(lua_State *L) {
    Bytes bytes = bind_check_bytes(L, 1);
    const char *name = luaL_optstring(L, 2, NULL);
    zip_source_t *source;
    void **archive = open_archive(L, bytes, ZIP_RDONLY, &source);
    if (!archive)
        return return_format_error(L, "zip", lua_tostring(L, -1));
    void **entry = bind_push_owner(L, close_entry);
    struct libdeflate_decompressor *decompressor = push_decompressor(L);
    int64_t capacity = (int64_t)bytes.size * (DEFLATE_RATIO + 1);
    zip_int64_t selected = name ? zip_name_locate(*archive, name, 0) : -1;
    zip_int64_t end = selected < 0 ? zip_get_num_entries(*archive, 0) : selected + 1;
    lua_newtable(L);
    for (zip_uint64_t i = (zip_uint64_t)max64(selected, 0); (zip_int64_t)i < end; i++) {
        zip_stat_t status;
        bool has_status = zip_stat_index(*archive, i, 0, &status) == 0,
             deflated = has_status && status.comp_method == ZIP_CM_DEFLATE;
        *entry = has_status ? zip_fopen_index(*archive, i, deflated ? ZIP_FL_COMPRESSED : 0) : NULL;
        const char *cause = *entry ? push_entry(L, *entry, &capacity) : zip_strerror(*archive);
        cause = deflated && !cause ? decompress_entry(L, decompressor, status.crc, &capacity) : cause;
        if (cause)
            return return_format_error(L, "zip", cause);
        lua_setfield(L, -2, status.name);
        close_entry(*entry);
        *entry = NULL;
    }
    return 1;
}

/* Entries are uncompressed, as by numpy.savez, and have a fixed date, so that equal content gives equal bytes. */
static bool add_entry(zip_t *archive, const char *name, Bytes bytes) {
    zip_source_t *source = zip_source_buffer(archive, bytes.data, bytes.size, 0);
    zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, (zip_uint64_t)index, 0, DOS_EPOCH_DATE, 0) == 0;
}

/* zip(name, bytes, name, bytes, ...): the archive's bytes */
static int create_zip(lua_State *L) {
    int count = lua_gettop(L);
    zip_source_t *source;
    void **archive = open_archive(L, (Bytes){NULL, 0}, ZIP_TRUNCATE, &source);
    if (!archive)
        return return_format_error(L, "zip", lua_tostring(L, -1));
    luaL_argcheck(L, count >= 2 && count % 2 == 0, 1, "expected names and bytes");
    for (int i = 1; i < count; i += 2)
        if (!add_entry(*archive, luaL_checkstring(L, i), bind_check_bytes(L, i + 1)))
            return return_format_error(L, "zip", zip_strerror(*archive));
    if (zip_close(*archive) != 0)
        return return_format_error(L, "zip", zip_strerror(*archive));
    *archive = NULL;
    zip_stat_t status;
    if (zip_source_stat(source, &status) != 0 || zip_source_open(source) != 0)
        return return_format_error(L, "zip", zip_error_strerror(zip_source_error(source)));
    luaL_Buffer buffer;
    zip_int64_t size = zip_source_read(source, luaL_buffinitsize(L, &buffer, status.size), status.size);
    luaL_pushresultsize(&buffer, (size_t)max64(size, 0));
    return 1;
}

int bind_open_archive(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"inflate", inflate_bytes}, {"gzip", compress_gzip}, {"unzip", extract_zip}, {"zip", create_zip}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
