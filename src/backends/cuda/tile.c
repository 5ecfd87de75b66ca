/* Tiling of reductions and products over threads. The choices depend only on the sizes, and fix the order of every
 * sum, so results are bitwise reproducible. */
#include "backends/cuda/work.h"

enum { MAX_LOOP_LENGTH = 16, TARGET_BLOCKS = 512, TERMS_PER_THREAD = 8, MAX_PARTS = 512 };
enum { TARGET_WARPS = 2048, MAX_SLICES = 8, MIN_WARPS = 4, STEPS_PER_SLICE = 2, STEPS_PER_PART = 4 };

/* Rounds n up to a power of two, at most `limit`. */
static int round_up_to_power_of_two(int64_t n, int limit) {
    int power = 1;
    while (power < n && power < limit)
        power *= 2;
    return power;
}

static ValueKind choose_reduction_kind(const Reduction *reduction) {
    if (reduction->inner && reduction->length == round_up_to_power_of_two(reduction->length, WARP * MAX_PACK_WIDTH))
        return VALUE_ROW;
    return reduction->length <= MAX_LOOP_LENGTH ? VALUE_LOOP : VALUE_REDUCE;
}

void tile_reduction(Value *value) {
    Reduction *r = &value->reduction;
    value->kind = choose_reduction_kind(r);
    if (value->kind != VALUE_REDUCE)
        return;
    const View *view = &value->operand[0].view;
    r->width = pack_width(r->inner ? r->length : r->results, MAX_PACK_WIDTH);
    int64_t steps = r->inner ? r->length / r->width : r->length, units = r->inner ? r->results : r->results / r->width;
    r->columns =
        r->inner ? 1 : round_up_to_power_of_two(min64(units, view->dim[view->rank - 1] / r->width), WARP / r->width);
    r->lanes = round_up_to_power_of_two(divide_up(steps, TERMS_PER_THREAD / 2), BLOCK / r->columns);
    value->blocks = divide_up(units, BLOCK / r->lanes);
    int64_t max_parts = steps / r->lanes / TERMS_PER_THREAD;
    if (max_parts > 2)
        value->parts = min64(max_parts, divide_up(TARGET_BLOCKS, value->blocks));
}

/* Sets m, n and k, and returns how many such matrix products there are. */
static int64_t compute_matrix_sizes(Product *p) {
    const Conv *c = &p->conv;
    int64_t pixels = p->examples * c->out_height * c->out_width;
    int64_t window = (int64_t)c->kernel_height * c->kernel_width * c->channels;
    if (p->role == ROLE_TRANSPOSED) {
        p->m = p->examples * divide_up(c->height, c->stride) * divide_up(c->width, c->stride);
        p->n = c->channels;
        p->k = divide_up(c->kernel_height, c->stride) * divide_up(c->kernel_width, c->stride) * c->filters;
        return p->groups * min64(c->stride, c->height) * min64(c->stride, c->width);
    }
    p->m = p->role == ROLE_FORWARD ? pixels : window;
    p->n = c->filters;
    p->k = p->role == ROLE_FORWARD ? window : pixels;
    return p->groups;
}

static void choose_tile(Product *p, DType dtype) {
    int width = round_up_to_power_of_two(p->n, WARP);
    p->columns = p->tensor_cores ? (int)max64(width / 4, 2) : round_up_to_power_of_two(p->n, 8);
    p->across = p->tensor_cores ? 4 : width / p->columns;
    int max_rows = dtype == FLOAT64 ? 2 : 4;
    p->rows =
        (int)max64(round_up_to_power_of_two(divide_up(p->m, WARP / p->across), max_rows), p->tensor_cores ? 2 : 1);
}

void tile_product(Value *value) {
    Product *p = &value->product;
    int64_t matrices = compute_matrix_sizes(p);
    choose_tile(p, value->dtype);
    int64_t tiles =
        matrices * divide_up(p->m, p->rows * WARP / p->across) * divide_up(p->n, (int64_t)p->columns * p->across);
    int64_t steps = divide_up(p->k, p->tensor_cores ? 16 : 4), target_splits = divide_up(TARGET_WARPS, tiles);
    p->slices = round_up_to_power_of_two(min64(target_splits, steps / STEPS_PER_SLICE), MAX_SLICES);
    p->warps = (int)max64(p->slices, MIN_WARPS);
    value->blocks = divide_up(tiles, p->warps / p->slices);
    int64_t parts = min64(min64(target_splits, steps / STEPS_PER_PART) / p->slices, MAX_PARTS);
    value->parts = parts > 2 ? parts : 1;
}
