/* Helpers for rules that add nodes. Like graph_apply, each returns NULL if an input is NULL. */
#pragma once

#include "kernels/view.h"
#include "ops/registry.h"

Node *emit_add(Graph *graph, Node *a, Node *b);
Node *emit_sub(Graph *graph, Node *a, Node *b);
Node *emit_mul(Graph *graph, Node *a, Node *b);
Node *emit_div(Graph *graph, Node *a, Node *b);
Node *emit_neg(Graph *graph, Node *a);
Node *emit_cast(Graph *graph, Node *a, DType dtype);
Node *emit_reshape(Graph *graph, Node *a, const Shape *shape);
Node *emit_view(Graph *graph, Node *a, const View *view);
Node *emit_broadcast(Graph *graph, Node *a, const Shape *shape);

/* The adjoint of a broadcast from `shape`. */
Node *emit_sum_to(Graph *graph, Node *a, const Shape *shape);

/* Convert between a view and the attributes of op_view. */
Attributes view_attributes(const View *view);
View node_view(const Node *node);

/* Maps each input element of op_scatter_view, op_sum or op_max to its index in the result. */
View node_destination(const Node *node);

/* Returns the node that owns the storage of a chain of reshapes. */
Node *node_skip_reshapes(const Node *node);

/* Returns whether an operation is jointly linear in the inputs of the bit mask `inputs`. */
bool op_is_linear_in(const Op *op, unsigned inputs);
