/* The multigrid cycle of multigrid.h. A sweep reads each stored block once, and applies both it and its transpose. */
#include "linalg/dense.h"
#include "linalg/multigrid.h"

/* A level is visited twice, as in a W-cycle, if its parent has at least this many times its entries. */
enum { MIN_REVISIT_RATIO = 3 };

/* sum += M x over one row of a matrix. */
INLINE void gather_row(int height, int width, const BlockMatrix *matrix, int64_t row, const double *x,
                       double *restrict sum) {
    for (int64_t i = matrix->start[row], end = matrix->start[row + 1]; i < end; i++)
        add_block_product(height, width, 1, 1, matrix->values + i * height * width,
                          x + (int64_t)matrix->column[i] * width, sum);
}

/* out += scale M' value over one row of a matrix. */
INLINE void scatter_row(int height, int width, const BlockMatrix *matrix, int64_t row, double scale,
                        const double *restrict value, double *out) {
    for (int64_t i = matrix->start[row], end = matrix->start[row + 1]; i < end; i++)
        add_block_product(1, height, width, scale, value, matrix->values + i * height * width,
                          out + (int64_t)matrix->column[i] * width);
}

INLINE void multiply_symmetric(int side, int unused_side, const BlockMatrix *lower, const double *restrict x,
                               double *restrict out) {
    (void)unused_side;
    for (int64_t row = 0; row < lower->row_count; row++) {
        double sum[MAX_BLOCK_SIDE];
        vector_copy(side, sum, x + row * side);
        for (int64_t i = lower->start[row], end = lower->start[row + 1]; i < end; i++) {
            const double *block = lower->values + i * side * side;
            add_block_product(side, side, 1, 1, block, x + (int64_t)lower->column[i] * side, sum);
            add_block_product(1, side, side, 1, x + row * side, block, out + (int64_t)lower->column[i] * side);
        }
        vector_copy(side, out + row * side, sum);
    }
}

static void multiply_level(const BlockMatrix *lower, const double *x, double *out) {
    WITH_BLOCK_SIDES(lower->height, lower->height == 3 ? 6 : lower->height, multiply_symmetric, lower, x, out);
}

static void scale_vector(const Level *level, bool transposed, double *x) {
    int64_t side = level->lower.height;
    for (int64_t node = 0; node < level->lower.row_count; node++, x += side) {
        const double *block = level->scale + node * side * side;
        for (int64_t step = 0; step < side; step++) {
            int64_t i = transposed ? step : side - 1 - step; /* in this order, no input is overwritten too early */
            double sum = 0;
            for (int64_t j = transposed ? i : 0; j < (transposed ? side : i + 1); j++)
                sum += block[transposed ? j * side + i : i * side + j] * x[j];
            x[i] = sum;
        }
    }
}

/* One Gauss-Seidel step: x = source - L x in one row, and then target -= L' x. */
INLINE void relax_row(int side, const BlockMatrix *lower, int64_t row, const double *source, double *x,
                      double *target) {
    double value[MAX_BLOCK_SIDE] = {0};
    gather_row(side, side, lower, row, x, value);
    for (int c = 0; c < side; c++)
        x[row * side + c] = value[c] = source[row * side + c] - value[c];
    scatter_row(side, side, lower, row, -1, value, target);
}

static void run_cycle(const Level *level, int coarser_count, const double *rhs, double *x, double *scratch);

static int64_t count_entries(const BlockMatrix *lower) {
    return ((int64_t)lower->block_count + lower->row_count) * lower->height * lower->height;
}

/* Replaces an unscaled residual, at the start of `scratch`, by its correction. */
static void solve_coarse(const Level *level, int coarser_count, double *scratch) {
    int64_t size = (int64_t)level->lower.row_count * level->lower.height;
    double *rhs = scratch, *x = rhs + size, *residual = x + size;
    scale_vector(level, false, rhs);
    run_cycle(level, coarser_count, rhs, x, residual + size);
    bool is_revisited = MIN_REVISIT_RATIO * count_entries(&level->lower) <= count_entries(&level[-1].lower);
    if (is_revisited) {
        multiply_level(&level->lower, x, residual);
        for (int64_t i = 0; i < size; i++)
            residual[i] = rhs[i] - residual[i];
        run_cycle(level, coarser_count, residual, rhs, residual + size);
    }
    for (int64_t i = 0; i < size; i++)
        rhs[i] = is_revisited ? rhs[i] + x[i] : x[i];
    scale_vector(level, true, rhs);
}

INLINE void run_block_cycle(int side, int coarse_side, const Level *level, int coarser_count, const double *rhs,
                            double *x, double *scratch) {
    const BlockMatrix lower = level->lower;
    int64_t size = (int64_t)lower.row_count * side;
    double *residual = memset(scratch, 0, (size_t)size * sizeof *scratch), *coarse = residual + size;
    for (int64_t row = 0; row < lower.row_count; row++)
        relax_row(side, &lower, row, rhs, x, residual);
    if (coarser_count > 0) {
        const BlockMatrix prolongator = level[1].prolongator;
        memset(coarse, 0, (size_t)prolongator.column_count * (size_t)coarse_side * sizeof *coarse);
        for (int64_t row = 0; row < lower.row_count; row++)
            scatter_row(side, coarse_side, &prolongator, row, 1, residual + row * side, coarse);
        solve_coarse(level + 1, coarser_count - 1, coarse);
        for (int64_t row = 0; row < lower.row_count; row++)
            gather_row(side, coarse_side, &prolongator, row, coarse, x + row * side);
    }
    vector_copy(size, residual, rhs);
    for (int64_t row = lower.row_count - 1; row >= 0; row--)
        relax_row(side, &lower, row, residual, x, residual);
}

static void run_cycle(const Level *level, int coarser_count, const double *rhs, double *x, double *scratch) {
    WITH_BLOCK_SIDES(level->lower.height, level[coarser_count > 0].lower.height, run_block_cycle, level, coarser_count,
                     rhs, x, scratch);
}

const CycleLoops ISA_NAME(cycle_loops) = {multiply_level, scale_vector, run_cycle};
