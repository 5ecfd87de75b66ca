/* The CPU's peak: independent multiply-adds in registers, on as many threads as the argument says.
 * It prints "PRECISION GFLOP/s" for float32, and for bfloat16 where the kernels would use it. */
#include "kernels/conv_vector.h"

#include <omp.h>
#include <stdio.h>

enum { SUMS = 12, STEPS = 1 << 20, TRIES = 40 };

INLINE void multiply(bool paired) {
    Vector sums[SUMS] = {0}, factor = {0};
    for (int step = 0; step < STEPS; step++) {
        UNROLL for (int i = 0; i < SUMS; i++) {
#ifdef __x86_64__
            __asm__ volatile("" : "+v"(factor), "+v"(sums[i]));
#else
            __asm__ volatile("" : "+w"(factor), "+w"(sums[i]));
#endif
            sums[i] = multiply_add(sums[i], factor, factor, paired);
        }
    }
}

static double peak(int threads, bool paired) {
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        paired ? multiply(true) : multiply(false);
        double rate = 2e-9 * threads * STEPS * SUMS * (LANES << paired) / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int count, char **arguments) {
    int threads = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 1;
    printf("f32 %.1f\n", peak(threads, false));
#ifdef __AVX512BF16__
    printf("bf16 %.1f\n", peak(threads, true));
#endif
    return 0;
}
