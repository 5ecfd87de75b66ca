/* bgi.core.draw: in-place rasterization of shapes. Lengths are in pixels; x is right and y up from the image center. */
#include "bind/bind.h"

#include "raster/rasterize.h"

#include <math.h>

enum { IMAGE = 1, VALUE, OVER, OUTLINE };

static FillStyle check_fill_style(lua_State *L) {
    Tensor *image = bind_check_tensor(L, IMAGE, "draw");
    if (image->shape.rank != 2)
        bind_raise(L, "draw: the image must have two axes, but is %s", shape_text(&image->shape).text);
    return (FillStyle){image, luaL_checknumber(L, VALUE), lua_toboolean(L, OVER)};
}

static Vertex check_vertex(lua_State *L, const FillStyle *style, double x, double y) {
    if (!(fabs(x) <= RASTER_MAX_COORDINATE && fabs(y) <= RASTER_MAX_COORDINATE))
        bind_raise(L, "draw: a point must be within %g pixels of the center, but is at %g, %g", RASTER_MAX_COORDINATE,
                   x, y);
    return (Vertex){(double)style->image->shape.dim[1] / 2 + x, (double)style->image->shape.dim[0] / 2 - y};
}

static double check_radius(lua_State *L, int index) {
    double radius = luaL_checknumber(L, index);
    if (!(radius >= 1 / RASTER_MAX_COORDINATE && radius <= RASTER_MAX_COORDINATE))
        bind_raise(L, "draw: a radius must be %g to %g pixels, but is %g", 1 / RASTER_MAX_COORDINATE,
                   RASTER_MAX_COORDINATE, radius);
    return radius;
}

static int finish_drawing(lua_State *L, const FillStyle *style, bool ok) {
    if (!ok)
        bind_raise(L, "draw: not enough memory");
    tensor_mark_modified(style->image);
    return 0;
}

/* ellipse(image, value, over, x, y, first_radius, second_radius, radians) */
static int draw_ellipse(lua_State *L) {
    FillStyle style = check_fill_style(L);
    Ellipse shape = {check_vertex(L, &style, luaL_checknumber(L, OUTLINE), luaL_checknumber(L, OUTLINE + 1)),
                     {check_radius(L, OUTLINE + 2), check_radius(L, OUTLINE + 3)},
                     -luaL_checknumber(L, OUTLINE + 4)};
    luaL_argcheck(L, isfinite(shape.angle), OUTLINE + 4, "not finite");
    return finish_drawing(L, &style, raster_fill_ellipse(&style, &shape));
}

/* polygon(image, value, over, vertices) */
static int draw_polygon(lua_State *L) {
    FillStyle style = check_fill_style(L);
    const Tensor *coordinates = bind_check_tensor(L, OUTLINE, "draw");
    int64_t count = coordinates->shape.dim[0];
    if (coordinates->shape.rank != 2 || count < 3 || coordinates->shape.dim[1] != 2)
        bind_raise(L, "draw: a polygon needs three or more vertices { x, y }, but got %s",
                   shape_text(&coordinates->shape).text);
    Vertex *vertices = lua_newuserdatauv(L, (size_t)count * sizeof(Vertex), 0);
    for (int64_t i = 0; i < count; i++)
        vertices[i] = check_vertex(L, &style, tensor_get(coordinates, 2 * i), tensor_get(coordinates, 2 * i + 1));
    return finish_drawing(L, &style, raster_fill_polygon(&style, vertices, count));
}

int bind_open_draw(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"ellipse", draw_ellipse}, {"polygon", draw_polygon}, {NULL, NULL}}));
    return 1;
}
