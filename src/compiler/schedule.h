/* The output of the compiler's passes and the input of a backend: a private graph, and its live nodes in execution
 * order. Reshapes are not steps, so storage and use counts are recorded under node_skip_reshapes(node). */
#pragma once

#include "compiler/program.h"

typedef enum {
    STAGE_CONSTANT, /* runs once, since it reads no input or variable */
    STAGE_BEFORE,   /* shared by the examples */
    STAGE_EXAMPLES, /* per example, including incrementally accumulated sums */
    STAGE_AFTER,    /* whole-batch sums, and values that depend on sums */
    STAGE_COUNT
} Stage;

enum { MAX_CHAIN_STEPS = 24 };

/* Adjacent steps that the CPU backend runs as one fused loop. */
typedef struct {
    int steps;
    int64_t units, max_elements;   /* per example: the unit count, and the size of the largest value */
    int64_t reduction_groups;      /* equal parts that add to disjoint elements of the pending sums, or zero */
    bool pending[MAX_CHAIN_STEPS]; /* a sum over several units, which the chain itself cannot read */
} Chain;

typedef struct {
    Graph *graph; /* owns the arrays below */
    int inputs, outputs, assignments;
    Node **input, **output;
    Assignment *assignment;

    Node **step;
    int first[STAGE_COUNT + 1]; /* stage s is the steps from first[s] up to first[s + 1] */
    int *last_use;              /* by node id: the last step that reads it, or past all steps for a result */
    Chain *chain;               /* CPU only: indexed by the chain's first step; other entries are empty */
    int64_t fixed_chunk;        /* see program_set_chunk_size */
} Schedule;

typedef struct {
    void *(*plan)(const Schedule *schedule, Error *error);
    /* As program_run, but `failures` is never NULL and starts all NULL. Nothing is assigned if an example fails. */
    bool (*run)(void *plan, int64_t count, const void *const inputs[], void *const outputs[], const char **failures,
                Error *error);
    void (*free)(void *plan);
    int64_t (*chunk)(const void *plan, int64_t count); /* see program_get_chunk_size; NULL for the whole batch */
} Backend;

extern const Backend cpu_backend;

/* Set at start-up in a CUDA build, and otherwise NULL. */
extern const Backend *cuda_backend;

/* The passes, in order. Each leaves its error in the schedule's graph. */
bool copy_live_nodes(Schedule *schedule, const Graph *source, const ProgramSpec *spec);
bool split_long_sums(Schedule *schedule); /* CPU only */
bool pack_products(Schedule *schedule);   /* CPU only */
bool fuse_pointwise(Schedule *schedule);
bool order_steps(Schedule *schedule);
bool chain_steps(Schedule *schedule); /* CPU only */

/* Weights in the layout of the CPU's kernels, and a product that reads them. */
extern const Op pack_op, packed_op;

/* Its payload is a Fusion whose leaves are the node's inputs. It has no kernel: each backend generates its own. */
extern const Op fused_op;

/* Whether each element of a fused node reads only the same element of the source, if any. */
bool fused_reads_in_order(const Node *node, const Node *source);

void find_last_uses(Schedule *schedule);

/* Returns, by node id, the number of live nodes and results that read each node, or NULL if allocation fails. */
int *count_uses(const Schedule *schedule);

/* Returns the variable whose storage the step can write directly, so that its assignment needs no copy, or NULL. */
Node *find_in_place_variable(const Schedule *schedule, int step);
