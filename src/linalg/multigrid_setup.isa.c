/* Builds the levels of multigrid.h. Their sizes depend on the values, so the intermediate matrices are allocated here.
 *
 * The tentative prolongator is the modes themselves, cut into aggregates, so the next level's modes are identity
 * blocks. Scaling that level makes each aggregate's modes orthonormal in energy, and deactivates dependent ones. */
#include "linalg/dense.h"
#include "linalg/multigrid.h"

/* Relative to its diagonal entry, a smaller pivot of a block marks a dependent unknown. */
#define MIN_BLOCK_PIVOT 1e-10

/* The prolongator is smoothed by one Jacobi step of this size, over the estimated spectral radius. */
#define JACOBI_STEP 1.33
enum { POWER_ITERATION_COUNT = 6 };

enum { MAX_AREA = MAX_BLOCK_SIDE * MAX_BLOCK_SIDE };

typedef struct {
    HierarchyHeader *header;
    int64_t capacity, inactive_count; /* the second is of the last scaled level */
    Level levels[MAX_LEVELS];
    const Modes *fine_modes;

    BlockMatrix matrix, prolongator, restriction, product;
    double *scale, *modes, *weights; /* by node: a block of S, the scaled modes, and the unscaled size */
    int32_t *aggregates, *targets;
} Setup;

/* Stores the Cholesky factor of a block, and its inverse. Returns the number of inactive unknowns. */
INLINE int factor_block(int side, double sign, const double *block, double *root, double *inverse) {
    int inactive_count = 0;
    for (int j = 0; j < side; j++) {
        for (int i = 0; i < side; i++) {
            root[i * side + j] = i < j ? 0 : sign * block[i * side + j];
            for (int k = 0; i >= j && k < j; k++)
                root[i * side + j] -= root[i * side + k] * root[j * side + k];
        }
        bool is_active = root[j * side + j] > MIN_BLOCK_PIVOT * fabs(block[j * side + j]);
        double scale = is_active ? 1 / sqrt(root[j * side + j]) : 0;
        inactive_count += !is_active;
        for (int i = 0; i < side; i++) {
            root[i * side + j] *= scale;
            inverse[j * side + i] = i == j;
            for (int k = 0; k < j; k++)
                inverse[j * side + i] -= root[j * side + k] * inverse[k * side + i];
            inverse[j * side + i] *= scale;
        }
    }
    return inactive_count;
}

INLINE void transpose_block(int side, const double *block, double *out) {
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++)
            out[j * side + i] = block[i * side + j];
}

/* Computes the scaling of the current level, and its modes in the scaled unknowns. */
INLINE void factor_diagonal(int side, int mode_count, Setup *setup, double sign) {
    static const double ZERO_BLOCK[MAX_AREA];
    const BlockMatrix *matrix = &setup->matrix;
    int64_t area = side * side, node_count = matrix->row_count;
    setup->inactive_count = 0;
    for (int32_t node = 0; node < node_count; node++) {
        const double *diagonal = ZERO_BLOCK;
        for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
            diagonal = matrix->column[i] == node ? matrix->values + i * area : diagonal;
        double root[MAX_AREA], *modes = setup->modes + (int64_t)node * side * mode_count, trace = 0;
        setup->inactive_count += factor_block(side, sign, diagonal, root, setup->scale + node * area);
        for (int i = 0; i < side; i++)
            for (int mode = 0; mode < mode_count; mode++) {
                double sum = setup->header->level_count > 0 ? root[mode * side + i] : 0;
                for (int k = 0; setup->header->level_count == 0 && k < side; k++)
                    sum += root[k * side + i] * setup->fine_modes->values[(mode * side + k) * node_count + node];
                modes[i * mode_count + mode] = sum;
            }
        for (int c = 0; c < setup->header->component_count; c++)
            trace += sign * diagonal[c * side + c];
        setup->weights[node] = trace > 0 ? sqrt(trace) : 0;
    }
}

/* Scales the matrix, and removes blocks of rounding error. Returns the number of blocks below the diagonal. */
INLINE int32_t scale_matrix(int side, const double *scale, double sign, BlockMatrix *matrix) {
    int64_t area = side * side;
    int32_t count = 0, lower_count = 0;
    for (int32_t node = 0, i = 0; node < matrix->row_count; matrix->start[++node] = count)
        for (int32_t end = matrix->start[node + 1]; i < end; i++) {
            int32_t column = matrix->column[i];
            double left[MAX_AREA], right[MAX_AREA], *block = matrix->values + count * area, norm = 0;
            memset(left, 0, (size_t)area * sizeof *left);
            add_block_product(side, side, side, sign, scale + node * area, matrix->values + i * area, left);
            transpose_block(side, scale + column * area, right);
            memset(block, 0, (size_t)area * sizeof *block);
            add_block_product(side, side, side, 1, left, right, block);
            for (int k = 0; k < area; k++)
                norm += fabs(block[k]);
            bool is_kept = !(norm < DBL_EPSILON / 8);
            matrix->column[count] = column;
            count += is_kept;
            lower_count += is_kept & (column < node);
        }
    matrix->block_count = count;
    return lower_count;
}

/* Appends the current level to the hierarchy, if it fits. */
INLINE bool store_level(int side, Setup *setup, int32_t lower_count) {
    HierarchyHeader *header = setup->header;
    const BlockMatrix *matrix = &setup->matrix, *prolongator = &setup->prolongator;
    int64_t index = header->level_count++, area = side * side;
    header->level[index].node_count = matrix->row_count;
    header->level[index].lower_count = lower_count;
    header->level[index].prolongator_count = prolongator->block_count;
    if (!multigrid_get_levels(header, setup->capacity, setup->levels)) {
        header->level_count--;
        return false;
    }
    const Level *level = &setup->levels[index];
    vector_copy(matrix->row_count * area, level->scale, setup->scale);
    level->lower.start[0] = 0;
    for (int32_t node = 0, count = 0; node < matrix->row_count; level->lower.start[++node] = count)
        for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
            if (matrix->column[i] < node) {
                vector_copy(area, level->lower.values + count * area, matrix->values + i * area);
                level->lower.column[count++] = matrix->column[i];
            }
    if (index > 0) {
        memcpy(level->prolongator.start, prolongator->start, (prolongator->row_count + 1U) * sizeof(int32_t));
        memcpy(level->prolongator.column, prolongator->column, (size_t)prolongator->block_count * sizeof(int32_t));
        vector_copy((int64_t)prolongator->block_count * prolongator->height * side, level->prolongator.values,
                    prolongator->values);
    }
    return true;
}

/* `x` holds two vectors. */
static double estimate_spectral_radius(const BlockMatrix *lower, double *x) {
    int64_t size = (int64_t)lower->row_count * lower->height;
    double *product = x + size, radius = 1;
    for (int64_t i = 0; i < size; i++)
        x[i] = make_trial_value(i);
    for (int iteration = 0; iteration < POWER_ITERATION_COUNT; iteration++) {
        ISA_NAME(cycle_loops).multiply(lower, x, product);
        radius = vector_dot(size, product, product) / vector_dot(size, x, product);
        /* The shift moves the middle of the spectrum toward zero, which speeds convergence. */
        for (int64_t i = 0; i < size; i++)
            x[i] = product[i] - 0.4 * radius * x[i];
    }
    return radius >= 1 ? radius : 1;
}

INLINE bool smooth_prolongator(int side, int mode_count, Setup *setup, int32_t aggregate_count, double step) {
    const BlockMatrix *matrix = &setup->matrix;
    BlockMatrix *out = &setup->prolongator;
    int64_t area = side * mode_count;
    if (!block_matrix_create(out, matrix->row_count, aggregate_count, side, mode_count))
        return false;
    for (int32_t node = 0; node < matrix->row_count; out->start[++node] = out->block_count) {
        if (setup->aggregates[node] < 0)
            continue;
        if (!block_matrix_reserve(out, matrix->start[node + 1] - matrix->start[node] + 1))
            return false;
        vector_copy(area, block_matrix_insert(out, node, setup->aggregates[node], area), setup->modes + node * area);
        for (int64_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
            if (setup->targets[i] >= 0)
                add_block_product(side, side, mode_count, -step, matrix->values + i * side * side,
                                  setup->modes + matrix->column[i] * area,
                                  block_matrix_insert(out, node, setup->targets[i], area));
    }
    return true;
}

INLINE bool multiply_matrices(int height, int depth, int width, const BlockMatrix *a, const BlockMatrix *b,
                              BlockMatrix *result) {
    if (!block_matrix_create(result, a->row_count, b->column_count, height, width))
        return false;
    for (int32_t row = 0; row < a->row_count; result->start[++row] = result->block_count) {
        if (!block_matrix_reserve(result, b->column_count))
            return false;
        BlockMatrix out = *result; /* a copy, whose count stays in a register */
        for (int64_t i = a->start[row]; i < a->start[row + 1]; i++)
            for (int64_t j = b->start[a->column[i]], end = b->start[a->column[i] + 1]; j < end; j++)
                add_block_product(height, depth, width, 1, a->values + i * height * depth,
                                  b->values + j * depth * width,
                                  block_matrix_insert(&out, row, b->column[j], height * width));
        result->block_count = out.block_count;
    }
    return true;
}

/* Replaces the matrix A by P' A P. */
INLINE bool project_matrix(int side, int mode_count, Setup *setup) {
    bool ok = block_matrix_transpose(&setup->restriction, &setup->prolongator) &&
              multiply_matrices(mode_count, side, side, &setup->restriction, &setup->matrix, &setup->product);
    block_matrix_free(&setup->restriction);
    block_matrix_free(&setup->matrix);
    ok = ok && multiply_matrices(mode_count, side, mode_count, &setup->product, &setup->prolongator, &setup->matrix);
    block_matrix_free(&setup->product);
    return ok;
}

/* Stores the current matrix as a level, and replaces it by the next one. After the last level it has no rows. */
INLINE bool add_level(int side, int mode_count, Setup *setup) {
    HierarchyHeader *header = setup->header;
    double sign = header->level_count == 0 ? header->sign : 1;
    factor_diagonal(side, mode_count, setup, sign);
    bool is_stored = store_level(side, setup, scale_matrix(side, setup->scale, sign, &setup->matrix));
    block_matrix_free(&setup->prolongator);
    free(setup->targets);
    setup->targets = allocate(((size_t)setup->matrix.block_count + (size_t)setup->matrix.row_count) * sizeof(int32_t));
    int32_t count = setup->targets ? multigrid_aggregate(&setup->matrix, header->component_count, setup->weights,
                                                         setup->aggregates, setup->targets)
                                   : -1;
    if (count <= 0 || count == setup->matrix.row_count || !is_stored || header->level_count == MAX_LEVELS) {
        block_matrix_free(&setup->matrix);
        return count >= 0 && header->level_count > 0;
    }
    double radius = estimate_spectral_radius(&setup->levels[header->level_count - 1].lower, setup->scale);
    return smooth_prolongator(side, mode_count, setup, count, JACOBI_STEP / radius) &&
           project_matrix(side, mode_count, setup);
}

static int find_sign(const BlockMatrix *matrix) {
    for (int32_t i = 0; i < matrix->start[1]; i++)
        if (matrix->column[i] == 0 && matrix->values[(int64_t)i * matrix->height * matrix->width] < 0)
            return -1;
    return 1;
}

static MultigridStatus build_hierarchy(BlockMatrix *matrix, const Modes *modes, int64_t inactive_count,
                                       double *hierarchy, int64_t capacity) {
    Setup setup = {(HierarchyHeader *)hierarchy, capacity, .fine_modes = modes, .matrix = *matrix};
    *setup.header = (HierarchyHeader){0, find_sign(matrix), modes->component_count, modes->mode_count, {{0}}};
    *matrix = (BlockMatrix){0};
    size_t node_count = (size_t)modes->node_count, area = (size_t)modes->mode_count * (size_t)modes->mode_count;
    setup.scale = allocate(node_count * (area + 1) * sizeof(double));
    setup.modes = allocate(node_count * area * sizeof(double));
    setup.weights = allocate(node_count * sizeof(double));
    setup.aggregates = allocate(node_count * sizeof(int32_t));
    bool ok = setup.scale && setup.modes && setup.weights && setup.aggregates, is_definite = true;
    while (ok && is_definite && setup.matrix.row_count > 0) {
        ok = WITH_BLOCK_SIDES(setup.matrix.height, modes->mode_count, add_level, &setup);
        is_definite = setup.inactive_count == inactive_count || inactive_count < 0;
        inactive_count = -1; /* only the first level's is known */
    }
    block_matrix_free(&setup.matrix);
    block_matrix_free(&setup.prolongator);
    free(setup.scale);
    free(setup.modes);
    free(setup.weights);
    free(setup.aggregates);
    free(setup.targets);
    return !ok ? MULTIGRID_OUT_OF_MEMORY : is_definite ? MULTIGRID_OK : MULTIGRID_NOT_DEFINITE;
}

const SetupLoops ISA_NAME(setup_loops) = {build_hierarchy};
