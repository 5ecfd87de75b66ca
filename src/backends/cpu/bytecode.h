/* A loop body as scalar bytecode for a register machine. For a body with few elements, such as an ODE step, this is
 * about twenty times faster than kernels, whose call overhead would dominate. */
#pragma once

#include "compiler/schedule.h"
#include "kernels/loops.h"

typedef struct {
    Pointwise op;
    int operand[MAX_OPERANDS], result; /* registers */
} ScalarInstruction;

typedef struct {
    int register_count, invariant_count,
        instruction_count; /* the first invariant_count instructions are loop-invariant */
    int kernel_call_count; /* the vector loop calls that the other instructions replace */
    double *initial;       /* the initial value of each register */
    ScalarInstruction *code;
    int **input, **output; /* the register of each element */
} Bytecode;

/* Returns NULL unless the body is small, float64, and made of elementwise operations, views and sums. The bytecode
 * belongs to the schedule's graph. */
const Bytecode *bytecode_compile(const Schedule *schedule);

/* Returns whether the bytecode, which runs one example at a time, is faster than the kernels for `count` examples. */
bool bytecode_is_faster(const Bytecode *bytecode, int64_t count);

void bytecode_run(const Bytecode *bytecode, int first, int end, double *registers);
