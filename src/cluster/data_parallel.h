/* Data parallelism: a program whose batch is partitioned among the MPI ranks. Every rank receives all results.
 *
 * Without batch sums, a rank runs whole chunks, so the results are bitwise independent of the rank count. With sums
 * there are two programs: `local` computes each rank's sums over its examples, and `update`, such as an optimizer step,
 * runs on every rank on the reduced sums. A GPU program is not partitioned, nor is one with a black box, which
 * distributes its own calls. */
#pragma once

#include "compiler/program.h"

typedef struct {
    Program *full;
    Graph *storage;  /* owns the arrays below; NULL if the program is not partitioned */
    int64_t *bounds; /* rank r runs examples bounds[r] to bounds[r + 1] - 1 */
    Error *errors;   /* by rank: its error, or the reason for its first failed example */
    const void **inputs;
    void **outputs, **totals; /* the per-example outputs, and those that depend on sums */

    /* Set for a program with sums or assignments. The sums are the last outputs of `local` and the last inputs of
     * `update`. */
    Program *local, *update;
    char *sums, *work;
    size_t double_bytes, bytes;
} ParallelProgram;

/* Equivalent to program_compile, program_free and program_run, to which they reduce on one rank. */
ParallelProgram *parallel_program_compile(const Graph *graph, const ProgramSpec *spec, Error *error);
void parallel_program_free(ParallelProgram *parallel);
bool parallel_program_run(ParallelProgram *parallel, int64_t count, const void *const inputs[], void *const outputs[],
                          const char **failures, Error *error);
