/* The layout of a hierarchy, and the conjugate gradient iteration of multigrid.h. */
#include "linalg/multigrid.h"
#include "core/threads.h"
#include "linalg/dense.h"

#include <stdatomic.h>

/* The preconditioned residual estimates the error. It must be small in the energy norm, and also in the maximum norm of
 * the unscaled unknowns, since a soft region has little energy. */
#define ENERGY_TOLERANCE 1e-10
#define MAX_NORM_TOLERANCE 1e-9

/* A solution with a smaller Rayleigh quotient in the scaled matrix lies in its numerical null space. */
#define MIN_RAYLEIGH_QUOTIENT (16 * DBL_EPSILON)

enum { HEADER_SIZE = sizeof(HierarchyHeader) / sizeof(double), CG_VECTOR_COUNT = 5, CYCLE_VECTOR_COUNT = 4 };

int64_t multigrid_get_capacity(const Modes *modes, int64_t entry_count) {
    int64_t side = modes->component_count, coarse_side = modes->mode_count;
    return HEADER_SIZE + 3 * entry_count * (side + coarse_side) / (4 * side) +
           (modes->node_count + INT64_C(4)) * (2 + side * side + 8 * side * coarse_side);
}

/* Assigns a matrix's arrays from `used` doubles on, and returns whether they fit. */
static bool lay_out_matrix(BlockMatrix *matrix, double *hierarchy, int64_t capacity, int64_t *used) {
    int64_t first = *used, value_count = (int64_t)matrix->block_count * matrix->height * matrix->width;
    *used += value_count + divide_up(matrix->row_count + INT64_C(1) + matrix->block_count, 2);
    if (matrix->row_count < 0 || matrix->block_count < 0 || *used > capacity)
        return false;
    matrix->values = hierarchy + first;
    matrix->start = (int32_t *)(matrix->values + value_count);
    matrix->column = matrix->start + matrix->row_count + 1;
    return true;
}

bool multigrid_get_levels(const HierarchyHeader *header, int64_t capacity, Level levels[MAX_LEVELS]) {
    double *hierarchy = (double *)header;
    int64_t used = HEADER_SIZE;
    for (int i = 0; i < header->level_count; i++) {
        int32_t node_count = header->level[i].node_count;
        int side = i == 0 ? header->component_count : header->mode_count;
        int64_t scale_offset = used;
        used += (int64_t)node_count * side * side;
        levels[i].lower =
            (BlockMatrix){node_count, node_count, side, side, .block_count = header->level[i].lower_count};
        if (!lay_out_matrix(&levels[i].lower, hierarchy, capacity, &used))
            return false;
        levels[i].scale = hierarchy + scale_offset;
        if (i == 0)
            continue;
        levels[i].prolongator = (BlockMatrix){levels[i - 1].lower.row_count, node_count, levels[i - 1].lower.height,
                                              side, .block_count = header->level[i].prolongator_count};
        if (!lay_out_matrix(&levels[i].prolongator, hierarchy, capacity, &used))
            return false;
    }
    return true;
}

MULTIVERSIONED static bool are_valid_indices(const BlockMatrix *matrix) {
    int32_t invalid_count = matrix->start[0] != 0 || matrix->start[matrix->row_count] != matrix->block_count;
    for (int32_t row = 0; row < matrix->row_count; row++)
        invalid_count |= matrix->start[row] > matrix->start[row + 1];
    for (int32_t i = 0; i < matrix->block_count; i++)
        invalid_count |= (uint32_t)matrix->column[i] >= (uint32_t)matrix->column_count;
    return !invalid_count;
}

/* A script can pass any array as a hierarchy. */
static bool parse_hierarchy(const HierarchyHeader *header, int64_t capacity, int64_t size, Level *levels) {
    bool valid = capacity >= HEADER_SIZE && header->level_count >= 1 && header->level_count <= MAX_LEVELS &&
                 header->component_count >= 1 && header->component_count <= header->mode_count &&
                 header->mode_count <= MAX_BLOCK_SIDE &&
                 (int64_t)header->level[0].node_count * header->component_count == size &&
                 multigrid_get_levels(header, capacity, levels);
    for (int i = 0; valid && i < header->level_count; i++)
        valid = are_valid_indices(&levels[i].lower) && (i == 0 || are_valid_indices(&levels[i].prolongator));
    return valid;
}

typedef struct {
    const HierarchyHeader *header;
    Level levels[MAX_LEVELS];
    int64_t size, offset, stride;
    const double *rhs;
    double *solution;
    atomic_int status; /* the largest so far */
} Solve;

static double find_max_magnitude(int64_t size, const double *x) {
    double maximum = 0;
    for (int64_t i = 0; i < size; i++)
        maximum = fabs(x[i]) > maximum || isnan(x[i]) ? fabs(x[i]) : maximum;
    return maximum;
}

static double compute_unscaled_norm(const Solve *solve, const double *x, double *scratch) {
    vector_copy(solve->size, scratch, x);
    ISA_DISPATCH(cycle_loops)->scale(solve->levels, true, scratch);
    return find_max_magnitude(solve->size, scratch);
}

/* `x` is followed by the residual, which holds the right-hand side, and then by scratch memory. */
static MultigridStatus run_conjugate_gradients(const Solve *solve, double *x) {
    const CycleLoops *loops = ISA_DISPATCH(cycle_loops);
    int64_t size = solve->size;
    double *residual = x + size, *direction = residual + size, *correction = direction + size;
    double *product = correction + size, previous_energy = 1, solution_energy = 0;
    memset(direction, 0, (size_t)size * sizeof *direction);
    for (int iteration = 0; iteration < MAX_CG_ITERATIONS && !interrupted; iteration++) {
        loops->run_cycle(solve->levels, solve->header->level_count - 1, residual, correction, product + size);
        double energy = vector_dot(size, residual, correction);
        if (!(energy >= 0 && energy <= DBL_MAX))
            return MULTIGRID_NOT_DEFINITE;
        if (energy <= ENERGY_TOLERANCE * ENERGY_TOLERANCE * solution_energy &&
            compute_unscaled_norm(solve, correction, product) <=
                MAX_NORM_TOLERANCE * compute_unscaled_norm(solve, x, product)) {
            return solution_energy > MIN_RAYLEIGH_QUOTIENT * vector_dot(size, x, x) ? MULTIGRID_OK
                                                                                    : MULTIGRID_NOT_DEFINITE;
        }
        for (int64_t i = 0; i < size; i++)
            direction[i] = correction[i] + energy / previous_energy * direction[i];
        loops->multiply(&solve->levels[0].lower, direction, product);
        double step = energy / vector_dot(size, direction, product);
        if (!(step > 0))
            return MULTIGRID_NOT_DEFINITE;
        vector_add(size, x, step, direction);
        vector_add(size, residual, -step, product);
        solution_energy += step * energy;
        previous_energy = energy;
    }
    return MULTIGRID_NOT_CONVERGED;
}

/* The right-hand side is normalized, so that energies neither overflow nor underflow. */
static MultigridStatus solve_system(const Solve *solve, const double *rhs, double *solution, double *x) {
    int64_t size = solve->size, side = solve->header->component_count, node_count = size / side;
    double *residual = x + size;
    for (int64_t c = 0; c < side; c++)
        for (int64_t node = 0; node < node_count; node++)
            residual[node * side + c] = rhs[(c * node_count + node) * solve->stride];
    ISA_DISPATCH(cycle_loops)->scale(solve->levels, false, residual);
    double norm = find_max_magnitude(size, residual);
    MultigridStatus status = MULTIGRID_OK;
    memset(x, 0, (size_t)size * sizeof *x);
    if (norm >= DBL_MIN && norm <= DBL_MAX) {
        vector_scale(size, residual, 1 / norm);
        status = run_conjugate_gradients(solve, x);
    }
    ISA_DISPATCH(cycle_loops)->scale(solve->levels, true, x);
    for (int64_t c = 0; c < side; c++)
        for (int64_t node = 0; node < node_count; node++)
            solution[(c * node_count + node) * solve->stride] = solve->header->sign * norm * x[node * side + c];
    return status;
}

static bool run_solve_task(void *context, int64_t index) {
    Solve *solve = context;
    int64_t scratch_size = CG_VECTOR_COUNT * solve->size;
    for (int i = 0; i < solve->header->level_count; i++)
        scratch_size += CYCLE_VECTOR_COUNT * (int64_t)solve->levels[i].lower.row_count * solve->levels[i].lower.height;
    double *scratch = thread_scratch(SCRATCH_TASK, (size_t)scratch_size * sizeof *scratch);
    if (!scratch)
        return false;
    int status =
        solve_system(solve, solve->rhs + index * solve->offset, solve->solution + index * solve->offset, scratch);
    for (int largest = MULTIGRID_OK;
         status > largest && !atomic_compare_exchange_weak(&solve->status, &largest, status);)
        continue;
    return true;
}

MultigridStatus multigrid_solve(const double *hierarchy, int64_t capacity, int64_t size, int64_t count, int64_t offset,
                                int64_t stride, const double *rhs, double *solution) {
    Solve solve = {(const HierarchyHeader *)hierarchy, .size = size, offset, stride, rhs, solution, MULTIGRID_OK};
    if (!parse_hierarchy(solve.header, capacity, size, solve.levels))
        return MULTIGRID_NOT_DEFINITE;
    return parallel_for(count, run_solve_task, &solve) ? (MultigridStatus)solve.status : MULTIGRID_OUT_OF_MEMORY;
}
