#include "kernels/view.h"

#include "core/threads.h"

#include <string.h>

enum { ELEMENTS_PER_TASK = 1 << 16 };

View view_contiguous(const Shape *shape) {
    return view_broadcast(shape, shape);
}

View view_broadcast(const Shape *from, const Shape *to) {
    View view = {.rank = to->rank};
    int64_t stride = 1;
    for (int axis = to->rank - 1, source_axis = from->rank - 1; axis >= 0; axis--, source_axis--) {
        int64_t size = source_axis >= 0 ? from->dim[source_axis] : 1;
        view.dim[axis] = to->dim[axis];
        view.stride[axis] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return view;
}

Shape view_shape(const View *view) {
    Shape shape = {.rank = view->rank};
    for (int axis = 0; axis < view->rank; axis++)
        shape.dim[axis] = view->dim[axis];
    return shape;
}

int64_t view_count(const View *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->dim[axis];
    return count;
}

bool view_equal(const View *a, const View *b) {
    size_t bytes = (size_t)a->rank * sizeof a->dim[0];
    return a->rank == b->rank && a->offset == b->offset && memcmp(a->dim, b->dim, bytes) == 0 &&
           memcmp(a->stride, b->stride, bytes) == 0;
}

static void append_axis(View *view, int64_t size, int64_t stride) {
    int last = view->rank - 1;
    if (size == 1)
        return;
    if (view->dim[last] != 1 && view->stride[last] != size * stride)
        view->dim[last = view->rank++] = 1;
    view->dim[last] *= size;
    view->stride[last] = stride;
}

View view_batched(const View *view, int64_t count, int64_t stride) {
    View merged = {1, view->offset, {1}, {1}};
    append_axis(&merged, count, stride);
    for (int axis = 0; axis < view->rank; axis++)
        append_axis(&merged, view->dim[axis], view->stride[axis]);
    return merged;
}

View view_tiled(const View *view, int64_t length) {
    View merged = view_batched(view, 1, 0), part = merged, untiled = {merged.rank + 1, merged.offset, {1}, {length}};
    part.dim[0] = 1;
    if (merged.dim[0] * merged.stride[0] == length && view_fits(&part, merged.stride[0]))
        return merged;
    memcpy(untiled.dim + 1, merged.dim, (size_t)merged.rank * sizeof merged.dim[0]);
    memcpy(untiled.stride + 1, merged.stride, (size_t)merged.rank * sizeof merged.stride[0]);
    return untiled;
}

bool view_is_dense(const View *view) {
    View merged = view_batched(view, 1, 0);
    return merged.rank == 1 && merged.stride[0] == 1;
}

bool view_fits(const View *view, int64_t length) {
    int64_t min_index = view->offset, max_index = view->offset;
    for (int axis = 0; axis < view->rank && min_index >= 0 && max_index < length; axis++) {
        if (view->stride[axis] < -MAX_ELEMENTS || view->stride[axis] > MAX_ELEMENTS)
            return false;
        *(view->stride[axis] < 0 ? &min_index : &max_index) += (view->dim[axis] - 1) * view->stride[axis];
    }
    return min_index >= 0 && max_index < length;
}

int64_t view_index(const View *view, int64_t element) {
    int64_t index = view->offset;
    for (int axis = view->rank - 1; axis > 0; element /= view->dim[axis--])
        index += element % view->dim[axis] * view->stride[axis];
    return index + element * view->stride[0]; /* the first axis continues past its size, as across examples */
}

/* A traversal decomposes a range of a view into boxes, and calls a vector loop on each. */
typedef struct {
    const View *view;
    void (*loop)(const Box *box, const void *from, void *to);
    bool gathering;
    int64_t size, inner[VIEW_RANK]; /* bytes per element; elements per index of each axis */
    char *strided, *dense;
} Traversal;

static void traverse_full_slices(Traversal *traversal, int axis, int64_t steps, int64_t index) {
    const View *view = traversal->view;
    if (view->rank - axis > BOX_RANK) {
        for (int64_t i = 0; i < steps; i++)
            traverse_full_slices(traversal, axis + 1, view->dim[axis + 1], index + i * view->stride[axis]);
        return;
    }
    Box box = {{1, 1, 1}, {0, 0, 0}};
    for (int inner_axis = axis; inner_axis < view->rank; inner_axis++) {
        box.dim[inner_axis + BOX_RANK - view->rank] = inner_axis == axis ? steps : view->dim[inner_axis];
        box.stride[inner_axis + BOX_RANK - view->rank] = view->stride[inner_axis];
    }
    char *strided = traversal->strided + index * traversal->size;
    traversal->loop(&box, traversal->gathering ? strided : traversal->dense,
                    traversal->gathering ? traversal->dense : strided);
    traversal->dense += steps * traversal->inner[axis] * traversal->size;
}

static void traverse_range(Traversal *traversal, int axis, int64_t begin, int64_t end, int64_t index) {
    int64_t inner = traversal->inner[axis], stride = traversal->view->stride[axis];
    while (begin < end) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no axis is empty */
        int64_t step = begin / inner, start = step * inner, full_slices = begin == start ? (end - begin) / inner : 0;
        int64_t stop = full_slices ? begin + full_slices * inner : min64(end, start + inner);
        if (full_slices)
            traverse_full_slices(traversal, axis, full_slices, index + step * stride);
        else
            traverse_range(traversal, axis + 1, begin - start, stop - start, index + step * stride);
        begin = stop;
    }
}

static void traverse_view(Traversal *traversal, int64_t begin, int64_t end) {
    int64_t inner = 1;
    for (int axis = traversal->view->rank - 1; axis >= 0; inner *= traversal->view->dim[axis--])
        traversal->inner[axis] = inner;
    traverse_range(traversal, 0, begin, end, traversal->view->offset);
}

void view_gather(const View *view, const Loops *loops, size_t size, int64_t begin, int64_t end, const void *strided,
                 void *dense) {
    traverse_view(&(Traversal){view, loops->gather, true, (int64_t)size, {0}, (char *)strided, dense}, begin, end);
}

void view_add(const View *view, const Loops *loops, size_t size, int64_t begin, int64_t end, const void *dense,
              void *strided) {
    traverse_view(&(Traversal){view, loops->accumulate, false, (int64_t)size, {0}, strided, (char *)dense}, begin, end);
}

typedef struct {
    const View *view;
    DType dtype;
    const char *dense;
    void *strided;
    int64_t total, per_task;
} Accumulation;

static bool accumulate_task(void *context, int64_t part) {
    const Accumulation *job = context;
    int64_t begin = part * job->per_task;
    size_t size = dtype_size(job->dtype);
    view_add(job->view, get_loops(job->dtype), size, begin, min64(job->total, begin + job->per_task),
             job->dense + (size_t)begin * size, job->strided);
    return true;
}

void view_accumulate(const View *view, DType dtype, const void *dense, void *strided) {
    Accumulation job = {view, dtype, dense, strided, .total = view_count(view)};
    /* Indices of the first axis write disjoint elements, unless its stride is zero. */
    job.per_task = view->stride[0] ? round_up(ELEMENTS_PER_TASK, job.total / view->dim[0]) : job.total;
    parallel_for(divide_up(job.total, job.per_task), accumulate_task, &job);
}
