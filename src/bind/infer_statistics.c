/* bgi.core.statistics: convergence diagnostics, quantiles, and the eigenvectors of a covariance. */
#include "bind/bind.h"

#include "core/threads.h"
#include "infer/diagnostics.h"
#include "infer/quantiles.h"
#include "linalg/dense.h"

#include <math.h>

enum { MAX_EIGENPROBLEM_ROWS = 4096 };

static Tensor *check_rank(lua_State *L, int index, int rank, const char *function_name, const char *expected) {
    Tensor *tensor = bind_check_float64(L, index, function_name);
    if (tensor->shape.rank != rank)
        bind_raise(L, "%s: expected %s, but got %s", function_name, expected, shape_text(&tensor->shape).text);
    return tensor;
}

/* compute_diagnostics(chains x draws x quantities) returns a table of vectors. */
static int compute_chain_diagnostics(lua_State *L) {
    static const struct {
        const char *name;
        size_t offset;
    } FIELDS[] = {{"rhat", offsetof(Diagnostics, rhat)},
                  {"ess_bulk", offsetof(Diagnostics, ess_bulk)},
                  {"ess_tail", offsetof(Diagnostics, ess_tail)},
                  {"mcse_mean", offsetof(Diagnostics, mcse_mean)},
                  {"mcse_sd", offsetof(Diagnostics, mcse_sd)}};
    const Tensor *draws = check_rank(L, 1, 3, "compute_diagnostics", "chains x draws x quantities");
    const int64_t *size = draws->shape.dim;
    Diagnostics *results = lua_newuserdatauv(L, (size_t)size[2] * sizeof *results, 0);
    Error error;
    if (!compute_diagnostics(draws->data, size[0], size[1], size[2], results, &error))
        bind_raise(L, "compute_diagnostics: %s", error.text);
    lua_newtable(L);
    for (int field = 0; field < LENGTH(FIELDS); field++) {
        double *values = bind_new_tensor(L, &SHAPE(size[2]), FLOAT64)->data;
        for (int64_t i = 0; i < size[2]; i++)
            memcpy(&values[i], (const char *)&results[i] + FIELDS[field].offset, sizeof *values);
        lua_setfield(L, -2, FIELDS[field].name);
    }
    return 1;
}

typedef struct {
    const Tensor *draws, *probabilities;
    double *result;
} QuantileJob;

enum { COLUMNS_PER_TASK = ALIGNMENT / sizeof(double) };

static bool compute_column_quantiles(void *context, int64_t task) {
    const QuantileJob *job = context;
    int64_t count = job->draws->shape.dim[0], width = job->draws->shape.dim[1];
    const double *draws = job->draws->data;
    double *column = thread_scratch(SCRATCH_TASK, (size_t)count * sizeof *column);
    for (int64_t j = task * COLUMNS_PER_TASK; column && j < min64(width, (task + 1) * COLUMNS_PER_TASK); j++) {
        for (int64_t i = 0; i < count; i++)
            column[i] = draws[i * width + j];
        find_quantiles(count, column, tensor_count(job->probabilities), job->probabilities->data, job->result + j,
                       width);
    }
    return column;
}

/* quantiles(draws x quantities, probabilities) returns probabilities x quantities. */
static int compute_quantiles(lua_State *L) {
    const Tensor *draws = check_rank(L, 1, 2, "quantile", "draws x quantities");
    const Tensor *probabilities = check_rank(L, 2, 1, "quantile", "a vector of probabilities");
    int64_t width = draws->shape.dim[1], levels = tensor_count(probabilities);
    for (int64_t k = 0; k < levels; k++)
        if (!(tensor_get(probabilities, k) >= 0 && tensor_get(probabilities, k) <= 1))
            bind_raise(L, "quantile: a probability must be from 0 to 1, but is %g", tensor_get(probabilities, k));
    QuantileJob job = {draws, probabilities, bind_new_tensor(L, &SHAPE(levels, width), FLOAT64)->data};
    if (!parallel_for(divide_up(width, COLUMNS_PER_TASK), compute_column_quantiles, &job))
        bind_raise(L, "quantile: not enough memory");
    return 1;
}

/* median(values) returns the median of all elements. */
static int compute_median(lua_State *L) {
    const Tensor *tensor = bind_check_tensor(L, 1, "median");
    int64_t count = tensor_count(tensor);
    double *values = bind_new_tensor(L, &tensor->shape, FLOAT64)->data, unused_median;
    elements_convert(count, tensor->data, tensor->dtype, values, FLOAT64);
    find_quantiles(count, values, 1, &(double){0.5}, &unused_median, 1);
    /* Unlike interpolation, the mean of the two middle elements is also correct when they are infinite. */
    lua_pushnumber(L, (values[(count - 1) / 2] + values[count / 2]) / 2);
    return 1;
}

/* compute_eigenpairs(symmetric matrix) returns the eigenvalues in ascending order, and the eigenvectors as rows. */
static int compute_eigenpairs(lua_State *L) {
    const Tensor *matrix = check_rank(L, 1, 2, "compute_eigenpairs", "a square matrix");
    int64_t size = matrix->shape.dim[0];
    if (size != matrix->shape.dim[1] || size > MAX_EIGENPROBLEM_ROWS)
        bind_raise(L, "compute_eigenpairs: expected a square matrix of at most %d rows, but got %s",
                   MAX_EIGENPROBLEM_ROWS, shape_text(&matrix->shape).text);
    double *values = bind_new_tensor(L, &SHAPE(size), FLOAT64)->data;
    Matrix vectors = {size, size, bind_new_tensor(L, &matrix->shape, FLOAT64)->data, false};
    vector_copy(size * size, vectors.at, matrix->data);
    Arena arena = {0};
    matrix_eigen(&arena, vectors, values);
    arena_free(&arena);
    if (arena.failed || isnan(values[0]))
        bind_raise(L, "compute_eigenpairs: %s", arena.failed ? "out of memory" : "the matrix is not finite");
    return 2;
}

int bind_open_statistics(lua_State *L) {
    static const luaL_Reg FUNCTIONS[] = {{"compute_diagnostics", compute_chain_diagnostics},
                                         {"quantiles", compute_quantiles},
                                         {"median", compute_median},
                                         {"compute_eigenpairs", compute_eigenpairs},
                                         {NULL, NULL}};
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
