#include "linalg/dense.h"

#include <cblas.h>
#include <lapack.h>
#include <math.h>

#define MIN_RELATIVE_EIGENVALUE 1e-15

Matrix matrix_new(Arena *arena, int64_t rows, int64_t columns) {
    return (Matrix){rows, columns, arena_matrix(arena, rows, columns), false};
}

static int get_leading_dimension(Matrix matrix) {
    return (int)(matrix.transposed ? matrix.rows : matrix.columns);
}

Matrix matrix_product(Arena *arena, Matrix a, Matrix b) {
    Matrix product = matrix_new(arena, a.rows, b.columns);
    if (product.at)
        cblas_dgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans, b.transposed ? CblasTrans : CblasNoTrans,
                    (int)a.rows, (int)b.columns, (int)a.columns, 1, a.at, get_leading_dimension(a), b.at,
                    get_leading_dimension(b), 0, product.at, get_leading_dimension(product));
    return product;
}

static bool all_finite(Matrix matrix) {
    for (int64_t i = 0; i < matrix.rows * matrix.columns; i++)
        if (!isfinite(matrix.at[i]))
            return false;
    return true;
}

void matrix_eigen(Arena *arena, Matrix matrix, double *values) {
    int64_t work_count = 1 + 6 * matrix.rows + 2 * matrix.rows * matrix.rows;
    double *work = arena_matrix(arena, work_count, 1);
    int size = (int)matrix.rows, work_size = (int)work_count, index_size = (int)(3 + 5 * matrix.rows), status = 1;
    int *indices = arena_array(arena, index_size, sizeof *indices);
    if (!work || !indices)
        return;
    if (all_finite(matrix))
        LAPACK_dsyevd("V", "L", &size, matrix.at, &size, values, work, &work_size, indices, &index_size, &status);
    for (int i = 0; status != 0 && i < size; i++)
        values[i] = NAN;
}

Matrix matrix_power(Arena *arena, Matrix matrix, double power) {
    int64_t size = matrix.rows;
    Matrix vectors = matrix_new(arena, size, size);
    double *values = arena_matrix(arena, size, 1);
    if (!vectors.at || !values)
        return vectors;
    vector_copy(size * size, vectors.at, matrix.at);
    matrix_eigen(arena, vectors, values);
    double min_eigenvalue = MIN_RELATIVE_EIGENVALUE * values[size - 1]; /* rounding can make it negative */
    for (int64_t i = 0; i < size; i++)
        vector_scale(size, matrix_row(vectors, i), pow(fmax(values[i], min_eigenvalue), power / 2));
    return matrix_product(arena, matrix_transpose(vectors), vectors);
}
