#pragma once

#include "graph/graph.h"

/* Adds the gradient of the scalar y with respect to each of `count` nodes, by reverse-mode differentiation. The new
 * nodes are ordinary operations, so they can be differentiated again. On failure the error is in the graph. */
bool graph_gradient(Graph *graph, Node *y, int count, Node *const x[], Node *gradients[]);

/* A vector-Jacobian product: the gradient of the sum of g[i] . y[i] with respect to each x, with g held constant. NULL
 * entries of g and x are skipped. */
typedef struct {
    int seeds, targets;
    Node *const *y, *const *g, *const *x;
    const bool *inside; /* by node id, the nodes to propagate through; NULL for all */
} Pullback;

/* As graph_gradient, but a gradient of zero is NULL. */
bool graph_pull_back(Graph *graph, const Pullback *task, Node *gradients[]);
Node *gradient_or_zeros(Graph *graph, Node *gradient, const Node *x);
