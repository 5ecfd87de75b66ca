/* Black boxes: nodes that are evaluated on the main thread by a function that a higher layer supplies. */
#pragma once

#include "graph/graph.h"

/* A callback must outlive the graphs and programs that use it. */
typedef struct Callback {
    Shape shape; /* of the result */

    /* A batched float64 kernel. Input 0 is the model's input; for an adjoint, input 1 is the gradient of the model's
     * result. It aborts the whole run through kernel_abort. */
    bool (*run)(const struct Callback *callback, const Call *call);

    const struct Callback *adjoint; /* if NULL, differentiation fails with no_gradient_message */
    const char *no_gradient_message;
} Callback;

Node *emit_callback(Graph *graph, const Callback *callback, Node *x, Node *g);
