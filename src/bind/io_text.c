/* bgi.core.text: splitting a table into cells through libcsv, and UTF-16 through iconv. */
#include "bind/io.h"

#include <csv.h>
#include <iconv.h>
#include <string.h>

/* The list of rows and the unfinished row are at the top of the stack. */
typedef struct {
    lua_State *L;
    lua_Integer line, row_count, cell_count;
} SplitState;

static void end_cell(void *text, size_t size, void *context) {
    SplitState *state = context;
    lua_pushlstring(state->L, text, size);
    lua_rawseti(state->L, -2, ++state->cell_count);
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    SplitState *state = context;
    lua_pushinteger(state->L, state->line);
    lua_setfield(state->L, -2, "line");
    lua_rawseti(state->L, -2, ++state->row_count);
    lua_createtable(state->L, (int)min64(state->cell_count, 1 << 20), 1);
    state->cell_count = 0;
}

static void free_parser(void *parser) {
    csv_free(parser);
}

/* split(text, delimiter): a list of rows, each a list of cells with its number in `line`. Lines end in \n. */
static int split_csv(lua_State *L) {
    Bytes text = bind_check_bytes(L, 1);
    unsigned char delimiter = (unsigned char)luaL_checkstring(L, 2)[0];
    struct csv_parser *parser = lua_newuserdatauv(L, sizeof *parser, 0);
    csv_init(parser, 0);
    *bind_push_owner(L, free_parser) = parser;
    csv_set_delim(parser, delimiter);
    csv_set_blk_size(parser, text.size + 1); /* it grows its buffer by this much at a time */
    SplitState state = {.L = L};
    lua_newtable(L);
    lua_newtable(L);
    for (const char *line = text.data, *end = line + text.size; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        size_t size = (size_t)((newline ? newline + 1 : end) - line);
        state.line++;
        if (csv_parse(parser, line, size, end_cell, end_row, &state) != size)
            bind_raise(L, "%s", csv_strerror(csv_error(parser)));
        line += size;
    }
    csv_fini(parser, end_cell, end_row, &state);
    lua_pop(L, 1);
    return 1;
}

/* from_utf16(bytes): UTF-8, from bytes that start with a byte-order mark */
static int decode_utf16(lua_State *L) {
    Bytes bytes = bind_check_bytes(L, 1);
    size_t size = 2 * bytes.size, capacity = size;
    luaL_Buffer buffer;
    char *in = (char *)bytes.data, *out = luaL_buffinitsize(L, &buffer, size);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &bytes.size, &out, &capacity);
        iconv_close(converter);
    }
    if (bytes.size > 0)
        return bind_return_failure(L, &(Error){"it is not the UTF-16 that it claims to be; save it as UTF-8"});
    luaL_pushresultsize(&buffer, size - capacity);
    return 1;
}

int bind_open_text(lua_State *L) {
    static const luaL_Reg functions[] = {{"split", split_csv}, {"from_utf16", decode_utf16}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
