/* A fused elementwise expression. Values are indexed with the leaves first, each an input read through a view, and then
 * the instructions. The last value is the result. Every view has the result's element count and order, so reshapes,
 * broadcasts and slices inside an expression need no separate pass. */
#pragma once

#include "kernels/view.h"

enum { MAX_LEAVES = 12, MAX_INSTRUCTIONS = 32 };

typedef struct {
    Pointwise op;
    int operand[MAX_OPERANDS]; /* unused operands are zero */
} Instruction;

typedef struct {
    int leaves, instructions;
    View leaf[MAX_LEAVES];
    Instruction code[MAX_INSTRUCTIONS];
} Fusion;
