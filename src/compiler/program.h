/* Programs: graphs compiled to run over a batch, with no interpreter and no allocation in the loop. */
#pragma once

#include "graph/graph.h"

typedef struct Program Program;

/* Stores `value` in `variable` after all reads of a run. */
typedef struct {
    Node *variable, *value;
} Assignment;

/* A node that the program takes as an input instead of computing it. */
typedef struct {
    const Node *node;
    bool each, summed;
} CutPoint;

typedef struct {
    int outputs, assignments, cuts;
    const CutPoint *cut; /* if cuts > 0, these are the only inputs */
    Node *const *output;
    const Assignment *assignment;
    bool batch;    /* every output but the sums has a value for each example */
    bool bfloat16; /* float32 products may round their factors to bfloat16 */
    bool cuda;
} ProgramSpec;

/* An input or output: the shape of one example, and whether its array holds `count` of them. */
typedef struct {
    Shape shape;
    DType dtype;
    bool each;
} Port;

static inline size_t port_bytes(const Port *port) {
    return (size_t)shape_count(&port->shape) * dtype_size(port->dtype);
}

/* The program holds no reference to the graph, which can then be freed or extended. */
Program *program_compile(const Graph *graph, const ProgramSpec *spec, Error *error);
void program_free(Program *program);

int program_inputs(const Program *program);
int program_outputs(const Program *program);
const Port *program_input(const Program *program, int index);
const Port *program_output(const Program *program, int index);

/* Returns the backend's plan. */
const void *program_plan(const Program *program);

/* The number of examples that the CPU backend computes together in a batch of `count`. An example's result depends only
 * on its chunk, so with a fixed chunk size a run of whole chunks is bitwise equal to the same part of the full batch.
 * Setting the size to 0 restores the default. */
int64_t program_get_chunk_size(const Program *program, int64_t count);
void program_set_chunk_size(Program *program, int64_t chunk);

/* The total number of multiplications of all runs so far in convolutions and matrix products, excluding loops. */
double program_count_multiplications(void);

/* Reports the first failed example, if any, as an error. */
bool program_check_failures(const char *const failures[], int64_t count, Error *error);

/* Runs `count` examples on all threads; call it from the main thread. Inputs and outputs are dense arrays as their
 * ports describe. With `failures` NULL, a failed example is an error. Otherwise failures[i] becomes NULL or the reason
 * why example i has no result. */
bool program_run(Program *program, int64_t count, const void *const inputs[], void *const outputs[],
                 const char **failures, Error *error);
