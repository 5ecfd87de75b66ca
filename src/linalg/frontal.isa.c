/* Multifrontal factorization and solves, by traversing the trees of dissection.h.
 *
 * A front's panel is assembled before its elimination. The elimination writes the update matrix, and the children's
 * contributions are added afterwards, which avoids zeroing it. */
#include "linalg/block_substitution.h"
#include "linalg/front.h"

#include <float.h>

/* Fewer loads are solved one at a time. */
enum { MIN_BLOCK_LOADS = 3 };

/* Scratch memory. There are two tile stacks, since the two tiles of one front may be in different groups. */
typedef struct {
    double *field;         /* the grid's unknowns, plus one dummy for tile unknowns outside the grid */
    double *tile_field;    /* each group's unknowns */
    double *tile_k;        /* one group's coefficients */
    double *cell_matrices; /* the element matrices as packed triangles */
    double *panel, *weights;
    double *stack, *tile_stack[2];
    int64_t size;
} Workspace;

typedef struct {
    const Dissection *plan;
    int term_count;
    const double *k;
    double *factor;
    Workspace workspace;
    int factored_group_count;
    PivotStats tile_pivots, separator_pivots;
} Factorization;

static double *suballocate(double *memory, int64_t *used, int64_t count) {
    double *start = memory ? memory + *used : NULL;
    *used += round_up(count, MAX_LANES);
    return start;
}

static Workspace lay_out_workspace(const Dissection *plan, int terms, double *memory) {
    const Tree *tile = &plan->tile_tree, *separator_tree = &plan->separator_tree;
    Workspace workspace = {0};
    workspace.field = suballocate(memory, &workspace.size, grid_unknowns(&plan->grid) + 1);
    workspace.tile_field =
        suballocate(memory, &workspace.size, plan->group_count * count_doubles(true, grid_unknowns(&plan->tile)));
    workspace.weights = suballocate(memory, &workspace.size,
                                    COLUMN_BLOCK * max64(count_doubles(true, tile->rows), separator_tree->rows));
    workspace.panel =
        suballocate(memory, &workspace.size, max64(count_doubles(true, tile->panel), separator_tree->panel));
    workspace.tile_k = suballocate(memory, &workspace.size, terms * count_doubles(true, grid_cells(&plan->tile)));
    workspace.cell_matrices = suballocate(
        memory, &workspace.size, (int64_t)terms * count_triangle_entries(CORNERS * plan->grid.component_count));
    workspace.stack = suballocate(memory, &workspace.size, separator_tree->stack);
    for (int i = 0; i < 2; i++)
        workspace.tile_stack[i] = suballocate(memory, &workspace.size, count_doubles(true, tile->stack));
    return workspace;
}

static int64_t scratch_size(const Dissection *plan, int terms, int64_t load_count) {
    int64_t block_count = grid_unknowns(&plan->grid) + 1 + max64(plan->tile_tree.rows, plan->separator_tree.rows);
    int64_t block_size = load_count < MIN_BLOCK_LOADS ? 0 : block_count * MAX_BLOCK_WIDTH * LANES;
    return max64(lay_out_workspace(plan, terms, NULL).size, block_size);
}

static int64_t get_group_factor_offset(const Dissection *plan, int group) {
    return plan->separator_tree.factor + group * count_doubles(true, plan->tile_tree.factor);
}

static const Front *get_tile_root(const Dissection *plan) {
    return &plan->tile_tree.front[plan->tile_tree.front_count - 1];
}

static const int32_t *get_group_unknowns(const Dissection *plan, int group) {
    return plan->tile_unknown + group * count_doubles(true, grid_unknowns(&plan->tile));
}

static double *get_group_field(const Dissection *plan, int group, const Workspace *workspace) {
    return workspace->tile_field + group * count_doubles(true, grid_unknowns(&plan->tile));
}

static void gather_group(const Dissection *plan, int group, const Workspace *workspace) {
    double *x = get_group_field(plan, group, workspace);
    const int32_t *unknown = get_group_unknowns(plan, group);
    for (int64_t i = 0, count = count_doubles(true, grid_unknowns(&plan->tile)); i < count; i++)
        x[i] = workspace->field[unknown[i]];
}

static void gather_coefficients(const Factorization *job, int group) {
    int64_t count = count_doubles(true, grid_cells(&job->plan->tile));
    const int32_t *cell = job->plan->tile_cell + group * count;
    for (int64_t term = 0; term < job->term_count; term++) {
        const double *k = job->k + term * grid_cells(&job->plan->grid);
        for (int64_t i = 0; i < count; i++)
            job->workspace.tile_k[term * count + i] = cell[i] < 0 ? 0 : k[cell[i]];
    }
}

static void write_cell_matrix(const Factorization *job, const Child *child, Vector *out) {
    int64_t size = count_triangle_entries(child->link_count), cells = grid_cells(&job->plan->tile);
    const double *matrix = job->workspace.cell_matrices;
    Vector k = load_entry(true, job->workspace.tile_k, child->element);
    for (int64_t i = 0; i < size; i++)
        out[i] = k * matrix[i];
    for (int64_t term = 1; term < job->term_count; term++) {
        k = load_entry(true, job->workspace.tile_k, term * cells + child->element);
        for (int64_t i = 0; i < size; i++)
            out[i] += k * matrix[term * size + i];
    }
}

static void scatter_add(const IndexMap *index_map, const IndexMap *end, const Vector *from, Vector *to) {
    for (; index_map < end; index_map++)
        to[index_map->to] += from[index_map->from];
}

static void eliminate_tile_front(Factorization *job, const Front *front, int group) {
    double *factor = job->factor + get_group_factor_offset(job->plan, group),
           *stack = job->workspace.tile_stack[group % 2];
    Elimination work = {front, job->workspace.panel, job->workspace.weights,
                        factor + count_doubles(true, front->factor)};
    for (const Child *child = front->child; child < front->child + front->child_count; child++)
        if (child->element >= 0)
            write_cell_matrix(job, child, as_vector(stack) + child->source);
    double *update = stack + count_doubles(true, front->update);
    clear_panel(true, work);
    scatter_add(front->index_map, front->index_map + front->panel_index_map_count, as_vector(stack),
                as_vector(work.panel));
    eliminate_panel(true, work, get_group_field(job->plan, group, &job->workspace), &job->tile_pivots);
    write_update(true, work, update);
    scatter_add(front->index_map + front->panel_index_map_count, front->index_map + front->index_map_count,
                as_vector(stack), as_vector(update));
}

/* Stores both triangles of the tiles' update matrices, since the separator tree permutes each tile's rows. */
static void eliminate_group(Factorization *job, int group) {
    const Dissection *plan = job->plan;
    double *stack = job->workspace.tile_stack[group % 2];
    gather_group(plan, group, &job->workspace);
    gather_coefficients(job, group);
    for (int i = 0; i < plan->tile_tree.front_count; i++)
        eliminate_tile_front(job, &plan->tile_tree.front[i], group);
    int64_t side = get_tile_root(plan)->boundary_count;
    for (int64_t j = 0; j < side; j++)
        for (int64_t i = j + 1; i < side; i++)
            as_vector(stack)[i * side + j] = as_vector(stack)[j * side + i];
}

/* Adds a child's columns first..end to `matrix`, whose first row and column are the front's row `origin`. */
static void add_columns(const Factorization *job, const Child *child, int first, int end, double *matrix,
                        int64_t stride, int64_t origin) {
    bool tile = child->element >= 0;
    const double *source = tile ? job->workspace.tile_stack[child->element / LANES % 2] + child->element % LANES
                                : job->workspace.stack + child->source;
    int64_t source_stride = tile ? get_tile_root(job->plan)->boundary_count : child->stride;
    const IndexMap *link = child->link;
    for (int j = first, links = child->link_count; j < end; j++) {
        const double *from = source + link[j].from * source_stride;
        double *to = matrix + (link[j].to - origin) * stride;
        for (int i = j; i < links; i++)
            to[link[i].to - origin] += from[link[i].from];
    }
}

static void eliminate_separator_front(Factorization *job, const Front *front) {
    const Child *end = front->child + front->child_count;
    for (const Child *child = front->child; child < end; child++)
        if (child->element >= job->factored_group_count * LANES)
            eliminate_group(job, job->factored_group_count++);
    Elimination work = {front, job->workspace.panel, job->workspace.weights, job->factor + front->factor};
    double *update = job->workspace.stack + front->update;
    clear_panel(false, work);
    for (const Child *child = front->child; child < end; child++)
        add_columns(job, child, 0, child->pivot_link_count, work.panel, panel_rows(front), 0);
    eliminate_panel(false, work, job->workspace.field, &job->separator_pivots);
    write_update(false, work, update);
    for (const Child *child = front->child; child < end; child++)
        add_columns(job, child, child->pivot_link_count, child->link_count, update, front->boundary_rows,
                    front->pivot_rows);
}

static void pack_matrices(const BilinearForm *form, double *packed) {
    int64_t size = (int64_t)CORNERS * form->grid.component_count;
    for (int64_t row = 0; row < form->term_count * size; row++)
        for (int64_t column = 0; column <= row % size; column++)
            *packed++ = form->matrices[row * size + column];
}

/* A pivot that is zero in exact arithmetic holds the accumulated rounding error of all earlier pivots. */
static bool is_positive_definite(const Factorization *job) {
    double total = sum_lanes(job->tile_pivots.total) + job->separator_pivots.total[0];
    double minimum = job->separator_pivots.minimum[0];
    for (int lane = 0; lane < LANES; lane++)
        minimum = fmin(minimum, job->tile_pivots.minimum[lane]);
    return minimum > 4 * DBL_EPSILON * fabs(total) + DBL_MIN;
}

static void load_field(const Dissection *plan, const double *values, const Workspace *workspace) {
    memcpy(workspace->field, values, (size_t)grid_unknowns(&plan->grid) * sizeof(double));
    workspace->field[grid_unknowns(&plan->grid)] = 0;
}

__attribute__((nonnull)) static bool factor(const Dissection *plan, const BilinearForm *form, const double *k,
                                            const double *free_dof_mask, double *out, double *scratch) {
    PivotStats initial = {splat(0), splat(INFINITY)};
    Factorization job = {plan, form->term_count, k,      out, lay_out_workspace(plan, form->term_count, scratch),
                         0,    initial,          initial};
    load_field(plan, free_dof_mask, &job.workspace);
    pack_matrices(form, job.workspace.cell_matrices);
    for (int i = 0; i < plan->separator_tree.front_count; i++)
        eliminate_separator_front(&job, &plan->separator_tree.front[i]);
    int64_t used = get_group_factor_offset(plan, plan->group_count);
    memset(out + used, 0, (size_t)(plan->factor_size - used) * sizeof(double));
    return is_positive_definite(&job);
}

static void substitute_group_forward(const Dissection *plan, int group, const double *factor,
                                     const Workspace *workspace) {
    const Front *root = get_tile_root(plan);
    const int32_t *unknown = get_group_unknowns(plan, group), *perimeter = root->unknown + root->pivot_count;
    double *x = get_group_field(plan, group, workspace);
    gather_group(plan, group, workspace);
    /* Adjacent tiles share perimeter unknowns, so each adds only its increment. */
    for (int i = 0; i < root->boundary_count; i++)
        store_entry(true, x, perimeter[i], splat(0));
    for (int i = 0; i < plan->tile_tree.front_count; i++)
        substitute_forward(true, &plan->tile_tree.front[i], factor + get_group_factor_offset(plan, group), x,
                           workspace->weights);
    for (int i = 0; i < root->boundary_count; i++)
        for (int64_t offset = count_doubles(true, perimeter[i]), lane = 0; lane < LANES; lane++)
            workspace->field[unknown[offset + lane]] += x[offset + lane];
    workspace->field[grid_unknowns(&plan->grid)] = 0;
}

static void substitute_group_backward(const Dissection *plan, int group, const double *factor,
                                      const Workspace *workspace) {
    const Front *root = get_tile_root(plan);
    const int32_t *unknown = get_group_unknowns(plan, group), *perimeter = root->unknown + root->pivot_count;
    double *x = get_group_field(plan, group, workspace);
    for (int i = 0; i < root->boundary_count; i++)
        for (int64_t offset = count_doubles(true, perimeter[i]), lane = 0; lane < LANES; lane++)
            x[offset + lane] = workspace->field[unknown[offset + lane]];
    for (int i = plan->tile_tree.front_count - 1; i >= 0; i--)
        substitute_backward(true, &plan->tile_tree.front[i], factor + get_group_factor_offset(plan, group), x,
                            workspace->weights);
    for (int64_t i = 0, count = count_doubles(true, grid_unknowns(&plan->tile)); i < count; i++)
        workspace->field[unknown[i]] = x[i];
}

__attribute__((nonnull)) static void solve_one(const Dissection *plan, const double *factor, const double *load,
                                               double *u, double *scratch) {
    Workspace workspace = lay_out_workspace(plan, 0, scratch);
    load_field(plan, load, &workspace);
    for (int group = 0; group < plan->group_count; group++)
        substitute_group_forward(plan, group, factor, &workspace);
    for (int i = 0; i < plan->separator_tree.front_count; i++)
        substitute_forward(false, &plan->separator_tree.front[i], factor, workspace.field, workspace.weights);
    for (int i = plan->separator_tree.front_count - 1; i >= 0; i--)
        substitute_backward(false, &plan->separator_tree.front[i], factor, workspace.field, workspace.weights);
    for (int group = plan->group_count - 1; group >= 0; group--)
        substitute_group_backward(plan, group, factor, &workspace);
    memcpy(u, workspace.field, (size_t)grid_unknowns(&plan->grid) * sizeof(double));
}

static FrontView get_tile_view(const Dissection *plan, const double *factor, int group, int index, int lane) {
    const Front *front = &plan->tile_tree.front[index];
    return (FrontView){front, factor + get_group_factor_offset(plan, group) + front->factor * LANES + lane,
                       get_group_unknowns(plan, group) + lane};
}

static FrontView get_separator_view(const Dissection *plan, const double *factor, int index) {
    const Front *front = &plan->separator_tree.front[index];
    return (FrontView){front, factor + front->factor, NULL};
}

INLINE void substitute_block(int width, const Dissection *plan, const double *factor, Vector *field) {
    Vector *dummy = field + grid_unknowns(&plan->grid) * width, *scratch = dummy + width;
    memset(dummy, 0, (size_t)width * sizeof(Vector));
    for (int group = 0; group < plan->group_count; group++)
        for (int i = 0; i < plan->tile_tree.front_count; i++)
            for (int lane = 0; lane < LANES; lane++)
                substitute_block_forward(true, width, get_tile_view(plan, factor, group, i, lane), field, scratch);
    for (int i = 0; i < plan->separator_tree.front_count; i++)
        substitute_block_forward(false, width, get_separator_view(plan, factor, i), field, scratch);
    memset(dummy, 0, (size_t)width * sizeof(Vector));
    for (int i = plan->separator_tree.front_count - 1; i >= 0; i--)
        substitute_block_backward(false, width, get_separator_view(plan, factor, i), field, scratch);
    for (int group = plan->group_count - 1; group >= 0; group--)
        for (int i = plan->tile_tree.front_count - 1; i >= 0; i--)
            for (int lane = 0; lane < LANES; lane++)
                substitute_block_backward(true, width, get_tile_view(plan, factor, group, i, lane), field, scratch);
}

static void solve_block(const Dissection *plan, const double *factor, const double *loads, int64_t load_count,
                        double *u, double *field) {
    int64_t size = grid_unknowns(&plan->grid), width = count_vectors(false, load_count);
    for (int64_t i = 0; i < size; i++) {
        as_vector(field)[(i + 1) * width - 1] = splat(0);
        for (int64_t load = 0; load < load_count; load++)
            field[i * width * LANES + load] = loads[load * size + i];
    }
    if (width == 1)
        substitute_block(1, plan, factor, as_vector(field));
    else if (width == 2)
        substitute_block(2, plan, factor, as_vector(field));
    else
        substitute_block(MAX_BLOCK_WIDTH, plan, factor, as_vector(field));
    for (int64_t load = 0; load < load_count; load++)
        for (int64_t i = 0; i < size; i++)
            u[load * size + i] = field[i * width * LANES + load];
}

static void solve(const Dissection *plan, const double *factor, const double *loads, int64_t load_count, double *u,
                  double *scratch) {
    int64_t size = grid_unknowns(&plan->grid);
    for (int64_t first = 0, count; first < load_count; first += count) {
        count = load_count - first < MIN_BLOCK_LOADS ? 1 : min64(load_count - first, (int64_t)MAX_BLOCK_WIDTH * LANES);
        if (count == 1)
            solve_one(plan, factor, loads + first * size, u + first * size, scratch);
        else
            solve_block(plan, factor, loads + first * size, count, u + first * size, scratch);
    }
    for (int64_t load = 0; load < load_count; load++)
        for (int i = 0; i < plan->fixed_count; i++)
            u[load * size + plan->fixed_unknown[i]] = 0;
}

const FrontalLoops ISA_NAME(frontal_loops) = {LANES, factor, solve, scratch_size};
