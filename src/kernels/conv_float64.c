/* Convolution in float64. The direct loops are the reference for the other kernels. Matrix products and single-channel
 * images, which forward models use, have vector kernels. */
#include "core/threads.h"
#include "kernels/conv_kernels.h"
#include "kernels/conv_plan.h"
#include "kernels/float64_kernels.h"

#include <cblas.h>
#include <string.h>

enum { TASK_PRODUCTS = 1 << 17, TASK_MULTIPLE = 64 };

/* result[rows] += matrix vector */
typedef struct {
    int64_t rows, depth, task_rows;
    const double *matrix, *vector;
    bool transposed;
    double *result;
} Matvec;

static bool multiply_matvec_rows(void *context, int64_t task) {
    const Matvec *m = context;
    int64_t first = task * m->task_rows;
    cblas_dgemv(m->transposed ? CblasColMajor : CblasRowMajor, CblasNoTrans, (int)min64(m->task_rows, m->rows - first),
                (int)m->depth, 1, m->matrix + first * (m->transposed ? 1 : m->depth),
                (int)(m->transposed ? m->rows : m->depth), m->vector, 1, 1, m->result + first, 1);
    return true;
}

/* The matrix kernel packs one factor first, which would dominate the cost of a matrix-vector product. */
static bool multiply_matrices(Matmul m) {
    if (m.rows > 1 && m.columns > 1)
        return ISA_DISPATCH(float64_kernels)->multiply(&m);
    Matvec matvec = m.columns == 1 ? (Matvec){m.rows, m.depth, 0, m.a, m.b, m.a_transposed, m.c}
                                   : (Matvec){m.columns, m.depth, 0, m.b, m.a, !m.b_transposed, m.c};
    if (!m.accumulate)
        memset(m.c, 0, sizeof *m.c * matvec.rows);
    matvec.task_rows = round_up(divide_up(TASK_PRODUCTS, m.depth), TASK_MULTIPLE);
    return parallel_for(divide_up(matvec.rows, matvec.task_rows), multiply_matvec_rows, &matvec);
}

/* The adjoint of a correlation is a correlation with flipped weights. */
static bool correlate(const Conv *c, bool forward, int64_t count, const double *in, const double *weights,
                      double *out) {
    Correlation task = {
        count,       c->height, c->width, c->out_height, c->out_width, c->kernel_height, c->kernel_width, c->pad_top,
        c->pad_left, in,        weights,  false,         out};
    if (!forward)
        task = (Correlation){count,
                             c->out_height,
                             c->out_width,
                             c->height,
                             c->width,
                             c->kernel_height,
                             c->kernel_width,
                             c->kernel_height - 1 - c->pad_top,
                             c->kernel_width - 1 - c->pad_left,
                             in,
                             weights,
                             true,
                             out};
    return ISA_DISPATCH(float64_kernels)->correlate(&task);
}

/* Two of x, w and y are inputs. The third is NULL, and is written to `result`. */
typedef struct {
    const Conv *conv;
    int64_t count;
    const double *x, *w, *y;
    double *result;
} TrilinearForm;

/* Adds `count` terms that share the weight at index w. */
static void add_line(const TrilinearForm *form, int64_t x, int64_t w, int64_t y, int64_t count) {
    int64_t x_step = (int64_t)form->conv->stride * form->conv->channels, y_step = form->conv->filters;
    double weight = form->w ? form->w[w] : 0;
    if (!form->y) {
        for (int64_t i = 0; i < count; i++)
            form->result[y + i * y_step] += weight * form->x[x + i * x_step];
    } else if (!form->x) {
        for (int64_t i = 0; i < count; i++)
            form->result[x + i * x_step] += weight * form->y[y + i * y_step];
    } else {
        for (int64_t i = 0; i < count; i++)
            weight += form->x[x + i * x_step] * form->y[y + i * y_step];
        form->result[w] += weight;
    }
}

/* The inner loop runs along image rows, since float64 convolutions usually have one channel. */
static void add_tap(const TrilinearForm *form, int64_t example, int64_t tap) {
    const Conv *conv = form->conv;
    int64_t channels = conv->channels, filters = conv->filters, shift = tap % conv->kernel_width - conv->pad_left;
    int64_t first = divide_up(max64(-shift, 0), conv->stride);
    int64_t end = min64(conv->out_width, divide_up(max64(conv->width - shift, 0), conv->stride));
    for (int64_t r = 0; r < conv->out_height; r++) {
        int64_t row = r * conv->stride + tap / conv->kernel_width - conv->pad_top;
        if (row < 0 || row >= conv->height)
            continue;
        int64_t x = ((example * conv->height + row) * conv->width + first * conv->stride + shift) * channels;
        int64_t y = ((example * conv->out_height + r) * conv->out_width + first) * filters;
        for (int64_t k = 0; k < channels; k++)
            for (int64_t f = 0; f < filters; f++)
                add_line(form, x + k, (tap * channels + k) * filters + f, y + f, end - first);
    }
}

static int64_t count_taps(const Conv *conv) {
    return (int64_t)conv->kernel_height * conv->kernel_width;
}

static bool sum_over_taps(void *context, int64_t example) {
    const TrilinearForm *form = context;
    for (int64_t tap = 0; tap < count_taps(form->conv); tap++)
        add_tap(form, example, tap);
    return true;
}

static bool sum_over_examples(void *context, int64_t tap) {
    const TrilinearForm *form = context;
    for (int64_t example = 0; example < form->count; example++)
        add_tap(form, example, tap);
    return true;
}

bool conv_apply_float64(const Conv *conv, ConvRole role, int64_t count, const double *in, const double *weights,
                        double *out) {
    bool forward = role == CONV_FORWARD;
    int64_t pixels = forward ? count * conv->out_height * conv->out_width : count * conv->height * conv->width;
    int64_t columns = forward ? conv->filters : conv->channels, depth = forward ? conv->channels : conv->filters;
    if (conv_is_matrix(conv))
        return multiply_matrices((Matmul){pixels, columns, depth, .a = in, weights, false, !forward, .c = out});
    if (conv->channels == 1 && conv->filters == 1 && conv->stride == 1)
        return correlate(conv, forward, count, in, weights, out);
    memset(out, 0, sizeof *out * pixels * columns);
    TrilinearForm form = {conv, count, forward ? in : NULL, weights, forward ? NULL : in, out};
    return parallel_for(count, sum_over_taps, &form);
}

bool conv_weights_float64(const Conv *conv, int64_t count, const double *x, const double *y, bool accumulate,
                          double *weights) {
    if (conv_is_matrix(conv))
        return multiply_matrices((Matmul){conv->channels, conv->filters, count * conv->height * conv->width, .a = x, y,
                                          true, false, accumulate, weights});
    if (!accumulate)
        memset(weights, 0, sizeof *weights * count_taps(conv) * conv->channels * conv->filters);
    TrilinearForm form = {conv, count, x, NULL, y, weights};
    return parallel_for(count_taps(conv), sum_over_examples, &form);
}
