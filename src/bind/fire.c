/* bgi.core.fire: fire spread, detection and rasters, with lengths in cells. bgi.fire adds the units and defaults. */
#include "bind/value.h"

#include "physics/fire.h"

#include <string.h>

static const Tensor *check_map(lua_State *L, int index, const char *function_name) {
    const Tensor *map = bind_check_float64(L, index, function_name);
    if (map->shape.rank != 2 || map->shape.dim[0] > FIRE_MAX_SIDE || map->shape.dim[1] > FIRE_MAX_SIDE)
        bind_raise(L, "%s: a map has two axes of at most %d cells", function_name, FIRE_MAX_SIDE);
    return map;
}

/* Converts a 1-based row or column to 0-based. Clamping keeps an out-of-range value out of range. */
static int check_cell_index(lua_State *L, int index, const char *parameter_name) {
    return (int)min64(max64(bind_check_integer(L, index, "fire.spread", parameter_name), 0), FIRE_MAX_SIDE + 1) - 1;
}

/* spread(fuel, weather, hours, row, column, ignition, containment?): each row of `weather` is a FireWeather. */
static int simulate_spread(lua_State *L) {
    const Tensor *fuel = check_map(L, 1, "fire.spread"), *weather = bind_check_float64(L, 2, "fire.spread");
    luaL_argcheck(L, weather->shape.rank == 2 && weather->shape.dim[1] == 3, 2, "not periods x 3");
    Fire fire = {.rows = (int)fuel->shape.dim[0], .columns = (int)fuel->shape.dim[1], .fuel = fuel->data};
    fire.periods = (int)weather->shape.dim[0];
    fire.weather = weather->data;
    fire.hours = luaL_checknumber(L, 3);
    fire.row = check_cell_index(L, 4, "the ignition's row");
    fire.column = check_cell_index(L, 5, "the ignition's column");
    fire.ignition = luaL_checknumber(L, 6);
    if (!lua_isnoneornil(L, 7)) {
        const Tensor *containment = check_map(L, 7, "fire.spread");
        if (containment->shape.dim[0] != fire.rows || containment->shape.dim[1] != fire.columns)
            bind_raise(L, "fire.spread: held_hours must be %dx%d, as the fuel is", fire.rows, fire.columns);
        fire.containment_time = containment->data;
    }
    Error error;
    if (!fire_spread(&fire, bind_new_tensor(L, &fuel->shape, FLOAT64)->data, &error))
        bind_raise(L, "fire.spread: %s", error.text);
    return 1;
}

/* dilate(mask, radius) */
static int dilate_mask(lua_State *L) {
    const Tensor *mask = check_map(L, 1, "dilate");
    double radius = luaL_checknumber(L, 2), *dilated = bind_new_tensor(L, &mask->shape, FLOAT64)->data;
    Error error;
    if (!fire_dilate((int)mask->shape.dim[0], (int)mask->shape.dim[1], mask->data, radius, dilated, &error))
        bind_raise(L, "dilate: %s", error.text);
    return 1;
}

static double get_number_field(lua_State *L, int index, const char *name) {
    luaL_checktype(L, index, LUA_TTABLE);
    if (lua_getfield(L, index, name) != LUA_TNUMBER)
        bind_raise(L, "detect: the field '%s' must be a number", name);
    double value = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return value;
}

#define NUMBER_FIELD(index, name) .name = get_number_field(L, index, #name)

/* detect(maps, radiation, image, rng): `maps` stacks the three maps of a FireRadiation, and the tables have the other
 * fields. Returns a FirePixel in each row, or nothing if no pixel detects fire. */
static int detect_pixels(lua_State *L) {
    const Tensor *maps = bind_check_float64(L, 1, "detect");
    const int64_t *dim = maps->shape.dim;
    luaL_argcheck(L, maps->shape.rank == 3 && dim[0] == 3 && max64(dim[1], dim[2]) <= FIRE_MAX_SIDE, 1, "not 3 maps");
    const double *data = maps->data;
    FireRadiation radiation = {.rows = (int)dim[1],
                               .columns = (int)dim[2],
                               .arrival = data,
                               .energy = data + dim[1] * dim[2],
                               .cooling_hours = data + 2 * dim[1] * dim[2],
                               NUMBER_FIELD(2, flaming_hours),
                               NUMBER_FIELD(2, residual_hours),
                               NUMBER_FIELD(2, smoldering_fraction),
                               NUMBER_FIELD(2, residual_fraction),
                               NUMBER_FIELD(2, edge_factor)};
    FireImage image = {NUMBER_FIELD(3, hours),       NUMBER_FIELD(3, height),         NUMBER_FIELD(3, width),
                       NUMBER_FIELD(3, angle),       NUMBER_FIELD(3, blur),           NUMBER_FIELD(3, halo_fraction),
                       NUMBER_FIELD(3, threshold),   NUMBER_FIELD(3, log_sd),         NUMBER_FIELD(3, plume_power),
                       NUMBER_FIELD(3, plume_dy),    NUMBER_FIELD(3, plume_fraction), NUMBER_FIELD(3, plume_dx),
                       NUMBER_FIELD(3, plume_radius)};
    FirePixel *pixels;
    int count;
    Error error;
    if (!fire_detect(&radiation, &image, bind_check_rng(L, 4), &pixels, &count, &error))
        bind_raise(L, "fire.observe: %s", error.text);
    if (count > 0)
        memcpy(bind_new_tensor(L, &(Shape){.rank = 2, .dim = {count, 3}}, FLOAT64)->data, pixels,
               count * sizeof *pixels);
    free(pixels);
    return count > 0;
}

/* rasterize(boxes, values, size): each row of `boxes` is a FireBox. Returns size x size x the columns of `values`. */
static int rasterize_boxes(lua_State *L) {
    const Tensor *boxes = bind_check_float64(L, 1, "rasterize"), *values = bind_check_float64(L, 2, "rasterize");
    int64_t size = luaL_checkinteger(L, 3), count = boxes->shape.dim[0], channels = values->shape.dim[1];
    luaL_argcheck(L, boxes->shape.rank == 2 && boxes->shape.dim[1] == 4, 1, "not count x 4");
    luaL_argcheck(L, values->shape.rank == 2 && values->shape.dim[0] == count, 2, "not one row for each box");
    luaL_argcheck(L, size > 0 && size <= FIRE_MAX_SIDE, 3, "out of range");
    double *data = bind_new_tensor(L, &(Shape){.rank = 3, .dim = {size, size, channels}}, FLOAT64)->data;
    memset(data, 0, size * size * channels * sizeof *data);
    FireRaster raster = {(int)size, (int)size, (int)channels, data};
    for (int64_t i = 0; i < count; i++)
        fire_add_box(&raster, ((const FireBox *)boxes->data)[i], (const double *)values->data + i * channels);
    return 1;
}

/* invert_marginals(logits, hours, unburned_hours, thresholds) */
static int invert_marginals(lua_State *L) {
    const char *name = "invert_marginals";
    const Tensor *logits = bind_check_tensor(L, 1, name), *hours = bind_check_float64(L, 2, name);
    const Tensor *thresholds = check_map(L, 4, name);
    const int64_t *dim = logits->shape.dim, threshold_size = thresholds->shape.dim[0];
    bool is_square = logits->shape.rank == 3 && dim[1] == dim[2] && dim[1] <= FIRE_MAX_SIDE;
    luaL_argcheck(L, is_square && logits->dtype == FLOAT32, 1, "not a batch of square float32 maps");
    luaL_argcheck(L, hours->shape.rank == 1 && hours->shape.dim[0] == dim[0], 2, "not one for each map");
    luaL_argcheck(L, threshold_size > 1 && thresholds->shape.dim[1] == threshold_size, 4, "not square");
    FireMarginals marginals = {(int)dim[0], (int)dim[1], hours->data, logits->data, luaL_checknumber(L, 3)};
    float *arrival = bind_new_tensor(L, &(Shape){.rank = 2, .dim = {dim[1], dim[2]}}, FLOAT32)->data;
    fire_invert_marginals(&marginals, (int)threshold_size, thresholds->data, arrival);
    return 1;
}

int bind_open_fire(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"spread", simulate_spread},
        {"dilate", dilate_mask},
        {"detect", detect_pixels},
        {"rasterize", rasterize_boxes},
        {"invert_marginals", invert_marginals},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
