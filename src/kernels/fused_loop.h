/* A fused loop runs a chain of elementwise operations, strided reads and sums tile by tile, so that the intermediate
 * values stay in the L1 cache.
 *
 * All values are divided into the same number of units, with `width` elements per unit. In layer normalization the unit
 * is a pixel: the image's width is its channel count, and the mean's width is 1. A tile is a range of units, and may
 * span several examples. */
#pragma once

#include "kernels/view.h"

enum { MAX_TILE_BYTES = 4096 }; /* of the widest value */

typedef enum {
    LOOP_OP_LOAD,       /* reads the array in place, from the view's offset */
    LOOP_OP_GATHER,     /* reads the array through the view */
    LOOP_OP_APPLY,      /* applies `op` to the operands */
    LOOP_OP_APPLY_ROWS, /* the same, with one element of the second operand per row of the view */
    LOOP_OP_BROADCAST,  /* reads the first operand through the view, whose first axis covers one unit */
    LOOP_OP_REDUCE,     /* the adjoint of LOOP_OP_BROADCAST */
    LOOP_OP_ACCUMULATE, /* adds the first operand to the array through the view; the loop cannot read it */
} LoopOpKind;

/* Operation i produces value i. The first axis of a view into an array continues across the examples. */
typedef struct {
    LoopOpKind kind;
    Pointwise op;
    int operand[MAX_OPERANDS]; /* unused operands are zero */
    int array;                 /* index of the array that is read or written, or -1 for a temporary */
    size_t block;              /* byte offset of the tile in scratch memory, unless it is in an array */
    int64_t width;
    View view;
} LoopOp;

typedef struct {
    DType dtype;
    int op_count;
    const LoopOp *ops;
    int64_t units;                 /* per example */
    int64_t reduction_units;       /* units that add to the same sums, and so belong to one task; divides `units` */
    int64_t max_width, tile_units; /* elements per unit of the widest value; units per tile */
    size_t scratch_bytes;
} FusedLoop;

/* Returns the operation that reads a view of an array whose examples are `stride` elements apart. */
LoopOp fused_loop_make_read(const View *view, int64_t stride, bool batched, int array, int64_t width);

/* Sets tile_units so that a tile of the widest value takes at most `bytes`. */
void fused_loop_choose_tile(FusedLoop *fused_loop, int64_t bytes);

/* Returns whether consecutive tiles of a gathered value are equal, as for a scalar or a bias. Its scratch block must
 * then stay live for the whole loop. */
bool fused_loop_is_invariant(const FusedLoop *fused_loop, const LoopOp *loop_op);

/* An output array may alias an input array, provided that no later operation reads that input. */
bool fused_loop_run(const FusedLoop *fused_loop, int64_t count, void *const arrays[]);

/* Runs one operation on views of its operands. Example i of operand j starts stride[j] bytes after example i - 1. */
bool pointwise_run(Pointwise op, DType dtype, int operands, const View views[], int64_t count, const void *const in[],
                   const size_t stride[], void *out);
