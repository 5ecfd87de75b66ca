/* bgi.core.rows: parsing and formatting of decimal numbers, singly and in rows.
 *
 * This is the fast path for machine-written tables. Once Lua has inferred the format from the first rows, `read` parses
 * the remainder. It returns nothing on any input that might change that inference. */
#include "bind/io.h"

#include "io/decimal.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { BYTES = 1, OFFSET, DELIMITER, DECIMAL_MARK, KINDS, SPECIAL_VALUES, LISTS, FIRST_INDEX }; /* arguments of read */
enum { NUMBER = 'n', TEXT = 't', INDEX = 'i', EMPTY = '-' };                                    /* kinds of columns */

enum { NO_DECIMAL_MARK = 127 };

typedef struct {
    lua_State *L;
    const char *cursor;
    char delimiter, decimal_mark; /* a space stands for any run of spaces and tabs */
    double *values;
    int64_t rows;
} Reader;

static void skip_padding(Reader *reader) {
    while (*reader->cursor == ' ' || (*reader->cursor == '\t' && reader->delimiter != '\t'))
        reader->cursor++;
}

static bool ends_line(char character) {
    return character == '\n' || character == '\r' || character == '\0';
}

static bool ends_cell(const Reader *reader, char character) {
    return character == reader->delimiter || ends_line(character) || (character == '\t' && reader->delimiter == ' ');
}

/* A cell's text, without padding or plain quotes. */
static bool read_text(Reader *reader, Bytes *text) {
    bool quoted = *reader->cursor == '"' && reader->delimiter != ' ';
    const char *start = reader->cursor + quoted, *end = start;
    while ((unsigned char)*end >= ' ' && *end != '"' && (quoted || *end != reader->delimiter))
        end++;
    reader->cursor = end + quoted;
    while (!quoted && end > start && end[-1] == ' ')
        end--;
    *text = (Bytes){start, (size_t)(end - start)};
    return !quoted || *end == '"';
}

static bool read_number(Reader *reader, double *value) {
    /* A comma that delimits the cells is a decimal mark only in quotes. */
    const char *end = decimal_read(
        reader->cursor, reader->decimal_mark == reader->delimiter ? NO_DECIMAL_MARK : reader->decimal_mark, value);
    if (end) {
        reader->cursor = end;
        return true;
    }
    Bytes text;
    char word[16] = "";
    if (!read_text(reader, &text))
        return false;
    end = decimal_read(text.data, reader->decimal_mark, value);
    if (end || text.size >= sizeof word)
        return end == (const char *)text.data + text.size;
    for (size_t i = 0; i < text.size; i++)
        word[i] = (char)tolower(((const unsigned char *)text.data)[i]);
    bool known = lua_getfield(reader->L, SPECIAL_VALUES, word) == LUA_TNUMBER;
    *value = lua_tonumber(reader->L, -1);
    lua_pop(reader->L, 1);
    return known;
}

static bool read_cell(Reader *reader, char kind, int64_t column) {
    lua_State *L = reader->L;
    double index;
    Bytes text;
    if (kind == NUMBER)
        return read_number(reader, reader->values++);
    if (kind == INDEX)
        return read_number(reader, &index) && index == lua_tonumber(L, FIRST_INDEX) + (double)reader->rows;
    if (!read_text(reader, &text) || kind != TEXT)
        return kind == EMPTY && text.size == 0;
    luaL_argcheck(L, lua_rawgeti(L, LISTS, column + 1) == LUA_TTABLE, LISTS, "a column of text needs a list");
    lua_pushlstring(L, text.data, text.size);
    lua_rawseti(L, -2, reader->rows + 1);
    lua_pop(L, 1);
    return true;
}

static bool read_row(Reader *reader, const char *kinds, int64_t width) {
    for (int64_t column = 0; column < width; column++) {
        skip_padding(reader);
        if ((reader->delimiter == ' ' && ends_line(*reader->cursor)) || !read_cell(reader, kinds[column], column))
            return false;
        if (reader->delimiter != ' ' || column + 1 == width)
            skip_padding(reader);
        if (!ends_cell(reader, *reader->cursor) || ends_line(*reader->cursor) != (column + 1 == width))
            return false;
        reader->cursor += column + 1 < width;
    }
    reader->rows++;
    return true;
}

/* Skips blank lines, except within a single column, where one may be a missing value. */
static bool read_rows(Reader *reader, const char *end, Bytes kinds, int64_t max_rows) {
    bool has_blank_line = false;
    while (reader->cursor < end) {
        const char *first = reader->cursor;
        while (*first == ' ' || *first == '\t' || *first == '"' || *first == reader->delimiter)
            first++;
        if (ends_line(*reader->cursor))
            has_blank_line = true;
        else if (ends_line(*first) || *first == '#' || *first == '%' || reader->rows == max_rows ||
                 (has_blank_line && kinds.size == 1) || !read_row(reader, kinds.data, (int64_t)kinds.size))
            return false;
        reader->cursor += *reader->cursor == '\r';
        if (reader->cursor < end && *reader->cursor++ != '\n')
            return false;
    }
    return true;
}

static int64_t count_character(char character, const char *text, const char *end) {
    int64_t count = 0;
    for (; (text = memchr(text, character, (size_t)(end - text))); text++)
        count++;
    return count;
}

static char check_character(lua_State *L, int index) {
    const char *text = luaL_checkstring(L, index);
    luaL_argcheck(L, !ends_line(*text), index, "expected a character");
    return *text;
}

/* read(bytes, offset, delimiter, decimal_mark, kinds, special_values, lists, first_index) returns a rows x columns
 * tensor, and fills the list of each text column. `special_values` maps cells such as "nan" to numbers. Without a
 * decimal mark, numbers must be integers. */
static int read_table(lua_State *L) {
    lua_settop(L, FIRST_INDEX);
    Bytes bytes = bind_check_bytes(L, BYTES), kinds = bind_check_bytes(L, KINDS);
    luaL_checktype(L, SPECIAL_VALUES, LUA_TTABLE);
    luaL_checktype(L, LISTS, LUA_TTABLE);
    const char *end = (const char *)bytes.data + bytes.size;
    int64_t remaining_bytes = (int64_t)bytes.size - min64(max64(luaL_checkinteger(L, OFFSET), 0), (int64_t)bytes.size);
    Reader reader = {L, end - remaining_bytes, check_character(L, DELIMITER), NO_DECIMAL_MARK, NULL, 0};
    if (lua_toboolean(L, DECIMAL_MARK))
        reader.decimal_mark = check_character(L, DECIMAL_MARK);
    int64_t numeric_column_count = count_character(NUMBER, kinds.data, (const char *)kinds.data + kinds.size);
    if (numeric_column_count == 0)
        return 0;
    int64_t max_rows = min64(count_character('\n', reader.cursor, end), remaining_bytes / (int64_t)kinds.size) + 1;
    Tensor *values = bind_new_tensor(L, &SHAPE(max_rows, numeric_column_count), FLOAT64);
    reader.values = values->data;
    bool ok = read_rows(&reader, end, kinds, max_rows) && reader.rows > 0;
    values->shape.dim[0] = max64(reader.rows, 1);
    return ok;
}

/* number(text, decimal_mark) returns the value if the whole text is a plain decimal number, and otherwise nil. */
static int parse_number(lua_State *L) {
    Bytes text = bind_check_bytes(L, 1);
    double value = 0;
    if (decimal_read(text.data, check_character(L, 2), &value) == (const char *)text.data + text.size)
        lua_pushnumber(L, value);
    else
        lua_pushnil(L);
    return 1;
}

/* write(tensor or number, separator, ending, nan, infinity, negative_infinity): `ending` separates the rows. */
static int write_table(lua_State *L) {
    double scalar = lua_tonumber(L, 1);
    const Tensor *tensor = lua_type(L, 1) == LUA_TNUMBER ? &(Tensor){.data = &scalar} : bind_check_tensor(L, 1, "save");
    Bytes separator = bind_check_bytes(L, 2), ending = bind_check_bytes(L, 3);
    Bytes special_texts[] = {bind_check_bytes(L, 4), bind_check_bytes(L, 5), bind_check_bytes(L, 6)};
    int64_t count = tensor_count(tensor), width = tensor->shape.rank ? tensor->shape.dim[tensor->shape.rank - 1] : 1;
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    for (int64_t i = 0; i < count; i++) {
        double value = tensor_get(tensor, i);
        Bytes prefix = i == 0 ? (Bytes){"", 0} : i % width ? separator : ending;
        const Bytes *word = &special_texts[isnan(value) ? 0 : value > 0 ? 1 : 2];
        luaL_addlstring(&buffer, prefix.data, prefix.size);
        if (isfinite(value)) {
            int length = decimal_write(value, tensor->dtype == FLOAT32, luaL_prepbuffsize(&buffer, DECIMAL_BYTES));
            luaL_addsize(&buffer, (size_t)length);
        } else {
            luaL_addlstring(&buffer, word->data, word->size);
        }
    }
    luaL_pushresult(&buffer);
    return 1;
}

int bind_open_rows(lua_State *L) {
    luaL_newlib(L,
                ((luaL_Reg[]){{"read", read_table}, {"number", parse_number}, {"write", write_table}, {NULL, NULL}}));
    return 1;
}
