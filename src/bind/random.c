/* bgi.core.random: random generators. Each method returns a number or, given a shape, a tensor. */
#include "bind/value.h"

#include <math.h>

#define RNG_TYPE "bgi.Rng"

Rng *bind_check_rng(lua_State *L, int index) {
    Rng *rng = luaL_testudata(L, index, RNG_TYPE);
    if (!rng)
        bind_raise(L, "expected a random generator but got %s (call its methods with a colon)",
                   luaL_typename(L, index));
    return rng;
}

/* `max_count` does not count the generator. */
static void check_argument_count(lua_State *L, const char *method_name, int max_count) {
    for (int index = lua_gettop(L); index > max_count + 1; index--)
        if (!lua_isnil(L, index))
            bind_raise(L, "%s: too many arguments: expected at most %d, but got %d", method_name, max_count, index - 1);
}

static int push_rng(lua_State *L, Rng rng) {
    *(Rng *)lua_newuserdatauv(L, sizeof rng, 0) = rng;
    luaL_setmetatable(L, RNG_TYPE);
    return 1;
}

static int create_rng(lua_State *L) {
    return push_rng(L, rng_from_seed((uint64_t)bind_check_integer(L, 1, "rng", "the seed")));
}

static int restore_rng(lua_State *L) {
    return push_rng(L, (Rng){(uint64_t)bind_check_integer(L, 1, "restore", "the key"),
                             (uint64_t)bind_check_integer(L, 2, "restore", "the counter")});
}

static int get_state(lua_State *L) {
    check_argument_count(L, "state", 0);
    const Rng *rng = bind_check_rng(L, 1);
    lua_pushinteger(L, (lua_Integer)rng->key);
    lua_pushinteger(L, (lua_Integer)rng->counter);
    return 2;
}

static int fork_rng(lua_State *L) {
    check_argument_count(L, "fork", 1);
    Rng rng = *bind_check_rng(L, 1);
    if (lua_type(L, 2) != LUA_TSTRING)
        return push_rng(L, rng_fork(&rng, (uint64_t)bind_check_integer(L, 2, "fork", "a label that is no string")));
    size_t length;
    const char *label = lua_tolstring(L, 2, &length);
    for (size_t i = 0; i <= length; i++)
        rng = rng_fork(&rng, ~(uint64_t)(unsigned char)label[i]);
    return push_rng(L, rng);
}

typedef double Draw(Rng *rng, double first, double second);

static int push_draws(lua_State *L, const char *function_name, int shape_index, Draw *draw, double first,
                      double second) {
    Rng *rng = bind_check_rng(L, 1);
    if (lua_isnoneornil(L, shape_index)) {
        lua_pushnumber(L, draw(rng, first, second));
        return 1;
    }
    Shape shape = bind_check_shape(L, shape_index, function_name);
    Tensor *tensor = bind_new_tensor(L, &shape, bind_check_dtype(L, shape_index + 1, function_name));
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        tensor_set(tensor, i, draw(rng, first, second));
    return 1;
}

static int sample_uniform(lua_State *L) {
    check_argument_count(L, "uniform", 4);
    bool is_unit_interval = lua_isnoneornil(L, 2) && lua_isnoneornil(L, 3);
    if (!is_unit_interval && !(lua_type(L, 2) == LUA_TNUMBER && lua_type(L, 3) == LUA_TNUMBER))
        bind_raise(L, "uniform: expected no arguments, or low, high and optionally a shape");
    Rng *rng = bind_check_rng(L, 1);
    double low = lua_tonumber(L, 2), high = is_unit_interval ? 1 : lua_tonumber(L, 3);
    if (lua_isnoneornil(L, 4)) {
        lua_pushnumber(L, low + (high - low) * rng_uniform(rng));
        return 1;
    }
    Shape shape = bind_check_shape(L, 4, "uniform");
    Tensor *tensor = bind_new_tensor(L, &shape, bind_check_dtype(L, 5, "uniform"));
    rng_fill_uniform(rng, tensor_count(tensor), low, high, tensor->data, tensor->dtype);
    return 1;
}

static double draw_integer(Rng *rng, double low, double high) {
    return low + (double)rng_integer_below(rng, (int64_t)(high - low) + 1);
}

static int sample_integer(lua_State *L) {
    check_argument_count(L, "integer", 4);
    double low = (double)bind_check_integer(L, 2, "integer", "low"),
           high = (double)bind_check_integer(L, 3, "integer", "high");
    if (low > high || low < -0x1p50 || high > 0x1p50)
        bind_raise(L, "integer: expected low <= high, both within 2^50");
    bool is_scalar = lua_isnoneornil(L, 4);
    push_draws(L, "integer", 4, draw_integer, low, high);
    if (is_scalar)
        lua_pushinteger(L, lua_tointeger(L, -1));
    return 1;
}

static double draw_gamma(Rng *rng, double shape, double scale) {
    return scale * rng_gamma(rng, shape);
}

static int sample_gamma(lua_State *L) {
    check_argument_count(L, "gamma", 3);
    double shape = lua_tonumber(L, 2);
    if (!(shape > 0 && shape < 1e15))
        bind_raise(L, "gamma: the shape parameter must be a positive number below 1e15");
    return push_draws(L, "gamma", 3, draw_gamma, shape, 1);
}

static int sample_normal(lua_State *L) {
    check_argument_count(L, "normal", 2);
    Rng *rng = bind_check_rng(L, 1);
    if (lua_isnoneornil(L, 2)) {
        lua_pushnumber(L, rng_normal(rng));
        return 1;
    }
    Shape shape = bind_check_shape(L, 2, "normal");
    Tensor *tensor = bind_new_tensor(L, &shape, bind_check_dtype(L, 3, "normal"));
    rng_fill_normal(rng, tensor_count(tensor), tensor->data, tensor->dtype);
    return 1;
}

static int sample_poisson(lua_State *L) {
    check_argument_count(L, "poisson", 1);
    Rng *rng = bind_check_rng(L, 1);
    double number = lua_tonumber(L, 2);
    bool is_scalar = lua_type(L, 2) == LUA_TNUMBER;
    const Tensor *means = is_scalar ? &(Tensor){.data = &number} : bind_check_tensor(L, 2, "poisson");
    int64_t count = tensor_count(means);
    for (int64_t i = 0; i < count; i++)
        if (!(tensor_get(means, i) >= 0 && tensor_get(means, i) < 1e12))
            bind_raise(L, "poisson: a mean must be from 0 to 1e12, but is %g", tensor_get(means, i));
    rng_fill_poisson(rng, count, means->data,
                     is_scalar ? &number : bind_new_tensor(L, &means->shape, means->dtype)->data, means->dtype);
    if (is_scalar)
        lua_pushinteger(L, (lua_Integer)number);
    return 1;
}

int bind_open_random(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"uniform", sample_uniform}, {"normal", sample_normal}, {"integer", sample_integer}, {"gamma", sample_gamma},
        {"poisson", sample_poisson}, {"fork", fork_rng},        {"state", get_state},        {NULL, NULL}};
    static const luaL_Reg functions[] = {{"new", create_rng}, {"restore", restore_rng}, {NULL, NULL}};
    bind_define_type(L, RNG_TYPE, (luaL_Reg[]){{NULL, NULL}});
    luaL_getmetatable(L, RNG_TYPE);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
