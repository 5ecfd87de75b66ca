#include "kernels/fused_loop.h"

#include "core/threads.h"

#include <string.h>

/* In bytes of the widest value: the size of a task, and the size above which arrays are unlikely to be in cache. */
enum { TASK_BYTES = 128 << 10, PREFETCH_THRESHOLD_BYTES = 256 << 10 };

/* Up to this many operations, the hardware prefetcher is faster than software prefetching. */
enum { PREFETCH_THRESHOLD_OPS = 7 };

typedef struct {
    const FusedLoop *fused_loop;
    const Loops *loops;
    char *const *arrays;
    int64_t size;        /* bytes per element */
    int64_t total, task; /* units in all, and per task */
} Job;

/* The state of one value in a task. The tile that starts at unit u is at start + u pitch, or at `start`, its
 * block, if it is gathered. */
typedef struct Value {
    LoopOpKind kind;
    char *data, *start;
    int64_t pitch, width;
    const struct Value *operand[MAX_OPERANDS];
    void (*apply)(int64_t count, const void *a, const void *b, const void *c, void *out);
    uintptr_t prefetch_start; /* unit u prefetches the address prefetch_start + u prefetch_pitch */
    double prefetch_pitch;
    const LoopOp *definition;
    int64_t valid_until; /* a gathered block is valid up to this unit */
    int64_t units;       /* covered by `box` */
    Box box;
} Value;

LoopOp fused_loop_make_read(const View *view, int64_t stride, bool batched, int array, int64_t width) {
    View merged = view_batched(view, batched ? 2 : 1, stride);
    bool dense = merged.rank == 1 && merged.stride[0] == 1;
    return (LoopOp){dense ? LOOP_OP_LOAD : LOOP_OP_GATHER, .array = array, .width = width, .view = merged};
}

/* Returns the period in units of a gathered row, such as a bias, or 1 if there is none or it exceeds max_units. */
static int64_t find_row_period(const FusedLoop *fused_loop, int64_t max_units) {
    for (const LoopOp *loop_op = fused_loop->ops; loop_op < fused_loop->ops + fused_loop->op_count; loop_op++)
        if (loop_op->kind == LOOP_OP_GATHER && loop_op->view.rank == 2 && loop_op->view.stride[0] == 0) {
            int64_t period = loop_op->view.dim[1] / gcd64(loop_op->view.dim[1], loop_op->width);
            return period <= max_units ? period : 1;
        }
    return 1;
}

/* A tile is a multiple of the reduction or row period if possible, and secondarily of the vector length. */
void fused_loop_choose_tile(FusedLoop *fused_loop, int64_t bytes) {
    enum { LANES = 16 };
    int64_t max_units = bytes / ((int64_t)dtype_size(fused_loop->dtype) * fused_loop->max_width);
    int64_t period = fused_loop->reduction_units == 1          ? find_row_period(fused_loop, max_units)
                     : fused_loop->reduction_units < max_units ? fused_loop->reduction_units
                                                               : 1;
    int64_t vectors = period * LANES / gcd64(period, LANES);
    fused_loop->tile_units = max_units - max_units % (vectors <= max_units ? vectors : period);
}

/* Tiling restarts at each segment, so that the summation order does not depend on an example's index in the batch. */
static int64_t get_segment_units(const FusedLoop *fused_loop) {
    return max64(fused_loop->tile_units, fused_loop->reduction_units);
}

/* Returns the number of consecutive units over which a gather yields identical tiles, or zero. */
static int64_t count_invariant_units(const FusedLoop *fused_loop, const LoopOp *loop_op) {
    const View *view = &loop_op->view;
    int axis = view->rank - 1;
    int64_t period = view->stride[axis] == 0 || axis == 0 ? 1 : view->dim[axis--], width = loop_op->width;
    int64_t run = view->dim[axis] * period;
    if (view->stride[axis] != 0 || (axis > 0 && (run < 2 * fused_loop->tile_units * width || run % width != 0)) ||
        fused_loop->tile_units * width % period != 0 || get_segment_units(fused_loop) * width % period != 0)
        return 0;
    return axis == 0 ? INT64_MAX : run / width;
}

bool fused_loop_is_invariant(const FusedLoop *fused_loop, const LoopOp *loop_op) {
    return loop_op->kind == LOOP_OP_GATHER && count_invariant_units(fused_loop, loop_op) > 0;
}

static void gather_tile(const Job *job, Value *value, int64_t begin, int64_t end) {
    const LoopOp *loop_op = value->definition;
    const View *view = &loop_op->view;
    int64_t first = begin * loop_op->width, row_length = view->dim[view->rank - 1];
    /* A tile within one contiguous row, as of an image that the examples share, is read in place. */
    if (view->stride[view->rank - 1] == 1 && row_length > job->fused_loop->tile_units * loop_op->width &&
        first % row_length + (end - begin) * loop_op->width <= row_length) {
        value->data = job->arrays[loop_op->array] + view_index(view, first) * job->size;
        return;
    }
    value->data = value->start;
    view_gather(view, job->loops, (size_t)job->size, first, end * loop_op->width, job->arrays[loop_op->array],
                value->data);
    int64_t run = end - begin == job->fused_loop->tile_units ? count_invariant_units(job->fused_loop, loop_op) : 0;
    value->valid_until = run ? begin - begin % run + run : 0;
}

static const Box *update_box(Value *value, int64_t units) {
    const View *view = &value->definition->view;
    for (int axis = 0; value->units != units && axis < view->rank; axis++) {
        value->box.dim[axis + BOX_RANK - view->rank] = view->dim[axis] * (axis == 0 ? units : 1);
        value->box.stride[axis + BOX_RANK - view->rank] = view->stride[axis];
    }
    value->units = units;
    return &value->box;
}

/* The hardware prefetcher cannot track many arrays that are each read in short bursts. */
static void prefetch_next(const Value *value, int64_t begin, int64_t end) {
    uintptr_t stop = value->prefetch_start + (uintptr_t)(int64_t)((double)end * value->prefetch_pitch);
    for (uintptr_t address = value->prefetch_start + (uintptr_t)(int64_t)((double)begin * value->prefetch_pitch);
         address < stop; address += ALIGNMENT)
        __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr): may be out of bounds */
}

static void run_loop_op(const Job *job, Value *value, int64_t begin, int64_t end) {
    const LoopOp *loop_op = value->definition;
    const char *from = value->operand[0]->data;
    if (value->kind == LOOP_OP_APPLY_ROWS) {
        job->loops->by_rows[loop_op->op]((end - begin) * loop_op->view.dim[0], loop_op->view.dim[1], from,
                                         value->operand[1]->data, value->data);
    } else if (value->kind == LOOP_OP_GATHER) {
        gather_tile(job, value, begin, end);
    } else if (value->kind == LOOP_OP_BROADCAST) {
        job->loops->gather(update_box(value, end - begin), from + loop_op->view.offset * job->size, value->data);
    } else if (value->kind == LOOP_OP_REDUCE) {
        memset(value->data, 0, (size_t)((end - begin) * value->width * job->size));
        job->loops->accumulate(update_box(value, end - begin), from, value->data);
    } else {
        view_add(&loop_op->view, job->loops, (size_t)job->size, begin * value->width, end * value->width, from,
                 job->arrays[loop_op->array]);
    }
}

static void run_tile(const Job *job, Value *values, int64_t begin, int64_t end) {
    for (Value *value = values, *stop = values + job->fused_loop->op_count; value < stop; value++) {
        if (value->pitch)
            value->data = value->start + begin * value->pitch;
        if (value->prefetch_start)
            prefetch_next(value, begin, end);
        if (value->kind == LOOP_OP_APPLY)
            value->apply((end - begin) * value->width, value->operand[0]->data, value->operand[1]->data,
                         value->operand[2]->data, value->data);
        else if (value->kind != LOOP_OP_LOAD && end > value->valid_until)
            run_loop_op(job, value, begin, end);
    }
}

/* A view may traverse one index of its first axis in any order, so prefetches run one whole index ahead. */
static void configure_prefetch(const Job *job, const LoopOp *loop_op, Value *value) {
    const View *view = &loop_op->view;
    int64_t step = value->pitch ? 1 : view_count(view) / view->dim[0], stride = value->pitch ? 1 : view->stride[0];
    if (stride <= 0 || stride > step || stride * job->size > TASK_BYTES)
        return;
    value->prefetch_pitch = (double)(loop_op->width * stride * job->size) / (double)step;
    value->prefetch_start = (uintptr_t)(value->pitch ? value->start : job->arrays[loop_op->array]) +
                            (uintptr_t)((double)job->fused_loop->tile_units * value->prefetch_pitch) +
                            (uintptr_t)(stride * job->size & -ALIGNMENT);
}

static void initialize_value(const Job *job, Value *values, int index, char *blocks) {
    const LoopOp *loop_op = &job->fused_loop->ops[index];
    Value *value = &values[index];
    /* Fields are set one by one, since clearing the whole struct costs as much as a small tile. */
    value->kind = loop_op->kind;
    value->data = value->start = blocks + loop_op->block;
    value->pitch = value->valid_until = value->units = 0;
    value->width = loop_op->width;
    value->apply = job->loops->pointwise[loop_op->op];
    value->prefetch_start = 0;
    value->definition = loop_op;
    value->box = (Box){.dim = {1, 1, 1}};
    for (int i = 0; i < MAX_OPERANDS; i++)
        value->operand[i] = &values[loop_op->operand[i]];
    if (loop_op->array < 0 || loop_op->kind == LOOP_OP_ACCUMULATE)
        return;
    if (loop_op->kind != LOOP_OP_GATHER) {
        value->start =
            job->arrays[loop_op->array] + (loop_op->kind == LOOP_OP_LOAD ? loop_op->view.offset * job->size : 0);
        value->pitch = loop_op->width * job->size;
    }
    if (job->total * job->fused_loop->max_width * job->size > PREFETCH_THRESHOLD_BYTES &&
        job->fused_loop->op_count > PREFETCH_THRESHOLD_OPS)
        configure_prefetch(job, loop_op, value);
}

/* A multiple of reduction_units corresponds to whole indices of each sum's first axis. */
static void clear_sums(const Job *job, int64_t begin, int64_t end) {
    const FusedLoop *fused_loop = job->fused_loop;
    for (const LoopOp *loop_op = fused_loop->ops; loop_op < fused_loop->ops + fused_loop->op_count; loop_op++)
        if (loop_op->kind == LOOP_OP_ACCUMULATE) {
            const View *view = &loop_op->view;
            int64_t bytes =
                view->dim[0] / (fused_loop->units / fused_loop->reduction_units) * view->stride[0] * job->size;
            memset(job->arrays[loop_op->array] + begin / fused_loop->reduction_units * bytes, 0,
                   (size_t)((end - begin) / fused_loop->reduction_units * bytes));
        }
}

static bool run_task(void *context, int64_t index) {
    const Job *job = context;
    const FusedLoop *fused_loop = job->fused_loop;
    char *blocks =
        thread_scratch(SCRATCH_TASK, fused_loop->scratch_bytes + (size_t)fused_loop->op_count * sizeof(Value));
    if (!blocks)
        return false;
    Value *values = (Value *)(blocks + fused_loop->scratch_bytes);
    for (int i = 0; i < fused_loop->op_count; i++)
        initialize_value(job, values, i, blocks);
    int64_t first = index * job->task, last = min64(job->total, first + job->task);
    clear_sums(job, first, last);
    for (int64_t segment_units = get_segment_units(fused_loop); first < last; first += segment_units)
        for (int64_t begin = first, end = min64(last, first + segment_units); begin < end;
             begin += fused_loop->tile_units)
            run_tile(job, values, begin, min64(end, begin + fused_loop->tile_units));
    return true;
}

bool fused_loop_run(const FusedLoop *fused_loop, int64_t count, void *const arrays[]) {
    Job job = {fused_loop, get_loops(fused_loop->dtype), (char *const *)arrays, (int64_t)dtype_size(fused_loop->dtype),
               .total = count * fused_loop->units};
    job.task = round_up(compute_task_size(job.total, TASK_BYTES / (job.size * fused_loop->max_width)),
                        get_segment_units(fused_loop));
    return parallel_for(divide_up(job.total, job.task), run_task, &job);
}

bool pointwise_run(Pointwise op, DType dtype, int operands, const View views[], int64_t count, const void *const in[],
                   const size_t stride[], void *out) {
    LoopOp loop_ops[MAX_OPERANDS + 1];
    void *arrays[MAX_OPERANDS + 1];
    loop_ops[operands] = (LoopOp){LOOP_OP_APPLY, op, .array = operands, .width = 1};
    arrays[operands] = out;
    for (int i = 0; i < operands; i++) {
        loop_ops[i] = fused_loop_make_read(&views[i], (int64_t)(stride[i] / dtype_size(dtype)), count > 1, i, 1);
        loop_ops[i].block = (size_t)i * MAX_TILE_BYTES;
        loop_ops[operands].operand[i] = i;
        arrays[i] = (void *)in[i];
    }
    FusedLoop fused_loop = {dtype,
                            operands + 1,
                            loop_ops,
                            view_count(&views[0]),
                            .reduction_units = 1,
                            .max_width = 1,
                            .scratch_bytes = (size_t)operands * MAX_TILE_BYTES};
    fused_loop_choose_tile(&fused_loop, MAX_TILE_BYTES);
    return fused_loop_run(&fused_loop, count, arrays);
}
