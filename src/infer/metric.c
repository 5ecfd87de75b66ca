#include "infer/metric.h"

#include "core/random.h"

#include <cblas.h>
#include <math.h>

enum { MAX_DIRECTIONS = 128, POINTS_PER_DIRECTION = 3, POWER_ITERATIONS = 2 };

#define RELATIVE_RIDGE 1e-12 /* added to the diagonal of a scatter matrix, times its trace */
#define RANK_TOLERANCE 1e-26 /* a row is dependent if Gram-Schmidt reduces its squared norm by this factor */

Metric metric_new(int64_t dimension, Arena *arena) {
    Metric metric = {.dimension = dimension, .diagonal = arena_matrix(arena, dimension, 1), .complement_scale = 1};
    metric.directions = matrix_new(arena, min64(dimension, MAX_DIRECTIONS), dimension);
    metric.directions.rows = 0;
    metric.correction = matrix_new(arena, dimension < 2 * MAX_DIRECTIONS ? dimension : 0, dimension);
    metric.correction.rows = 0;
    metric.scales = arena_matrix(arena, MAX_DIRECTIONS, 1);
    for (int64_t j = 0; metric.diagonal && j < dimension; j++)
        metric.diagonal[j] = 1;
    return metric;
}

/* Multiplies out the correction where one product with it is cheaper than two with U. */
static void update_correction(Metric *metric) {
    int64_t dimension = metric->dimension;
    metric->correction.rows = dimension < 2 * metric->directions.rows ? dimension : 0;
    for (int64_t i = 0; i < metric->correction.rows; i++) {
        double *row = memset(matrix_row(metric->correction, i), 0, (size_t)dimension * sizeof(double));
        for (int64_t k = 0; k < metric->directions.rows; k++) {
            const double *direction = matrix_row(metric->directions, k);
            vector_add(i + 1, row, (metric->scales[k] - metric->complement_scale) * direction[i], direction);
        }
        for (int64_t j = 0; j < i; j++)
            matrix_row(metric->correction, j)[i] = row[j];
    }
}

/* to += U' (S - c I) U from */
static void add_along_directions(const Metric *metric, const double *from, double *to) {
    int rows = (int)metric->directions.rows, columns = (int)metric->dimension;
    if (rows == 0)
        return;
    if (metric->correction.rows > 0) {
        cblas_dgemv(CblasRowMajor, CblasNoTrans, columns, columns, 1, metric->correction.at, columns, from, 1, 1, to,
                    1);
        return;
    }
    double coefficients[MAX_DIRECTIONS];
    memset(coefficients, 0, (size_t)rows * sizeof *coefficients);
    cblas_dgemv(CblasRowMajor, CblasNoTrans, rows, columns, 1, metric->directions.at, columns, from, 1, 1, coefficients,
                1);
    for (int k = 0; k < rows; k++)
        coefficients[k] *= metric->scales[k] - metric->complement_scale;
    cblas_dgemv(CblasRowMajor, CblasTrans, rows, columns, 1, metric->directions.at, columns, coefficients, 1, 1, to, 1);
}

void metric_drift(const Metric *metric, double *position, double step, const double *velocity, double *work) {
    for (int64_t j = 0; j < metric->dimension; j++)
        work[j] = metric->complement_scale * velocity[j];
    add_along_directions(metric, velocity, work);
    for (int64_t j = 0; j < metric->dimension; j++)
        position[j] += step * metric->diagonal[j] * work[j];
}

void metric_kick(const Metric *metric, double *velocity, double step, double *gradient) {
    for (int64_t j = 0; j < metric->dimension; j++)
        gradient[j] *= step * metric->diagonal[j];
    vector_add(metric->dimension, velocity, metric->complement_scale, gradient);
    add_along_directions(metric, gradient, velocity);
}

double metric_get_min_scale(const Metric *metric) {
    double diagonal = INFINITY;
    for (int64_t j = 0; j < metric->dimension; j++)
        diagonal = fmin(diagonal, metric->diagonal[j]);
    return diagonal *
           (metric->directions.rows > 0 ? fmin(metric->complement_scale, metric->scales[0]) : metric->complement_scale);
}

/* Positions and gradients of log p, one per row. */
typedef struct {
    Matrix positions, gradients;
} Samples;

static void center_groups(Matrix matrix, int64_t groups, double *mean) {
    int64_t size = matrix.rows / groups;
    for (int64_t first = 0; first < matrix.rows; first += size) {
        memset(mean, 0, (size_t)matrix.columns * sizeof *mean);
        for (int64_t i = first; i < first + size; i++)
            vector_add(matrix.columns, mean, 1 / (double)size, matrix_row(matrix, i));
        for (int64_t i = first; i < first + size; i++)
            vector_add(matrix.columns, matrix_row(matrix, i), -1, mean);
    }
}

static double sum_squares(Matrix matrix) {
    return vector_dot(matrix.rows * matrix.columns, matrix.at, matrix.at);
}

/* Returns the scale that equalizes the two sums of squares, or 1 if either is zero or not finite. */
static double compute_balancing_scale(double positions, double gradients) {
    double scale = sqrt(sqrt(positions) / sqrt(gradients));
    return isnormal(scale) ? scale : 1;
}

static void fit_diagonal(Metric *metric, const Samples *samples) {
    int64_t dimension = metric->dimension, end = samples->gradients.rows * dimension;
    double *position = samples->positions.at, *gradient = samples->gradients.at;
    for (int64_t j = 0; j < dimension; j++) {
        double positions = 0, gradients = 0;
        for (int64_t i = j; i < end; i += dimension) {
            positions += position[i] * position[i];
            gradients += gradient[i] * gradient[i];
        }
        metric->diagonal[j] = compute_balancing_scale(positions, gradients);
        for (int64_t i = j; i < end; i += dimension) {
            position[i] /= metric->diagonal[j];
            gradient[i] *= metric->diagonal[j];
        }
    }
}

/* Gram-Schmidt with reorthogonalization. A linearly dependent row becomes zero. */
static void orthonormalize(Matrix basis) {
    for (int64_t k = 0; basis.at && k < basis.rows; k++) {
        double *row = matrix_row(basis, k), initial_norm = vector_dot(basis.columns, row, row);
        for (int64_t other = 0; other < 2 * k; other++) {
            const double *earlier = matrix_row(basis, other % k);
            vector_add(basis.columns, row, -vector_dot(basis.columns, row, earlier), earlier);
        }
        double final_norm = vector_dot(basis.columns, row, row);
        vector_scale(basis.columns, row, final_norm > RANK_TOLERANCE * initial_norm ? 1 / sqrt(final_norm) : 0);
    }
}

/* Returns orthonormal rows that approximate the dominant subspace of the gradients, by randomized subspace
 * iteration. */
static Matrix find_dominant_subspace(Arena *arena, Matrix gradients, int64_t rank) {
    Matrix basis = matrix_new(arena, rank, gradients.columns);
    Rng rng = rng_from_seed(0);
    if (basis.at)
        rng_fill_normal(&rng, rank * gradients.columns, basis.at, FLOAT64);
    for (int iteration = 0; rank < gradients.columns && iteration < POWER_ITERATIONS; iteration++) {
        basis = matrix_product(arena, matrix_product(arena, basis, matrix_transpose(gradients)), gradients);
        orthonormalize(basis);
    }
    orthonormalize(basis);
    return basis;
}

static Matrix compute_scatter_matrix(Arena *arena, Matrix rows) {
    Matrix product = matrix_product(arena, matrix_transpose(rows), rows);
    double ridge = product.at ? RELATIVE_RIDGE * sum_squares(rows) : 0;
    for (int64_t k = 0; product.at && k < product.rows; k++)
        matrix_row(product, k)[k] += ridge;
    return product;
}

static Matrix compute_congruence(Arena *arena, Matrix outer, Matrix inner) {
    return matrix_product(arena, outer, matrix_product(arena, inner, outer));
}

/* Solves M F M = P, for the scatter matrices P of the positions and F of the gradients. */
static Matrix compute_geometric_mean(Arena *arena, const Samples *samples) {
    Matrix gradients = compute_scatter_matrix(arena, samples->gradients);
    Matrix inner = compute_congruence(arena, matrix_power(arena, gradients, 0.5),
                                      compute_scatter_matrix(arena, samples->positions));
    return compute_congruence(arena, matrix_power(arena, gradients, -0.5), matrix_power(arena, inner, 0.5));
}

static void fit_directions(Metric *metric, const Samples *samples, int64_t rank, Arena *arena) {
    Matrix basis = find_dominant_subspace(arena, samples->gradients, rank);
    Samples projected = {matrix_product(arena, samples->positions, matrix_transpose(basis)),
                         matrix_product(arena, samples->gradients, matrix_transpose(basis))};
    Matrix mean = compute_geometric_mean(arena, &projected);
    matrix_eigen(arena, mean, metric->scales);
    Matrix directions = matrix_product(arena, mean, basis);
    if (arena->failed || !(metric->scales[0] > 0))
        return;
    metric->directions.rows = rank;
    vector_copy(rank * metric->dimension, metric->directions.at, directions.at);
    for (int64_t k = 0; k < rank; k++)
        metric->scales[k] = sqrt(metric->scales[k]);
    metric->complement_scale =
        rank == metric->dimension
            ? metric->scales[0]
            : compute_balancing_scale(sum_squares(samples->positions) - sum_squares(projected.positions),
                                      sum_squares(samples->gradients) - sum_squares(projected.gradients));
}

bool metric_fit(Metric *metric, const Density *density, Matrix points, int64_t groups, Error *error) {
    int64_t dimension = metric->dimension;
    Arena arena = {0};
    Samples samples = {matrix_new(&arena, points.rows, dimension), matrix_new(&arena, points.rows, dimension)};
    double *mean = arena_matrix(&arena, dimension, 1);
    if (!arena.failed) {
        for (int64_t i = 0; i < points.rows; i++) {
            vector_copy(dimension, matrix_row(samples.positions, i), point_position(matrix_row(points, i)));
            density_compute_gradient(density, matrix_row(points, i), matrix_row(samples.gradients, i));
        }
        center_groups(samples.positions, groups, mean);
        center_groups(samples.gradients, groups, mean);
        metric->directions.rows = 0;
        metric->complement_scale = 1;
        /* Under a normal prior the directions that the data do not inform are already isotropic, and D would distort
         * them. */
        if (!density->normal_prior)
            fit_diagonal(metric, &samples);
        int64_t rank = min64(min64(dimension, MAX_DIRECTIONS), (points.rows - groups) / POINTS_PER_DIRECTION);
        if (rank > 0)
            fit_directions(metric, &samples, rank, &arena);
        update_correction(metric);
    }
    arena_free(&arena);
    return arena_check(&arena, error);
}

void metric_serialize(Metric *metric, State *state) {
    int64_t max_rank = min64(metric->dimension, MAX_DIRECTIONS);
    serialize_array(state, metric->dimension, metric->diagonal);
    serialize_array(state, 1, &metric->complement_scale);
    serialize_count(state, &metric->directions.rows, max_rank);
    serialize_array(state, max_rank * metric->dimension, metric->directions.at);
    serialize_array(state, max_rank, metric->scales);
    update_correction(metric);
}
