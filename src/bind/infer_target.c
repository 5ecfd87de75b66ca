#include "bind/infer.h"

/* An output that does not depend on the position is computed once, so copy it to every row. */
static void broadcast_shared_output(const Port *port, double *rows, int64_t count) {
    int64_t width = shape_count(&port->shape);
    for (int64_t row = 1; !port->each && row < count; row++)
        vector_copy(width, rows + row * width, rows);
}

static bool evaluate_batch(void *context, const Batch *batch, Error *error) {
    Target *target = context;
    target->inputs[0] = batch->position;
    for (int i = 1; i < program_inputs(target->program); i++) {
        size_t bytes = port_bytes(program_input(target->program, i));
        if (!tensor_fetch(target->tensors[i], error))
            return false;
        const char *data = target->tensors[i]->data;
        for (int64_t row = 0; target->rows[i] && row < batch->count; row++)
            memcpy(target->rows[i] + (size_t)row * bytes, data + (size_t)batch->walker[row] * bytes, bytes);
        target->inputs[i] = target->rows[i] ? target->rows[i] : data;
    }
    void *outputs[] = {batch->value, batch->gradient};
    if (!parallel_program_run(target->parallel_program, batch->count, target->inputs, outputs, batch->failure, error))
        return false;
    for (int i = 0; i < program_outputs(target->program); i++)
        broadcast_shared_output(program_output(target->program, i), outputs[i], batch->count);
    return true;
}

static int64_t check_ports(lua_State *L, const Program *program) {
    int outputs = program_outputs(program);
    const Port *position = program_inputs(program) > 0 ? program_input(program, 0) : NULL;
    bool ok = position && position->each && position->dtype == FLOAT64 && position->shape.rank == 1 &&
              (outputs == 1 || outputs == 2);
    for (int i = 0; ok && i < outputs; i++) {
        const Port *port = program_output(program, i);
        ok = port->dtype == FLOAT64 && shape_count(&port->shape) == (i == 0 ? 1 : position->shape.dim[0]);
    }
    if (!ok)
        bind_raise(L, "sample: the program must take a float64 vector, and return a float64 number and its gradient");
    return position->shape.dim[0];
}

/* Reads the inputs from the list on top of the stack, and anchors them in the table below it. */
static void bind_inputs(lua_State *L, Target *target, int64_t walkers) {
    for (int i = 1; i < program_inputs(target->program); i++) {
        const Port *port = program_input(target->program, i);
        lua_geti(L, -1, i);
        Tensor *tensor = target->tensors[i] = bind_check_tensor(L, lua_gettop(L), "sample");
        int64_t rows = port->each ? walkers : 1;
        if (tensor->dtype != port->dtype || tensor_count(tensor) != rows * shape_count(&port->shape))
            bind_raise(L, "sample: input %d does not match the program's dtype and shape", i);
        if (port->each)
            target->rows[i] = arena_array(&target->arena, walkers, port_bytes(port));
        lua_rawseti(L, -3, i);
    }
    lua_pop(L, 1);
}

static int release_target(lua_State *L) {
    Target *target = lua_touserdata(L, 1);
    target->ready = false;
    arena_free(&target->arena);
    return 0;
}

static void set_metatable(lua_State *L, const char *type, const luaL_Reg *methods) {
    bind_define_type(L, type, (luaL_Reg[]){{"__gc", release_target}, {NULL, NULL}});
    luaL_getmetatable(L, type);
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
}

static void check_memory(lua_State *L, const Target *target) {
    Error error;
    if (!arena_check(&target->arena, &error))
        bind_raise(L, "sample: %s", error.text);
}

Target *target_push(lua_State *L, int index, int64_t walkers, size_t size, const char *type, const luaL_Reg *methods) {
    luaL_checktype(L, index, LUA_TTABLE);
    if (walkers > MAX_WALKERS)
        bind_raise(L, "sample: the limit is %d particles, chains or starts", MAX_WALKERS);
    Target *target = memset(lua_newuserdatauv(L, size, 1), 0, size);
    set_metatable(L, type, methods);
    lua_newtable(L);
    lua_getfield(L, index, "program");
    target->parallel_program = bind_check_program(L, lua_gettop(L));
    target->program = target->parallel_program->full;
    lua_setfield(L, -2, "program");
    target->density = (Density){check_ports(L, target->program), .temperature = 1, .evaluate = evaluate_batch, target};
    target->density.has_gradient = program_outputs(target->program) == 2;
    lua_getfield(L, index, "normal_prior");
    target->density.normal_prior = lua_toboolean(L, -1);
    lua_pop(L, 1);
    int inputs = program_inputs(target->program);
    target->tensors = arena_array(&target->arena, inputs, sizeof(Tensor *));
    target->rows = arena_array(&target->arena, inputs, sizeof(char *));
    target->inputs = arena_array(&target->arena, inputs, sizeof(void *));
    check_memory(L, target);
    lua_getfield(L, index, "inputs");
    bind_inputs(L, target, walkers);
    lua_setiuservalue(L, -2, 1);
    check_memory(L, target);
    return target;
}

Target *target_check(lua_State *L, const char *type) {
    Target *target = luaL_checkudata(L, 1, type);
    if (!target->ready)
        bind_raise(L, "sample: this sampler stopped with an error; make a new one");
    return target;
}

void target_finish(lua_State *L, Target *target, bool ok, const Error *error) {
    if (!ok)
        bind_raise(L, "sample: %s", error->text);
    target->ready = true;
}

Tensor *target_check_positions(lua_State *L, int index) {
    Tensor *positions = bind_check_float64(L, index, "sample");
    if (positions->shape.rank != 2)
        bind_raise(L, "sample: expected a position in each row, but got %s", shape_text(&positions->shape).text);
    return positions;
}

void target_check_dimension(lua_State *L, const Target *target, const Tensor *positions) {
    if (positions->shape.dim[1] != target->density.dimension)
        bind_raise(L, "sample: a position has %lld elements, but the density takes %lld",
                   (long long)positions->shape.dim[1], (long long)target->density.dimension);
}

int target_push_points(lua_State *L, const Target *target, Matrix points) {
    int64_t dimension = target->density.dimension;
    double *positions = bind_new_tensor(L, &SHAPE(points.rows, dimension), FLOAT64)->data;
    double *values = bind_new_tensor(L, &SHAPE(points.rows), FLOAT64)->data;
    for (int64_t i = 0; i < points.rows; i++) {
        values[i] = *matrix_row(points, i);
        vector_copy(dimension, positions + i * dimension, point_position(matrix_row(points, i)));
    }
    return 2;
}

void set_status_field(lua_State *L, const char *name, double value) {
    lua_Integer integer = 0;
    if (lua_numbertointeger(value, &integer) && (double)integer == value)
        lua_pushinteger(L, integer);
    else
        lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

void target_push_status(lua_State *L, const Target *target) {
    lua_newtable(L);
    set_status_field(L, "evaluations", (double)target->density.evaluations);
    set_status_field(L, "failures", (double)target->density.failures);
    lua_pushstring(L, density_get_failure_reason(&target->density));
    lua_setfield(L, -2, "reason");
}

double check_setting(lua_State *L, int index, const char *name, double min, double max) {
    luaL_checktype(L, index, LUA_TTABLE);
    bool is_number = lua_getfield(L, index, name) == LUA_TNUMBER;
    double value = lua_tonumber(L, -1);
    if (!is_number || !(value >= min && value <= max))
        bind_raise(L, "sample: %s must be from %.10g to %.10g, but is %s", name, min, max, luaL_tolstring(L, -1, NULL));
    lua_pop(L, 1);
    return value;
}
