/* What the operations that solve linear systems have in common. */
#pragma once

#include "linalg/multigrid.h"
#include "ops/emit.h"

/* Fills the result with NaN and records the reason, unless the example has failed already. Returns true. */
bool fail_example(const Call *call, const char *reason);

/* Returns a kernel's result for a status of the multigrid solver, and fails the example where that is due. */
bool report_multigrid_status(const Call *call, MultigridStatus status);

/* Checks that a node is modes x components x nodes. */
bool check_modes(const Node *node, Error *error);

static inline Modes get_modes(const Node *node, const void *values) {
    return (Modes){(int)node->shape.dim[0], (int)node->shape.dim[1], (int32_t)node->shape.dim[2], values};
}

/* The first three inputs of a sparse operation. */
enum { ROWS, COLUMNS, VALUES };

/* Checks that the inputs up to `last` are vectors of one length. */
bool sparse_check_entries(const Node *node, int last, Error *error);

/* Returns whether all elements of an input lie in [1, limit]. If not, it marks the example as failed. */
bool sparse_check_indices(const Call *call, int input, int64_t limit);

static inline Entries sparse_get_entries(const Call *call) {
    return (Entries){node_count(call->node->in[ROWS]), call->in[ROWS], call->in[COLUMNS], call->in[VALUES]};
}
