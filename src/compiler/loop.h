/* Loops that are not unrolled (scan): state = next(state, row i of each sequence, i), for i from 1 to `steps` or in
 * reverse.
 *
 * The step is traced once into the enclosing graph, on placeholders, and the body is the set of nodes that depend on
 * them. All other values that it reads are captured, so loop-invariant work, such as a factorization, runs once. The
 * gradient is another loop, which runs in the opposite direction over the stored states. The body is compiled as a
 * separate program. */
#pragma once

#include "compiler/program.h"

enum { MAX_STEPS = 10000000 };

typedef struct {
    int64_t steps;
    bool backward;
    Node *index; /* a float64 placeholder for i */
    int states, sequences, operands, results;

    /* The initial states, the sequences and the captures, and the node that represents each in the body. */
    Node **operand, **placeholder;

    /* The next states and per-step outputs, and the corresponding results: the final states, and one row per step. */
    Node **value, **result;

    /* The number of values, just before the stored states, that the gradient may read instead of recomputing. */
    int residuals;
} Loop;

/* A loop's node has no value of its own, and its payload is the Loop. */
extern const Op loop_op, placeholder_op;

Node *loop_placeholder(Graph *graph, const Shape *shape, DType dtype);

/* Completes a loop that has no captures or results yet. The returned loop has both, and its last results are the states
 * before each step. On failure it returns NULL, with the error in the graph. */
const Loop *loop_emit(Graph *graph, const Loop *open_loop);

/* Returns the nodes that a traced node reads: its inputs, or a loop's operands. */
Node *const *node_operands(const Node *node, int *count);

/* Computes the gradient of each operand marked in `needs_gradient` from the results' gradients g. NULL means zero. */
bool loop_derive(Graph *graph, const Loop *loop, Node *const g[], const bool needs_gradient[], Node *gradients[]);

/* Adds the step that runs a loop of `source`, and sets copies[] for each live result. The CPU backend implements it,
 * since loops run on the CPU under every backend. */
void loop_compile(Graph *graph, const Graph *source, const Loop *loop, const bool live[], Node *copies[]);
