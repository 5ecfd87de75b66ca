/* Dense linear algebra on row-major float64 arrays, with BLAS and LAPACK. */
#pragma once

#include "core/arena.h"

#include <string.h>

static inline double vector_dot(int64_t count, const double *a, const double *b) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* to += factor from */
static inline void vector_add(int64_t count, double *to, double factor, const double *from) {
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

static inline void vector_scale(int64_t count, double *vector, double factor) {
    for (int64_t i = 0; i < count; i++)
        vector[i] *= factor;
}

static inline void vector_copy(int64_t count, double *to, const double *from) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

typedef struct {
    int64_t rows, columns;
    double *at;
    bool transposed; /* `at` holds the transpose */
} Matrix;

/* These allocate their results in the arena, and do nothing once it has failed. */
Matrix matrix_new(Arena *arena, int64_t rows, int64_t columns);
Matrix matrix_product(Arena *arena, Matrix a, Matrix b);

/* A power of a symmetric positive definite matrix. */
Matrix matrix_power(Arena *arena, Matrix matrix, double power);

/* Replaces a symmetric matrix by its eigenvectors, one per row, and stores the eigenvalues in ascending order. They are
 * NaN if LAPACK does not converge. */
void matrix_eigen(Arena *arena, Matrix matrix, double *values);

static inline Matrix matrix_transpose(Matrix matrix) {
    return (Matrix){matrix.columns, matrix.rows, matrix.at, !matrix.transposed};
}

static inline double *matrix_row(Matrix matrix, int64_t row) {
    return matrix.at + row * matrix.columns;
}
