/* Generates a kernel's CUDA C++. The source is a struct Job, with a function for each value that the kernel reads or
 * computes, built from the macros of device/values.cuh, followed by one of the three kernel bodies of device/.
 * Functions are numbered within the kernel, so that equal kernels have equal source and are compiled once. */
#include "backends/cuda/work.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    FILE *text;
    const Work *work;
    int index, functions;
    int *reader, *producer; /* by value: the function that reads it, and the one that computes a fused value; or 0 */
} Writer;

#define WRITE(...) (void)fprintf(writer->text, __VA_ARGS__)
#define LONG "%" PRId64

static const char *const pointwise_names[] = {
#define POINTWISE(name, ...) #name,
#include "kernels/pointwise.def"
#undef POINTWISE
};

static const char *get_type_name(const Value *value) {
    return value->dtype == FLOAT64 ? "double" : "float";
}

static const char *get_combiner_name(const Value *value) {
    return value->reduction.maximum ? "Max" : "Sum";
}

static int find_array_slot(const Writer *writer, const Value *array) {
    int slot = 0;
    while (writer->work->kernel[writer->index].array[slot] != array)
        slot++;
    return slot;
}

/* The number of consecutive elements, from a multiple of that number, that are contiguous and aligned or all equal. */
static int get_vector_width(const View *view) {
    int last = view->rank - 1;
    int64_t bits = view->dim[last];
    if (view->stride[last] != 0 && view->stride[last] != 1)
        return 1;
    for (int axis = 0; view->stride[last] && axis <= last; axis++)
        bits |= axis < last ? view->stride[axis] : view->offset;
    return pack_width(bits, MAX_PACK_WIDTH);
}

static int write_reader(Writer *writer, const Value *value);

static int write_operand(Writer *writer, const Operand *operand) {
    const View *view = &operand->view;
    int source = write_reader(writer, operand->source);
    if (view->offset == 0 && view_is_dense(view))
        return source;
    WRITE("VIEW(f%d, %s, f%d, %d, %d, " LONG "u", ++writer->functions, get_type_name(operand->source), source,
          get_vector_width(view), view->stride[view->rank - 1] == 0, view->offset);
    int64_t inner = 1;
    for (int axis = view->rank - 1; axis >= 0; inner *= view->dim[axis--]) {
        WRITE(" + i / " LONG, inner);
        if (axis > 0)
            WRITE(" %% " LONG, view->dim[axis]);
        WRITE(" * Index(" LONG ")", view->stride[axis]);
    }
    WRITE(")\n");
    return writer->functions;
}

static void write_map(Writer *writer, const Value *value, const int in[]) {
    const Fusion *fusion = value->fusion;
    const char *type = get_type_name(value);
    int last = value->operands - 1;
    WRITE("VALUE(f%d, %s) {\n", writer->functions, type);
    for (int i = 0; i < value->operands; i++)
        WRITE("  auto x%d = f%d<V>(i);\n", i, in[i]);
    WRITE("  Pack<%s, V> y;\n  EACH(j, V) {\n", type);
    for (int i = 0; i < value->operands; i++)
        WRITE("    %s v%d = x%d[j];\n", type, i, i);
    for (int i = 0; fusion && i < fusion->instructions; i++) {
        const int *operand = fusion->code[i].operand;
        WRITE("    %s v%d = op_%s(v%d, v%d, v%d);\n", type, ++last, pointwise_names[fusion->code[i].op], operand[0],
              operand[1], operand[2]);
    }
    WRITE("    y[j] = v%d;\n  }\n  return y;\n}\n", last);
}

static void write_concat(Writer *writer, const Value *value, const int in[]) {
    const Node *node = value->node;
    int64_t rows = 1;
    for (int axis = 0; axis < node->attributes.at[0]; axis++)
        rows *= node->shape.dim[axis];
    WRITE("CONCAT(f%d, %s, f%d, " LONG ", f%d, " LONG ")\n", writer->functions, get_type_name(value), in[0],
          node_count(node->in[0]) / rows, in[1], node_count(node->in[1]) / rows);
}

static void write_scatter(Writer *writer, const Value *value, int source) {
    const View *view = &value->scatter.view;
    int64_t lowest = view->offset, inner[VIEW_RANK], count = 1;
    for (int axis = view->rank - 1; axis >= 0; count *= view->dim[axis--]) {
        inner[axis] = count;
        lowest += min64(0, (view->dim[axis] - 1) * view->stride[axis]);
    }
    WRITE("SCATTER(f%d, %s, f%d, %d, " LONG ",", writer->functions, get_type_name(value), source,
          get_vector_width(view), lowest);
    for (int slot = 0; slot < view->rank; slot++) {
        int axis = value->scatter.order[slot];
        WRITE(" AXIS(" LONG ", " LONG ", " LONG ")", view->dim[axis], view->stride[axis], inner[axis]);
    }
    WRITE(")\n");
}

/* Writes the function that computes a value from its operands, and returns its number. For a reduction or a product it
 * only names the operands for the kernel body, and returns 0. */
static int write_producer(Writer *writer, const Value *value) {
    int in[MAX_INPUTS] = {0};
    for (int i = 0; i < value->operands; i++)
        in[i] = write_operand(writer, &value->operand[i]);
    const Reduction *r = &value->reduction;
    const char *type = get_type_name(value);
    int name = ++writer->functions;
    switch (value->kind) {
    case VALUE_MAP:
        write_map(writer, value, in);
        return name;
    case VALUE_CONCAT:
        write_concat(writer, value, in);
        return name;
    case VALUE_SCATTER:
        write_scatter(writer, value, in[0]);
        return name;
    case VALUE_LOOP:
        WRITE("LOOP(f%d, %s, f%d, %s, " LONG ", " LONG ", %d)\n", name, type, in[0], get_combiner_name(value),
              r->length, r->results, r->inner);
        return name;
    case VALUE_ROW:
        WRITE("ROW(f%d, %s, f%d, %s, " LONG ")\n", name, type, in[0], get_combiner_name(value), r->length);
        return name;
    default:
        for (int i = 0; i < value->operands; i++)
            WRITE("VALUE(operand%d, %s) { return f%d<V>(i); }\n", i, type, in[i]);
        return 0;
    }
}

static int write_reader(Writer *writer, const Value *value) {
    int *name = &writer->reader[value - writer->work->value];
    if (*name)
        return *name;
    if (value->inlined)
        return *name = write_producer(writer, value);
    *name = ++writer->functions;
    if (value->kind == VALUE_LITERAL) {
        uint64_t bits;
        memcpy(&bits, &value->number, sizeof bits);
        WRITE("LITERAL(f%d, %s, 0x%" PRIx64 ")\n", *name, get_type_name(value), bits);
    } else {
        WRITE("ARRAY(f%d, %s, p%d)\n", *name, get_type_name(value), find_array_slot(writer, value));
    }
    return *name;
}

/* All fused values are computed before any is stored, since one may be assigned to a variable that another reads. */
static void write_fused_values(Writer *writer, const Kernel *kernel) {
    const Value *values = writer->work->value;
    for (const Value *fused_value = kernel->first; fused_value; fused_value = fused_value->next) {
        writer->producer[fused_value - values] = write_producer(writer, fused_value);
        writer->reader[fused_value - values] = ++writer->functions;
        WRITE("REGISTER(f%d, %s, %d)\n", writer->functions, get_type_name(fused_value),
              fused_value->total == kernel->total ? kernel->width : 1);
    }
    WRITE("INLINE void finish(Index i, Pack<real, WIDTH> input) {\n");
    for (const Value *fused_value = kernel->first; fused_value; fused_value = fused_value->next) {
        int register_id = writer->reader[fused_value - values], producer = writer->producer[fused_value - values];
        if (!producer)
            WRITE("  register_f%d = input;\n", register_id);
        else if (fused_value->total == kernel->total || fused_value->kind == VALUE_ROW)
            WRITE("  register_f%d = f%d%s(i);\n", register_id, producer,
                  fused_value->kind == VALUE_ROW ? "" : "<WIDTH>");
        else
            WRITE("  register_f%d = f%d<1>(i / " LONG ");\n", register_id, producer, kernel->row);
    }
    for (const Value *fused_value = kernel->first; fused_value; fused_value = fused_value->next)
        if (fused_value->stored || fused_value->variable)
            WRITE("  store<" LONG ">(p%d, i, register_f%d);\n", kernel->total / fused_value->total,
                  find_array_slot(writer, fused_value->variable ? fused_value->variable : fused_value),
                  writer->reader[fused_value - values]);
    WRITE("}\n");
}

static void write_product(Writer *writer, const Product *p) {
    const Conv *c = &p->conv;
    WRITE(
        "constexpr Index HEIGHT = %d, BREADTH = %d, CHANNELS = %d, OUT_HEIGHT = %d, OUT_BREADTH = %d, FILTERS = %d,\n",
        c->height, c->width, c->channels, c->out_height, c->out_width, c->filters);
    WRITE("  KERNEL_HEIGHT = %d, KERNEL_BREADTH = %d, STRIDE = %d, PAD_TOP = %d, PAD_LEFT = %d, ROLE = %d,\n",
          c->kernel_height, c->kernel_width, c->stride, c->pad_top, c->pad_left, (int)p->role);
    WRITE("  GROUPS = " LONG ", EXAMPLES = " LONG ", M = " LONG ", N = " LONG ", K = " LONG ",\n", p->groups,
          p->examples, p->m, p->n, p->k);
    WRITE("  TENSOR_CORES = %d, ROWS = %d, COLUMNS = %d, ACROSS = %d, SLICES = %d, THREADS = %d;\n", p->tensor_cores,
          p->rows, p->columns, p->across, p->slices, p->warps * WARP);
    WRITE("#include \"product.cuh\"\n");
}

static void write_kernel_body(Writer *writer, const Value *first) {
    const Reduction *r = &first->reduction;
    if (first->kind == VALUE_PRODUCT) {
        write_product(writer, &first->product);
        return;
    }
    WRITE("constexpr Index THREADS = %d;\n", BLOCK);
    if (first->kind == VALUE_REDUCE)
        WRITE("using Combine = %s;\nconstexpr Index LENGTH = " LONG ", RESULTS = " LONG
              ", INNER = %d, READ = %d, LANES = %d, COLUMNS = %d;\n",
              get_combiner_name(first), r->length, r->results, r->inner, r->width, r->lanes, r->columns);
    WRITE("#include \"%s.cuh\"\n", first->kind == VALUE_REDUCE ? "reduce" : "map");
}

static void write_kernel(Writer *writer, const Kernel *kernel, const char *name) {
    WRITE("#include \"values.cuh\"\nusing real = %s;\n", get_type_name(kernel->first));
    WRITE("constexpr Index TOTAL = " LONG ", WIDTH = %d, PARTS = " LONG ";\nstruct Job {\n", kernel->total,
          kernel->width, kernel->first->parts);
    for (int i = 0; i < kernel->arrays; i++)
        WRITE("%s *p%d;\n", get_type_name(kernel->array[i]), i);
    write_fused_values(writer, kernel);
    WRITE("};\n");
    write_kernel_body(writer, kernel->first);
    WRITE("KERNEL %s(", name);
    for (int i = 0; i < kernel->arrays; i++)
        WRITE("%s%s *__restrict__ p%d", i ? ", " : "", get_type_name(kernel->array[i]), i);
    WRITE(") {\n  Job job;\n");
    for (int i = 0; i < kernel->arrays; i++)
        WRITE("  job.p%d = p%d;\n", i, i);
    WRITE("  run_kernel(job);\n}\n");
}

/* Names are for profilers: the first operation, and its matrix sizes or the number of elements. */
static void name_kernel(const Kernel *kernel, char name[NAME_BYTES]) {
    const Value *first = kernel->first;
    const Product *p = &first->product;
    if (first->kind == VALUE_PRODUCT)
        (void)snprintf(name, NAME_BYTES, "%s_" LONG "x" LONG "x" LONG, first->node->op->name, p->m, p->n, p->k);
    else
        (void)snprintf(name, NAME_BYTES, "%s_" LONG, first->node->op->name, kernel->total);
}

char *kernel_source(const Work *work, int index, char name[NAME_BYTES]) {
    char *source = NULL;
    size_t length;
    int *names = calloc(2 * (size_t)work->values, sizeof(int));
    FILE *text = names ? open_memstream(&source, &length) : NULL;
    name_kernel(&work->kernel[index], name);
    if (text) {
        write_kernel(&(Writer){text, work, index, 0, names, names + work->values}, &work->kernel[index], name);
        if (ferror(text) | fclose(text)) {
            free(source);
            source = NULL;
        }
    }
    free(names);
    return source;
}
