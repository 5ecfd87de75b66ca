/* The ray transform and its adjoint (physics/ray.h), each of which is the other's derivative.
 * `views` has one row (a, b, c, da, db, dc) per view. It is a constant without a derivative. */
#include "core/threads.h"
#include "ops/registry.h"
#include "physics/ray.h"

enum { VALUES, VIEWS };

#define EXAMPLE_VIEWS "{ values = { { 1, 0.25, -0.5, 0, 0, -1 }, { 0.75, -1, 1, 0.0625, 0.0625, -1.25 } } }"

static bool is_valid_side(int64_t side) {
    return side >= 1 && side <= RAY_MAX_SIDE;
}

static bool check_scan(const Node *node, const Shape *image, const Shape *sinogram, Error *error) {
    const Shape *views = &node->in[VIEWS]->shape;
    if (views->rank != 2 || views->dim[1] != PENCIL_TERMS || views->dim[0] > RAY_MAX_VIEWS)
        return fail(error, "the views must be at most %d rows of %d elements, but are %s", RAY_MAX_VIEWS, PENCIL_TERMS,
                    shape_text(views).text);
    if (image->rank != 2 || !is_valid_side(image->dim[0]) || !is_valid_side(image->dim[1]))
        return fail(error, "the image must have two axes of 1 to %d pixels, but is %s", RAY_MAX_SIDE,
                    shape_text(image).text);
    if (sinogram->rank != 2 || sinogram->dim[0] != views->dim[0] || !is_valid_side(sinogram->dim[1]))
        return fail(error, "the sinogram must have a row for each view and 1 to %d detectors, but is %s", RAY_MAX_SIDE,
                    shape_text(sinogram).text);
    return true;
}

static const RayLoops *get_ray_loops(const Call *call) {
    return call->node->dtype == FLOAT64 ? ISA_DISPATCH(ray_float64) : ISA_DISPATCH(ray_float32);
}

static Pencil get_pencil(const Call *call, int64_t view) {
    double term[PENCIL_TERMS];
    for (int i = 0; i < PENCIL_TERMS; i++)
        term[i] = element_get(call->in[VIEWS], call->node->dtype, view * PENCIL_TERMS + i);
    return (Pencil){term[0], term[1], term[2], term[3], term[4], term[5]};
}

static bool run_ray_loop(const Call *call, bool (*loop)(const Scan *, const void *, void *)) {
    bool projects = loop == get_ray_loops(call)->project, whole_views = loop == get_ray_loops(call)->backproject;
    const Shape *input = &call->node->in[VALUES]->shape, *result = &call->node->shape;
    const Shape *image = projects ? input : result, *sinogram = projects ? result : input;
    Bundle *bundles = thread_scratch(SCRATCH_OP, (size_t)sinogram->dim[0] * BUNDLES_PER_VIEW * sizeof(Bundle));
    if (!bundles)
        return false;
    Scan scan = {(int)image->dim[0], (int)image->dim[1], 0, bundles};
    int detectors = (int)sinogram->dim[1];
    for (int64_t view = 0; view < sinogram->dim[0]; view++) {
        if (whole_views)
            bundles[scan.count++] = (Bundle){get_pencil(call, view), view * detectors, detectors, false};
        else
            scan.count += pencil_split(get_pencil(call, view), view * detectors, detectors, bundles + scan.count);
    }
    return loop(&scan, call->in[VALUES], call->out);
}

/* radon(image, views, detectors) */

static bool project_shape(Node *node, Error *error) {
    if (node->attributes.count != 1)
        return fail(error, "expected the number of detectors");
    node->shape = SHAPE(node->in[VIEWS]->shape.dim[0], node->attributes.at[0]);
    return check_scan(node, &node->in[VALUES]->shape, &node->shape, error);
}

static bool project_kernel(const Call *call) {
    return run_ray_loop(call, get_ray_loops(call)->project);
}

static Node *project_derive(Graph *graph, Node *node, Node *g, int input) {
    const int64_t *size = node->in[VALUES]->shape.dim;
    return input == VALUES ? APPLY(graph, &op_radon_adjoint, ATTRIBUTES(size[0], size[1]), g, node->in[VIEWS]) : NULL;
}

const Op op_radon = {.name = "radon",
                     .inputs = 2,
                     .shape = project_shape,
                     .kernel = project_kernel,
                     .derive = project_derive,
                     .example = "{ 3, 4 }, " EXAMPLE_VIEWS ", 5",
                     .linear = 1U << VALUES};

/* radon_adjoint(sinogram, views, rows, columns) */

static bool backward_shape(Node *node, Error *error) {
    if (node->attributes.count != 2)
        return fail(error, "expected the rows and columns of the image");
    node->shape = SHAPE(node->attributes.at[0], node->attributes.at[1]);
    return check_scan(node, &node->shape, &node->in[VALUES]->shape, error);
}

static bool adjoint_kernel(const Call *call) {
    return run_ray_loop(call, get_ray_loops(call)->adjoint);
}

static Node *adjoint_derive(Graph *graph, Node *node, Node *g, int input) {
    int64_t detectors = node->in[VALUES]->shape.dim[1];
    return input == VALUES ? APPLY(graph, &op_radon, ATTRIBUTES(detectors), g, node->in[VIEWS]) : NULL;
}

const Op op_radon_adjoint = {.name = "radon_adjoint",
                             .inputs = 2,
                             .shape = backward_shape,
                             .kernel = adjoint_kernel,
                             .derive = adjoint_derive,
                             .example = "{ 2, 5 }, " EXAMPLE_VIEWS ", 3, 4",
                             .linear = 1U << VALUES};

/* radon_backproject(sinogram, views, rows, columns): the last step of filtered back-projection. The adjoint would cause
 * moire artifacts, since the sum of its weights varies between pixels. */

static bool backproject_kernel(const Call *call) {
    return run_ray_loop(call, get_ray_loops(call)->backproject);
}

static Node *backproject_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)node, (void)g, (void)input;
    return graph_fail(graph, "radon: filtered back-projection has no derivative; use the operator's adjoint, or put "
                             "bgi.stop_gradient around it");
}

const Op op_radon_backproject = {.name = "radon_backproject",
                                 .inputs = 2,
                                 .shape = backward_shape,
                                 .kernel = backproject_kernel,
                                 .derive = backproject_derive};
