/* Kernel fusion. A small kernel is bound by launch latency and a large one by memory bandwidth, so fewer kernels are
 * faster: a bias, an activation or a layer normalization is fused with its product, in registers. */
#include "backends/cuda/work.h"

/* A value costs one for itself and for each operand, with all that is inlined in it. That bounds a kernel's arrays. */
enum { MAX_INLINED_COST = 48, MAX_KERNEL_COST = MAX_ARRAYS };

static bool is_gather(const Value *value) {
    return value->kind >= VALUE_MAP && value->kind <= VALUE_LOOP;
}

/* An assignment reads only finished values, so that no variable is read after it has changed. */
static void count_readers(const Value *value) {
    for (int i = 0; i < value->operands; i++) {
        Value *source = value->operand[i].source;
        bool repeats = view_count(&value->operand[i].view) > source->total && source->total > 1;
        source->uses++;
        source->pinned |= repeats || value->variable || value->kind == VALUE_PRODUCT || value->kind == VALUE_HOST;
    }
}

static void choose_inlined(Value *value) {
    value->cost = 1 + value->operands;
    for (int i = 0; i < value->operands; i++) {
        const Value *source = value->operand[i].source;
        value->cost += source->inlined ? source->cost : 0;
    }
    bool scalar = value->total == 1 && value->kind == VALUE_MAP;
    value->inlined = is_gather(value) && !value->pinned && (value->uses == 1 || (scalar && value->uses > 1));
}

/* Moves the most costly operands to their own kernels until the value's cost is within the limit. */
static void limit_cost(Value *value) {
    for (choose_inlined(value); value->cost > MAX_INLINED_COST; choose_inlined(value)) {
        Value *largest = NULL;
        for (int i = 0; i < value->operands; i++) {
            Value *source = value->operand[i].source;
            largest = source->inlined && (!largest || source->cost > largest->cost) ? source : largest;
        }
        if (!largest)
            return;
        largest->inlined = false;
    }
}

static int find_latest_source_kernel(const Value *value) {
    int latest = -1;
    for (int i = 0; i < value->operands; i++) {
        const Value *source = value->operand[i].source;
        latest = (int)max64(latest, source->inlined ? find_latest_source_kernel(source) : source->kernel);
    }
    return latest;
}

/* Whether each thread reads only the operand's elements at the indices that it computes itself. */
static bool preserves_index(const Kernel *kernel, const Value *value, const Operand *operand) {
    const View *view = &operand->view;
    if ((value->kind != VALUE_MAP && value->kind != VALUE_ROW) || view->offset != 0)
        return false;
    if (view_is_dense(view))
        return view->dim[0] == operand->source->total;
    int last = view->rank - 1;
    return view_count(view) == kernel->total && operand->source->total * kernel->row == kernel->total &&
           view->dim[last] == kernel->row && view->stride[last] == 0 &&
           (last == 0 || (last == 1 && view->stride[0] == 1));
}

/* Whether the value reads the kernel's fused values, or else `variable`, only at the thread's own indices. */
static bool reads_own_indices(const Work *work, int index, const Value *variable, const Value *value,
                              bool is_index_preserved) {
    for (int i = 0; i < value->operands; i++) {
        const Value *source = value->operand[i].source;
        bool is_own_index = is_index_preserved && preserves_index(&work->kernel[index], value, &value->operand[i]);
        bool is_hazard = variable ? source == variable : source->kernel == index;
        if (source->inlined ? !reads_own_indices(work, index, variable, source, is_own_index)
                            : is_hazard && !is_own_index)
            return false;
    }
    return true;
}

/* Whether a row of this length lies in adjacent threads of one warp. */
static bool fits_row_in_warp(const Kernel *kernel, int64_t row) {
    const Value *first = kernel->first;
    if (kernel->row || first->kind == VALUE_REDUCE)
        return row == kernel->row;
    return first->kind != VALUE_PRODUCT || (row == first->product.n && row <= WARP);
}

static bool fits_in_kernel(const Kernel *kernel, const Value *value) {
    if (kernel->first->kind == VALUE_HOST || kernel->cost + value->cost > MAX_KERNEL_COST)
        return false;
    if (value->kind == VALUE_ROW)
        return value->total * value->reduction.length == kernel->total &&
               fits_row_in_warp(kernel, value->reduction.length);
    return is_gather(value) &&
           (value->total == kernel->total || (!value->variable && value->total * kernel->row == kernel->total));
}

static bool can_fuse(const Work *work, int index, const Value *value) {
    if (index < 0 || !fits_in_kernel(&work->kernel[index], value) || !reads_own_indices(work, index, NULL, value, true))
        return false;
    for (const Value *fused_value = work->kernel[index].first; value->variable && fused_value;
         fused_value = fused_value->next)
        if (!reads_own_indices(work, index, value->variable, fused_value, true))
            return false;
    return true;
}

static void use_array(Kernel *kernel, Value *array, bool written) {
    int slot = 0;
    while (slot < kernel->arrays && kernel->array[slot] != array)
        slot++;
    kernel->arrays += slot == kernel->arrays;
    kernel->array[slot] = array;
    kernel->written[slot] |= written;
}

static void record_reads(Work *work, int index, const Value *value) {
    for (int i = 0; i < value->operands; i++) {
        Value *source = value->operand[i].source;
        if (source->inlined) {
            record_reads(work, index, source);
        } else if (source->kind != VALUE_LITERAL && source->kernel != index) {
            source->stored = true;
            source->last_reader = (int)max64(source->last_reader, index);
            use_array(&work->kernel[index], source, false);
        }
    }
}

/* An assignment comes after every read of its variable, and after every step that can fail. */
static void assign_kernel(Work *work, Value *value, int last_on_host) {
    int index = find_latest_source_kernel(value);
    if (value->variable)
        index = (int)max64(index, max64(value->variable->last_reader, last_on_host));
    int64_t row = value->kind == VALUE_ROW ? value->reduction.length : 0;
    if (can_fuse(work, index, value)) {
        work->kernel[index].last->next = value;
    } else {
        index = work->kernels++;
        work->kernel[index] = (Kernel){.first = value, .total = value->total * max64(row, 1)};
    }
    Kernel *kernel = &work->kernel[index];
    kernel->last = value;
    kernel->cost += value->cost;
    kernel->row = max64(kernel->row, row);
    value->kernel = index;
    record_reads(work, index, value);
}

static int choose_width(const Kernel *kernel) {
    enum { MIN_VECTORIZED_ELEMENTS = 1 << 15 }; /* too few to fill the GPU even at one a thread */
    const Value *first = kernel->first;
    if (first->kind == VALUE_PRODUCT)
        return pack_width(first->product.n, MAX_PACK_WIDTH);
    if (first->kind == VALUE_REDUCE)
        return first->reduction.inner ? 1 : first->reduction.width;
    if (kernel->row)
        return pack_width(kernel->row, MAX_PACK_WIDTH);
    return kernel->total < MIN_VECTORIZED_ELEMENTS ? 1 : pack_width(kernel->total, MAX_PACK_WIDTH);
}

static void finish_kernel(Kernel *kernel) {
    kernel->width = choose_width(kernel);
    for (Value *fused_value = kernel->first; fused_value; fused_value = fused_value->next) {
        fused_value->stored |= fused_value->output || fused_value->kind == VALUE_HOST;
        kernel->writes_output |= fused_value->output;
        if (fused_value->stored || fused_value->variable)
            use_array(kernel, fused_value->variable ? fused_value->variable : fused_value, true);
    }
}

bool group_values(Work *work, Error *error) {
    size_t max_kernel_count = 1;
    for (int i = 0; i < work->values; i++)
        count_readers(&work->value[i]);
    for (int i = 0; i < work->values; i++)
        limit_cost(&work->value[i]);
    for (int i = 0; i < work->values; i++)
        max_kernel_count += work->value[i].operands && !work->value[i].inlined;
    work->kernel = calloc(max_kernel_count, sizeof(Kernel));
    if (!work->kernel)
        return fail(error, "not enough memory");
    for (int i = 0, last_on_host = -1; i < work->values; i++) {
        Value *value = &work->value[i];
        if (value->operands && !value->inlined)
            assign_kernel(work, value, last_on_host);
        last_on_host = value->kind == VALUE_HOST ? value->kernel : last_on_host;
    }
    for (int i = 0; i < work->kernels; i++)
        finish_kernel(&work->kernel[i]);
    return true;
}
