/* bgi.core.program: compiles the open trace, and runs the program on tensors. */
#include "bind/value.h"

#include <inttypes.h>
#include <string.h>

#define PROGRAM_TYPE "bgi.Program"

enum { TYPICAL_PROGRAM_BYTES = 256 << 10 };

ParallelProgram *bind_check_program(lua_State *L, int index) {
    ParallelProgram **program = luaL_checkudata(L, index, PROGRAM_TYPE);
    if (!*program)
        bind_raise(L, "the program has been freed");
    return *program;
}

static int free_program(lua_State *L) {
    ParallelProgram **program = luaL_checkudata(L, 1, PROGRAM_TYPE);
    parallel_program_free(*program);
    *program = NULL;
    return 0;
}

/* compile(outputs, bfloat16, cuda, batch) */
static int compile_trace(lua_State *L) {
    ProgramSpec spec = {.bfloat16 = lua_toboolean(L, 2), .cuda = lua_toboolean(L, 3), .batch = lua_toboolean(L, 4)};
    spec.output = bind_check_nodes(L, 1, &spec.outputs, "compile");
    ParallelProgram **program = lua_newuserdatauv(L, sizeof(ParallelProgram *), 1);
    *program = NULL;
    luaL_setmetatable(L, PROGRAM_TYPE);
    if (current_trace->anchors_reference) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, current_trace->anchors_reference);
        lua_setiuservalue(L, -2, 1);
    }
    spec.assignments = current_trace->assignments;
    spec.assignment = current_trace->assignment;
    Error error;
    *program = parallel_program_compile(current_trace->graph, &spec, &error);
    if (!*program)
        bind_raise(L, "%s", error.text);
    bind_report_bytes(L, TYPICAL_PROGRAM_BYTES);
    return 1;
}

static Shape get_port_shape(lua_State *L, const Port *port, int64_t count) {
    if (port->each && port->shape.rank == MAX_RANK)
        bind_raise(L, "a batch has at most %d axes, its own included", MAX_RANK);
    return port->each ? shape_prepend(count, &port->shape) : port->shape;
}

static const void *get_input_data(lua_State *L, int index, const Port *port, int64_t count, double *scalar) {
    if (lua_type(L, index) == LUA_TNUMBER && !port->each && port->shape.rank == 0) {
        element_set(scalar, port->dtype, 0, lua_tonumber(L, index));
        return scalar;
    }
    const Tensor *tensor = bind_check_tensor(L, index, "compiled function");
    Shape expected = get_port_shape(L, port, count);
    if (tensor->dtype != port->dtype || !shape_equal(&tensor->shape, &expected))
        bind_raise(L, "compiled function: expected %s of %s but got %s of %s", shape_text(&expected).text,
                   dtype_name(port->dtype), shape_text(&tensor->shape).text, dtype_name(tensor->dtype));
    return tensor->data;
}

/* Runs a program on the values from index `first` on, and pushes its outputs. `failures` is as in program_run. */
static int run_on_stack(lua_State *L, ParallelProgram *parallel_program, int64_t count, int first,
                        const char **failures) {
    const Program *program = parallel_program->full;
    int inputs = program_inputs(program), outputs = program_outputs(program);
    luaL_checkstack(L, outputs + LUA_MINSTACK, "too many results");
    double *scalars =
        lua_newuserdatauv(L, (size_t)inputs * sizeof(double) + (size_t)(inputs + outputs) * sizeof(void *), 0);
    void **arrays = (void **)(scalars + inputs);
    for (int i = 0; i < outputs; i++) {
        Shape shape = get_port_shape(L, program_output(program, i), count);
        arrays[inputs + i] = bind_new_tensor(L, &shape, program_output(program, i)->dtype)->data;
    }
    for (int i = 0; i < inputs; i++)
        arrays[i] = (void *)get_input_data(L, first + i, program_input(program, i), count, &scalars[i]);
    Error error;
    if (!parallel_program_run(parallel_program, count, (const void *const *)arrays, arrays + inputs, failures, &error))
        bind_raise(L, "%s", error.text);
    return outputs;
}

/* run(program, count, inputs, tolerates_failures) returns the list of outputs. With the last argument, a failed example
 * is no error, and a second result has the reason for each by its index. */
static int run_batch(lua_State *L) {
    ParallelProgram *parallel_program = bind_check_program(L, 1);
    int64_t count = bind_check_integer(L, 2, "run", "the count");
    luaL_argcheck(L, count >= 1 && count <= MAX_ELEMENTS, 2, "out of range");
    luaL_checktype(L, 3, LUA_TTABLE);
    lua_settop(L, 4);
    const char **failures = NULL;
    if (lua_toboolean(L, 4))
        failures =
            memset(lua_newuserdatauv(L, (size_t)count * sizeof *failures, 0), 0, (size_t)count * sizeof *failures);
    lua_settop(L, 5);
    lua_createtable(L, program_outputs(parallel_program->full), 0);
    luaL_checkstack(L, program_inputs(parallel_program->full), "too many arguments");
    for (int i = 0; i < program_inputs(parallel_program->full); i++)
        lua_rawgeti(L, 3, i + 1);
    for (int i = run_on_stack(L, parallel_program, count, 7, failures); i > 0; i--)
        lua_rawseti(L, 6, i);
    lua_settop(L, 6);
    if (!failures)
        return 1;
    lua_newtable(L);
    for (int64_t i = 0; i < count; i++) {
        lua_pushstring(L, failures[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 2;
}

static bool matches_port(lua_State *L, int index, const Port *port) {
    if (lua_type(L, index) == LUA_TNUMBER)
        return !port->each && port->shape.rank == 0 && port->dtype == FLOAT64;
    const Value *value = value_get(L, index);
    return !port->each && value && value->tensor && value->tensor->dtype == port->dtype &&
           shape_equal(&value->tensor->shape, &port->shape);
}

/* accepts_inputs(program, ...) returns whether no trace is open and the values match the inputs of one example. */
static int accepts_inputs(lua_State *L) {
    const Program *program = bind_check_program(L, 1)->full;
    bool matches = !current_trace && lua_gettop(L) - 1 == program_inputs(program);
    for (int i = 0; matches && i < program_inputs(program); i++)
        matches = matches_port(L, i + 2, program_input(program, i));
    lua_pushboolean(L, matches);
    return 1;
}

/* apply(program, ...) returns the outputs for such inputs. */
static int run_example(lua_State *L) {
    ParallelProgram *parallel_program = bind_check_program(L, 1);
    luaL_argcheck(L, lua_gettop(L) - 1 == program_inputs(parallel_program->full), 2, "expected the program's inputs");
    return run_on_stack(L, parallel_program, 1, 2, NULL);
}

static int count_multiplications(lua_State *L) {
    lua_pushnumber(L, program_count_multiplications());
    return 1;
}

int bind_open_program(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__gc", free_program}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"compile", compile_trace},
                                         {"run", run_batch},
                                         {"accepts_inputs", accepts_inputs},
                                         {"apply", run_example},
                                         {"count_multiplications", count_multiplications},
                                         {NULL, NULL}};
    bind_define_type(L, PROGRAM_TYPE, metamethods);
    luaL_newlib(L, functions);
    return 1;
}
