/* Declarations shared by view.c and reduce.c. */
#pragma once

#include "ops/emit.h"

enum { TASK_ELEMENTS = 1 << 15 };

/* Adds each input element at its index in node_destination, and the derivative rule of that. */
bool accumulate_kernel(const Call *call);
Node *accumulate_derive(Graph *graph, Node *node, Node *g, int input);

/* Returns an equivalent reshape if the node preserves the elements and their order, and otherwise NULL. */
Node *reshape_if_dense(Graph *graph, const Node *node);
