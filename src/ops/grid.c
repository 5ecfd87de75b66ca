/* Finite elements on a grid (linalg/grid.h). All operations derive from the trilinear form v' A(k) u, so the set
 * is closed under differentiation.
 *
 * `matrices` is terms x 4m x 4m for m components, and `k` is terms x cell rows x cell columns. A field is any array
 * whose last two axes are the node rows and columns, with m components per load case. The matrices, which must be
 * symmetric, and the mask are constants without a derivative.
 *
 * In 3-D, `matrices` is terms x m x 8 x m x 8, `k` and the fields have an axis of layers, and the factor is a multigrid
 * hierarchy. */
#include "core/threads.h"
#include "linalg/dissection.h"
#include "ops/solver.h"
#include "physics/elements.h"

#include <inttypes.h>
#include <string.h>

/* In every operation, input 0 is the element matrices and input 2 is a field. */
enum { MATRICES, COEFFICIENTS, FIELD, FACTOR };
enum { OTHER_FIELD = COEFFICIENTS, MODES = FACTOR };

static bool is_solid(const Node *node) {
    return node->in[MATRICES]->shape.rank == 5;
}

static BilinearForm get_form(const Node *node, const void *matrices) {
    const Shape *element = &node->in[MATRICES]->shape, *field = &node->in[FIELD]->shape;
    Grid grid = {(int)field->dim[field->rank - 2], (int)field->dim[field->rank - 1],
                 (int)element->dim[1] / (is_solid(node) ? 1 : CORNERS), (int)node->attributes.at[0]};
    return (BilinearForm){grid, (int)element->dim[0], matrices, is_solid(node) ? (int)field->dim[field->rank - 3] : 1};
}

static Shape get_coefficient_shape(const Node *node) {
    BilinearForm form = get_form(node, NULL);
    return is_solid(node) ? SHAPE(form.term_count, form.layers - 1, form.grid.rows - 1, form.grid.columns - 1)
                          : SHAPE(form.term_count, form.grid.rows - 1, form.grid.columns - 1);
}

static const Dissection *get_plan(const Node *node) {
    BilinearForm form = get_form(node, NULL);
    return dissection_get_plan(&form.grid, ISA_DISPATCH(frontal_loops)->lane_count);
}

static bool check_form(const Node *node, int attributes, Error *error) {
    const Shape *element = &node->in[MATRICES]->shape, *field = &node->in[FIELD]->shape;
    if (node->attributes.count != attributes || node->attributes.at[0] < 0 || node->attributes.at[0] > EDGE_ALL)
        return fail(error,
                    attributes ? "expected the fixed edges as one bit mask from 0 to 15" : "takes no attributes");
    int64_t components = element->dim[1] / (is_solid(node) ? 1 : CORNERS), unknowns = components;
    Shape expected = is_solid(node) ? SHAPE(element->dim[0], components, SOLID_CORNERS, components, SOLID_CORNERS)
                                    : SHAPE(element->dim[0], CORNERS * components, CORNERS * components);
    if (!shape_equal(element, &expected) || components > MAX_COMPONENTS)
        return fail(error,
                    "element matrices must be terms x 4m x 4m, or terms x m x 8 x m x 8 in 3-D, for m from 1 to %d "
                    "components, but are %s",
                    MAX_COMPONENTS, shape_text(element).text);
    for (int axis = field->rank - 1; axis >= field->rank - 2 - is_solid(node); axis--) {
        if (axis < 0 || field->dim[axis] < 2)
            return fail(error, "a field needs at least %s nodes, but is %s", is_solid(node) ? "2x2x2" : "2x2",
                        shape_text(field).text);
        unknowns *= field->dim[axis];
    }
    if (unknowns > MAX_UNKNOWNS)
        return fail(error, "the grid has %" PRId64 " unknowns, and the limit is %d", unknowns, MAX_UNKNOWNS);
    if (shape_count(field) % unknowns)
        return fail(error, "a field of %s does not hold %" PRId64 " components", shape_text(field).text, components);
    return true;
}

static bool check_coefficients(const Node *node, int attributes, Error *error) {
    if (!check_form(node, attributes, error))
        return false;
    Shape expected = get_coefficient_shape(node), *actual = &node->in[COEFFICIENTS]->shape;
    return shape_equal(&expected, actual) ||
           fail(error, "the coefficients must be %s, but are %s", shape_text(&expected).text, shape_text(actual).text);
}

static bool infer_factor_shape(const Node *node, Shape *shape, Error *error) {
    if (!check_coefficients(node, 1, error))
        return false;
    if (is_solid(node))
        return fail(error, "a 3-D grid has no factor, only a multigrid hierarchy");
    const Dissection *plan = get_plan(node);
    if (!plan)
        return fail(error, "out of memory");
    *shape = SHAPE(plan->factor_size);
    return shape_check(shape, error);
}

static double *get_scratch(const Dissection *plan, int terms, int64_t load_count) {
    if (!plan)
        return NULL;
    return thread_scratch(SCRATCH_TASK,
                          (size_t)ISA_DISPATCH(frontal_loops)->scratch_size(plan, terms, load_count) * sizeof(double));
}

/* grid_factor(matrices, k, free_dof_mask, fixed_edges): the factorization of A(k). The mask is zero on the fixed
 * unknowns. The result is opaque and has no derivative: the rule of grid_solve covers the dependence on k. */

static bool factor_shape(Node *node, Error *error) {
    if (!infer_factor_shape(node, &node->shape, error))
        return false;
    BilinearForm form = get_form(node, NULL);
    return node_count(node->in[FIELD]) == grid_unknowns(&form.grid) ||
           fail(error, "the mask must be one field, but is %s", shape_text(&node->in[FIELD]->shape).text);
}

static bool factor_kernel(const Call *call) {
    BilinearForm form = get_form(call->node, call->in[MATRICES]);
    const Dissection *plan = get_plan(call->node);
    double *scratch = get_scratch(plan, form.term_count, 0), *factor = call->out;
    if (!scratch)
        return false;
    if (ISA_DISPATCH(frontal_loops)->factor(plan, &form, call->in[COEFFICIENTS], call->in[FIELD], factor, scratch))
        return true;
    return fail_example(
        call, "the finite-element system is singular or not positive definite: some part of the solution is "
              "constrained by no fixed value, or the coefficients are not finite or span too many orders of magnitude");
}

const Op op_grid_factor = {
    .name = "grid_factor", .inputs = 3, .shape = factor_shape, .kernel = factor_kernel, .float64 = true};

/* grid_multigrid(matrices, k, free_dof_mask, modes): the same for a 3-D grid, with the modes of linalg/multigrid.h. */

static bool multigrid_shape(Node *node, Error *error) {
    if (!check_coefficients(node, 0, error) || !check_modes(node->in[MODES], error))
        return false;
    BilinearForm form = get_form(node, NULL);
    Modes modes = get_modes(node->in[MODES], NULL);
    int64_t size = node_count(node->in[FIELD]);
    if (!is_solid(node) || size != form_unknowns(&form) || modes.component_count != form.grid.component_count ||
        (int64_t)modes.node_count * modes.component_count != size)
        return fail(error, "the mask and each mode must be one 3-D field, but they are %s and %s",
                    shape_text(&node->in[FIELD]->shape).text, shape_text(&node->in[MODES]->shape).text);
    node->shape = SHAPE(multigrid_get_capacity(&modes, NEIGHBORS * size * modes.component_count));
    return true;
}

static bool multigrid_kernel(const Call *call) {
    BilinearForm form = get_form(call->node, call->in[MATRICES]);
    Modes modes = get_modes(call->node->in[MODES], call->in[MODES]);
    const double *mask = call->in[FIELD];
    int64_t fixed_count = 0;
    for (int64_t i = 0; i < form_unknowns(&form); i++)
        fixed_count += mask[i] == 0;
    BlockMatrix matrix;
    MultigridStatus status = MULTIGRID_OUT_OF_MEMORY;
    if (ISA_DISPATCH(element_loops)->assemble(&form, call->in[COEFFICIENTS], mask, &matrix))
        status = ISA_DISPATCH(setup_loops)->build(&matrix, &modes, fixed_count, call->out, node_count(call->node));
    block_matrix_free(&matrix);
    return report_multigrid_status(call, status);
}

const Op op_grid_multigrid = {
    .name = "grid_multigrid", .inputs = 4, .shape = multigrid_shape, .kernel = multigrid_kernel, .float64 = true};

/* grid_solve(matrices, k, load, factor, fixed_edges): u with A(k) u = load, and u = 0 on the fixed unknowns. */

static bool solve_shape(Node *node, Error *error) {
    Shape factor;
    node->shape = node->in[FIELD]->shape;
    if (is_solid(node))
        return check_coefficients(node, 1, error);
    return infer_factor_shape(node, &factor, error) &&
           (shape_equal(&factor, &node->in[FACTOR]->shape) ||
            fail(error, "the factor has shape %s, expected %s for this grid", shape_text(&node->in[FACTOR]->shape).text,
                 shape_text(&factor).text));
}

static bool solve_kernel(const Call *call) {
    if (is_solid(call->node)) {
        BilinearForm form = get_form(call->node, NULL);
        int64_t size = form_unknowns(&form);
        return report_multigrid_status(call, multigrid_solve(call->in[FACTOR], node_count(call->node->in[FACTOR]), size,
                                                             node_count(call->node) / size, size, 1, call->in[FIELD],
                                                             call->out));
    }
    const Dissection *plan = get_plan(call->node);
    int64_t load_count = plan ? node_count(call->node) / grid_unknowns(&plan->grid) : 0;
    double *scratch = get_scratch(plan, 0, load_count);
    if (scratch)
        ISA_DISPATCH(frontal_loops)->solve(plan, call->in[FACTOR], call->in[FIELD], load_count, call->out, scratch);
    return scratch;
}

static Node *solve_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input != COEFFICIENTS && input != FIELD)
        return NULL;
    Node *const *in = node->in;
    Node *adjoint = APPLY(graph, &op_grid_solve, &node->attributes, in[MATRICES], in[COEFFICIENTS], g, in[FACTOR]);
    return input == FIELD ? adjoint
                          : emit_neg(graph, APPLY(graph, &op_grid_sensitivity, NULL, in[MATRICES], adjoint, node));
}

const Op op_grid_solve = {.name = "grid_solve",
                          .inputs = 4,
                          .shape = solve_shape,
                          .kernel = solve_kernel,
                          .derive = solve_derive,
                          .linear = 1U << FIELD,
                          .float64 = true};

/* grid_apply(matrices, k, u): A(k) u, without boundary conditions. */

static bool apply_shape(Node *node, Error *error) {
    node->shape = node->in[FIELD]->shape;
    return check_coefficients(node, 0, error);
}

static bool apply_kernel(const Call *call) {
    BilinearForm form = get_form(call->node, call->in[MATRICES]);
    const double *u = call->in[FIELD];
    double *out = memset(call->out, 0, node_bytes(call->node));
    for (int64_t start = 0; start < node_count(call->node); start += form_unknowns(&form))
        ISA_DISPATCH(element_loops)->apply(&form, call->in[COEFFICIENTS], u + start, out + start);
    return true;
}

static Node *apply_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *const *in = node->in;
    if (input == FIELD)
        return APPLY(graph, &op_grid_apply, NULL, in[MATRICES], in[COEFFICIENTS], g);
    return input == COEFFICIENTS ? APPLY(graph, &op_grid_sensitivity, NULL, in[MATRICES], g, in[FIELD]) : NULL;
}

const Op op_grid_apply = {.name = "grid_apply",
                          .inputs = 3,
                          .shape = apply_shape,
                          .kernel = apply_kernel,
                          .derive = apply_derive,
                          .linear = 1U << COEFFICIENTS | 1U << FIELD,
                          .float64 = true};

/* grid_sensitivity(matrices, v, u): the gradient of v' A(k) u with respect to k, summed over the load cases. */

static bool sensitivity_shape(Node *node, Error *error) {
    const Shape *v = &node->in[OTHER_FIELD]->shape, *u = &node->in[FIELD]->shape;
    if (!check_form(node, 0, error))
        return false;
    if (!shape_equal(v, u))
        return fail(error, "the fields must have one shape, but are %s and %s", shape_text(v).text, shape_text(u).text);
    node->shape = get_coefficient_shape(node);
    return shape_check(&node->shape, error);
}

static bool sensitivity_kernel(const Call *call) {
    BilinearForm form = get_form(call->node, call->in[MATRICES]);
    const double *u = call->in[FIELD], *v = call->in[OTHER_FIELD];
    memset(call->out, 0, node_bytes(call->node));
    for (int64_t start = 0; start < node_count(call->node->in[FIELD]); start += form_unknowns(&form))
        ISA_DISPATCH(element_loops)->sensitivity(&form, u + start, v + start, call->out);
    return true;
}

static Node *sensitivity_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input == MATRICES)
        return NULL;
    return APPLY(graph, &op_grid_apply, NULL, node->in[MATRICES], g, node->in[input == FIELD ? OTHER_FIELD : FIELD]);
}

const Op op_grid_sensitivity = {.name = "grid_sensitivity",
                                .inputs = 3,
                                .shape = sensitivity_shape,
                                .kernel = sensitivity_kernel,
                                .derive = sensitivity_derive,
                                .linear = 1U << OTHER_FIELD | 1U << FIELD,
                                .float64 = true};
