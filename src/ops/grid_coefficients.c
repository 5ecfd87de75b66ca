/* Operations that convert a material field to the coefficients of a grid's cells. */
#include "ops/registry.h"
#include "physics/elements.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* grid_average(nodes): each cell's mean of its four corners. grid_average_adjoint(cells): the transpose. */

static bool infer_resized_shape(Node *node, int change, Error *error) {
    const Shape *actual = &node->in[0]->shape;
    if (node->attributes.count != 0)
        return fail(error, "takes no attributes");
    if (actual->rank != 2 || min64(actual->dim[0], actual->dim[1]) + change < 1 || shape_count(actual) > MAX_UNKNOWNS)
        return fail(error, "expected a field of one cell or more and at most %d values, but got %s", MAX_UNKNOWNS,
                    shape_text(actual).text);
    node->shape = SHAPE(actual->dim[0] + change, actual->dim[1] + change);
    return true;
}

static Grid get_grid(const Node *nodes) {
    return (Grid){(int)nodes->shape.dim[0], (int)nodes->shape.dim[1], 1, 0};
}

static bool average_shape(Node *node, Error *error) {
    return infer_resized_shape(node, -1, error);
}

static bool average_kernel(const Call *call) {
    Grid grid = get_grid(call->node->in[0]);
    ISA_DISPATCH(element_loops)->average(&grid, call->in[0], call->out);
    return true;
}

static Node *average_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)node, (void)input;
    return APPLY(graph, &op_grid_average_adjoint, NULL, g);
}

const Op op_grid_average = {.name = "grid_average",
                            .inputs = 1,
                            .shape = average_shape,
                            .kernel = average_kernel,
                            .derive = average_derive,
                            .example = "{ 3, 4 }",
                            .linear = 1,
                            .float64 = true};

static bool spread_shape(Node *node, Error *error) {
    return infer_resized_shape(node, 1, error);
}

static bool spread_kernel(const Call *call) {
    Grid grid = get_grid(call->node);
    ISA_DISPATCH(element_loops)->average_adjoint(&grid, call->in[0], call->out);
    return true;
}

static Node *spread_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)node, (void)input;
    return APPLY(graph, &op_grid_average, NULL, g);
}

const Op op_grid_average_adjoint = {.name = "grid_average_adjoint",
                                    .inputs = 1,
                                    .shape = spread_shape,
                                    .kernel = spread_kernel,
                                    .derive = spread_derive,
                                    .example = "{ 3, 4 }",
                                    .linear = 1,
                                    .float64 = true};

/* grid_check_range(x, range): returns x, and fails the example if an element is outside RANGES[range]. The Lua library
 * refers to the ranges by index. */

static const struct {
    double low, high;
    const char *message;
} RANGES[] = {
    {DBL_MIN, DBL_MAX, "the conductivity must be positive and finite everywhere"},
    {-1 + DBL_EPSILON, 1 - DBL_EPSILON,
     "the conductivity must be positive definite: mixed^2 < down * across everywhere"},
    {0, DBL_MAX, "the reaction must be finite and at least 0 everywhere"},
    {0, DBL_MAX, "the transfer coefficient must be finite and at least 0 everywhere"},
    {DBL_MIN, DBL_MAX, "the storage must be positive and finite everywhere"},
    {DBL_MIN, DBL_MAX, "the shear modulus must be positive and finite everywhere"},
    {-1 + DBL_EPSILON, 0.5, "Poisson's ratio must be above -1 and at most 0.5 everywhere"},
    {-1 + DBL_EPSILON, 0.5 - DBL_EPSILON,
     "Poisson's ratio must be above -1 and, in plane strain, below 0.5 everywhere"},
    {DBL_MIN, DBL_MAX, "fbp: the sinogram is truncated: the object must stay within the detector"},
    {-1 + DBL_EPSILON, 0.5 - DBL_EPSILON, "Poisson's ratio must be above -1 and, in 3-D, below 0.5 everywhere"},
    {DBL_MIN, DBL_MAX, "the contact impedance must be positive and finite on every electrode"},
    {DBL_EPSILON, DBL_MAX, "the conductivity must be positive definite everywhere"},
};

static bool require_shape(Node *node, Error *error) {
    node->shape = node->in[0]->shape;
    return (node->attributes.count == 1 && node->attributes.at[0] >= 0 && node->attributes.at[0] < LENGTH(RANGES)) ||
           fail(error, "expected one range index from 0 to %d", LENGTH(RANGES) - 1);
}

static bool require_kernel(const Call *call) {
    int64_t count = node_count(call->node), range = call->node->attributes.at[0];
    double *out = memcpy(call->out, call->in[0], node_bytes(call->node));
    if (ISA_DISPATCH(element_loops)->all_in_range(count, out, RANGES[range].low, RANGES[range].high))
        return true;
    for (int64_t i = 0; i < count; i++)
        out[i] = NAN;
    if (!*call->failure)
        *call->failure = RANGES[range].message;
    return true;
}

static Node *require_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)graph, (void)node, (void)input;
    return g;
}

const Op op_grid_check_range = {.name = "grid_check_range",
                                .inputs = 1,
                                .shape = require_shape,
                                .kernel = require_kernel,
                                .derive = require_derive,
                                .float64 = true};
