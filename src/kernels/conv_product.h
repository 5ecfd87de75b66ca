/* The matrix product behind every vector kernel. Its left factor is addressed indirectly, through two offset tables:
 *
 *     out[row_out[m] + n]  =  sum over s of  a[row_in[m] + step[s]]  b[s][n]
 *
 * In a convolution the rows are pixels and the steps are taps and channels; in its weight gradient the roles are
 * swapped. The right factor is stored in zero-padded panels of one or two vectors, each holding all steps. Every sum
 * runs in step order, so a row's result does not depend on the other rows. */
#pragma once

#include "kernels/conv_plan.h"
#include "kernels/conv_vector.h"

/* The capacity of an offset table exceeds its length by this many entries. */
enum { TABLE_PADDING = 16 };

/* A one-vector panel needs one load per multiplication, which exceeds the CPU's load throughput. If two steps, or two
 * rows, always read adjacent words of a, one 64-bit load serves both. PAIRED_LOADS_STEPS requires the panel layout of
 * interleave_steps. */
typedef enum { PAIRED_LOADS_NONE, PAIRED_LOADS_STEPS, PAIRED_LOADS_ROWS } LoadPairing;

typedef struct {
    int64_t rows, step_count, columns;
    int64_t *row_in, *row_out;
    const int64_t *step;
    const float *a, *b;
    float *out;
    Epilogue epilogue;
    bool bfloat16_words, accumulate;
    LoadPairing paired_loads;
} Product;

#define multiply_panels ISA_NAME(multiply_panels)
#define multiply_dot_products ISA_NAME(multiply_dot_products)

void multiply_panels(const Product *product);

/* For a single dense column: each step multiplies a vector of a by a vector of b, and the lanes are then summed. */
void multiply_dot_products(const Product *product);

enum { WIDE_PANEL = 2 * LANES, CACHE_ALIASING_WORDS = 64 };

/* Returns the width of the panel that holds `column`. Wide panels are used while the columns fill them. */
INLINE int64_t get_panel_width(int64_t column, int64_t columns) {
    return column < (columns & -WIDE_PANEL) ? WIDE_PANEL : LANES;
}

INLINE int64_t get_panel_offset(int64_t step, int64_t column, int64_t steps, int64_t columns) {
    int64_t width = get_panel_width(column, columns), first = column & -width;
    return first * steps + step * width + column - first;
}

/* Permutes two steps of a narrow panel to match the lanes of broadcast_pair. */
INLINE void interleave_steps(float *steps) {
    Vector first = load(steps), second = load(steps + LANES);
    store(steps, blend_alternate_lanes(first, second));
    store(steps + LANES, swap_adjacent_lanes(blend_alternate_lanes(second, first)));
}

/* Appends first, first + spacing, ... and returns the new end. Whole-vector stores may overrun into the padding. */
INLINE int64_t *table_append(int64_t *table, int64_t count, int64_t first, int64_t spacing) {
    static const int64_t ramp[] = {0, 1, 2, 3, 4, 5, 6, 7};
    Int64Vector offsets = first + *(const Int64Vector *)ramp * spacing;
    for (int64_t i = 0; i < count; i += LANES / 2, offsets += LANES / 2 * spacing)
        *(Int64Vector *)(table + i) = offsets;
    return table + count;
}

/* Zeroes by whole vectors, so it may overrun by up to one vector. */
INLINE void clear_bytes(void *to, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += VECTOR_BYTES) {
        store((char *)to + i, (Vector){0});
        __asm__(""); /* prevents conversion to memset, which is slow for short lengths */
    }
}

INLINE void clear_words(float *to, int64_t count) {
    clear_bytes(to, count * (int64_t)sizeof *to);
}

/* A float32 matrix needs no padding or rounding, so it is read in place unless its pitch causes cache aliasing. */
INLINE bool reads_in_place(const Plan *plan) {
    return plan->matrix && !plan->bfloat16_words && !plan->dot_product && plan->channels % CACHE_ALIASING_WORDS != 0;
}

/* Pads a pitch that is a multiple of a large power of two, which would map all rows to a few cache sets. */
INLINE int64_t choose_row_pitch(int64_t words) {
    int64_t pitch = round_up(words, LANES);
    return pitch % CACHE_ALIASING_WORDS == 0 ? pitch + 16 : pitch;
}
