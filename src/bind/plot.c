/* bgi.core.plot: a canvas and its drawing calls. Layout is done in Lua, by bgi.plot.
 * A color is an integer 0xRRGGBB followed by an opacity, and a path is a flat list x1, y1, x2, y2, ... */
#include "bind/bind.h"

#include "io/image.h"
#include "plot/field.h"
#include "plot/text.h"

#include <math.h>
#include <string.h>

#define CANVAS "bgi.Canvas"

static Canvas *check_canvas(lua_State *L) {
    return luaL_checkudata(L, 1, CANVAS);
}

static Point check_point(lua_State *L, int index) {
    return (Point){luaL_checknumber(L, index), luaL_checknumber(L, index + 1)};
}

static double check_number_in_range(lua_State *L, int index, double low, double high) {
    double value = luaL_checknumber(L, index);
    luaL_argcheck(L, value >= low && value <= high, index, "out of range");
    return value;
}

static Paint check_paint(lua_State *L, int index) {
    lua_Unsigned color = (lua_Unsigned)luaL_checkinteger(L, index);
    float opacity = lua_isnoneornil(L, index + 1) ? 1 : (float)check_number_in_range(L, index + 1, 0, 1);
    return (Paint){{(uint8_t)(color >> 16), (uint8_t)(color >> 8), (uint8_t)color}, opacity};
}

/* Pushes memory for a C copy of a list whose elements are taken `group` at a time. */
static void *push_list_memory(lua_State *L, int index, int group, size_t size, int64_t *count) {
    luaL_checktype(L, index, LUA_TTABLE);
    luaL_argcheck(L, lua_rawlen(L, index) < (lua_Unsigned)MAX_ELEMENTS, index, "too long");
    *count = (int64_t)lua_rawlen(L, index) / group;
    return lua_newuserdatauv(L, (size_t)*count * size, 0);
}

static double get_list_number(lua_State *L, int index, int64_t element_index) {
    double value = lua_rawgeti(L, index, element_index + 1) == LUA_TNUMBER ? lua_tonumber(L, -1) : NAN;
    lua_pop(L, 1);
    return value;
}

static const Point *check_path(lua_State *L, int index, int64_t *count) {
    Point *points = push_list_memory(L, index, 2, sizeof(Point), count);
    for (int64_t i = 0; i < *count; i++)
        points[i] = (Point){get_list_number(L, index, 2 * i), get_list_number(L, index, 2 * i + 1)};
    return points;
}

/* A list of code points, and then a size. */
static Text check_text(lua_State *L, int index) {
    Text text = {.size = check_number_in_range(L, index + 1, 1, TEXT_MAX_SIZE)};
    int32_t *codes = push_list_memory(L, index, 1, sizeof(int32_t), &text.count);
    for (int64_t i = 0; i < text.count; i++)
        codes[i] = (int32_t)fmin(fmax(get_list_number(L, index, i), 0), 0x10FFFF);
    text.codes = codes;
    return text;
}

/* canvas(width, height): white */
static int create_canvas(lua_State *L) {
    double width = luaL_checknumber(L, 1), height = luaL_checknumber(L, 2);
    if (!(width >= 1 && height >= 1 && fmax(width, height) <= CANVAS_MAX_SIDE && width * height <= CANVAS_MAX_PIXELS))
        bind_raise(L, "plot: an image of %.0f by %.0f pixels is past the limit of %d a side and %d in all", width,
                   height, CANVAS_MAX_SIDE, CANVAS_MAX_PIXELS);
    size_t bytes = 3 * (size_t)width * (size_t)height;
    Canvas *canvas = lua_newuserdatauv(L, sizeof *canvas + bytes, 0);
    *canvas = (Canvas){(int)width, (int)height, {0, 0, (int)width, (int)height}, (uint8_t *)(canvas + 1)};
    memset(canvas->pixels, 255, bytes);
    luaL_setmetatable(L, CANVAS);
    return 1;
}

/* canvas:clip(left, top, right, bottom), or canvas:clip() for the whole canvas */
static int set_clip(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    canvas->clip = (Box){0, 0, canvas->width, canvas->height};
    if (lua_gettop(L) > 1)
        canvas->clip = canvas_clip_box(canvas, check_point(L, 2), check_point(L, 4));
    return 0;
}

/* canvas:rectangle(left, top, right, bottom, color, opacity?) */
static int draw_rectangle(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    canvas_draw_rectangle(canvas, canvas_clip_box(canvas, check_point(L, 2), check_point(L, 4)), check_paint(L, 6));
    return 0;
}

static int finish_drawing(lua_State *L, bool ok) {
    if (!ok)
        bind_raise(L, "plot: not enough memory");
    return 0;
}

/* canvas:line(path, width, dash_period, color, opacity?) */
static int draw_line(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    Stroke stroke = {check_number_in_range(L, 3, 0, CANVAS_MAX_SIDE), check_number_in_range(L, 4, 0, CANVAS_MAX_SIDE)};
    Paint paint = check_paint(L, 5);
    int64_t count;
    const Point *points = check_path(L, 2, &count);
    return finish_drawing(L, canvas_draw_line(canvas, points, count, stroke, paint));
}

/* canvas:polygon(path, color, opacity?) */
static int draw_polygon(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    Paint paint = check_paint(L, 3);
    int64_t count;
    const Point *points = check_path(L, 2, &count);
    return finish_drawing(L, canvas_draw_polygon(canvas, points, count, paint));
}

/* canvas:discs(path, radius, color, opacity?) */
static int draw_discs(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    double radius = check_number_in_range(L, 3, 0, CANVAS_MAX_SIDE);
    Paint paint = check_paint(L, 4);
    int64_t count;
    const Point *points = check_path(L, 2, &count);
    for (int64_t i = 0; i < count; i++)
        canvas_draw_disc(canvas, points[i], radius, paint);
    return 0;
}

/* canvas:text(codes, size, x, y, upwards, color) */
static int draw_text(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    Point start = check_point(L, 4);
    Paint paint = check_paint(L, 7);
    text_draw(canvas, check_text(L, 2), start, lua_toboolean(L, 6), paint);
    return 0;
}

/* text_width(codes, size) */
static int measure_text_width(lua_State *L) {
    lua_pushnumber(L, text_measure_width(check_text(L, 1)));
    return 1;
}

/* canvas:field(tensor, first_x, first_y, last_x, last_y, colormap, low, high, logarithmic) */
static int draw_field(lua_State *L) {
    Canvas *canvas = check_canvas(L);
    const Tensor *tensor = bind_check_tensor(L, 2, "plot");
    luaL_argcheck(L, field_is_drawable(&tensor->shape), 2, "not an image");
    ColorScale scale = {(Colormap)luaL_checkoption(L, 7, NULL, colormap_names), luaL_checknumber(L, 8),
                        luaL_checknumber(L, 9), lua_toboolean(L, 10)};
    field_draw(canvas, tensor, check_point(L, 3), check_point(L, 5), scale);
    return 0;
}

/* range(tensor, positive): the minimum and maximum finite value, or nothing */
static int find_range(lua_State *L) {
    double low, high;
    if (!field_find_range(bind_check_tensor(L, 1, "plot"), lua_toboolean(L, 2), &low, &high))
        return 0;
    lua_pushnumber(L, low);
    lua_pushnumber(L, high);
    return 2;
}

/* canvas:pixels(): rows of red, green and blue bytes, the width and the height */
static int get_pixels(lua_State *L) {
    const Canvas *canvas = check_canvas(L);
    lua_pushlstring(L, (const char *)canvas->pixels, 3 * (size_t)canvas->width * (size_t)canvas->height);
    lua_pushinteger(L, canvas->width);
    lua_pushinteger(L, canvas->height);
    return 3;
}

/* canvas:png(): the bytes of a file */
static int encode_png(lua_State *L) {
    const Canvas *canvas = check_canvas(L);
    Error error;
    luaL_Buffer buffer;
    char *out = luaL_buffinitsize(L, &buffer, png_encoded_bound(canvas->width, canvas->height));
    size_t size = png_encode(canvas->pixels, canvas->width, canvas->height, out, &error);
    if (size == 0)
        bind_raise(L, "plot: %s", error.text);
    luaL_pushresultsize(&buffer, size);
    return 1;
}

int bind_open_plot(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"clip", set_clip},    {"rectangle", draw_rectangle},
        {"line", draw_line},   {"polygon", draw_polygon},
        {"discs", draw_discs}, {"text", draw_text},
        {"field", draw_field}, {"pixels", get_pixels},
        {"png", encode_png},   {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"canvas", create_canvas},
                                         {"measure_text_width", measure_text_width},
                                         {"find_range", find_range},
                                         {NULL, NULL}};
    luaL_newmetatable(L, CANVAS);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushliteral(L, CANVAS);
    lua_setfield(L, -2, "__metatable");
    luaL_newlib(L, functions);
    return 1;
}
