/* Shared by the bindings of samplers and optimizers: adapts a compiled Lua function to the Density interface.
 *
 * In Lua a target is { program =, inputs = { tensors }, normal_prior = }. The program's first input is the position,
 * and `inputs` are the others. Its outputs are l (see infer/density.h) and, for methods that need it, the gradient. */
#pragma once

#include "bind/bind.h"
#include "infer/density.h"

enum { MAX_WALKERS = 1 << 24 };

/* The header of a userdata, which owns the arena and keeps the program and its inputs alive. */
typedef struct {
    Arena arena;
    Density density;
    ParallelProgram *parallel_program;
    const Program *program; /* the unpartitioned program, for its ports */
    Tensor **tensors;       /* by input; the first is unused */
    char **rows;            /* for an input with a row per walker: a buffer for the rows of one batch */
    const void **inputs;
    bool ready; /* false during a step, and permanently after a failed step */
} Target;

/* Pushes a userdata of `size` zeroed bytes that starts with a Target for the table at `index`. */
Target *target_push(lua_State *L, int index, int64_t walkers, size_t size, const char *type, const luaL_Reg *methods);

/* Returns the userdata at index 1, which must be ready. */
Target *target_check(lua_State *L, const char *type);

/* Marks the target ready, or raises the error. */
void target_finish(lua_State *L, Target *target, bool ok, const Error *error);

/* Check for a float64 matrix with one position per row, and that its width is the target's dimension. */
Tensor *target_check_positions(lua_State *L, int index);
void target_check_dimension(lua_State *L, const Target *target, const Tensor *positions);

/* Pushes the positions and the values l of some points. */
int target_push_points(lua_State *L, const Target *target, Matrix points);

/* Pushes a table with the evaluation and failure counts, to which a sampler adds its own fields. */
void target_push_status(lua_State *L, const Target *target);
void set_status_field(lua_State *L, const char *name, double value);

/* Returns the field `name` of the table at `index`, which must be a number from `min` to `max`. */
double check_setting(lua_State *L, int index, const char *name, double min, double max);
