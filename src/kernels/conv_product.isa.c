/* The register tiles of conv_product.h. A tile keeps up to twelve rows of one panel in registers: a step loads the
 * panel's vectors once, and broadcasts one word for each row. More row pointers would not fit in the registers of x86.
 */
#include "kernels/conv_product.h"

/* Tile heights, limited by the number of vector registers. */
enum { WIDE_ROWS = VECTOR_BYTES == 64 ? 12 : 6, NARROW_ROWS = 12, MAX_TILE_ROWS = 2 * WIDE_ROWS };

/* A sum of fewer steps ends before a prefetch completes. */
enum { MIN_PREFETCH_STEPS = 16 };

/* Tile parameters, which are compile-time constants after inlining. */
typedef struct {
    int rows, vectors;
    LoadPairing paired_loads;
    bool bfloat16_words;
} Tile;

/* Pads a table by repeating its last row (or pair of rows), which the last tile then stores more than once. */
static void repeat_last_rows(const Product *p, int64_t *table) {
    int64_t last = table[p->rows - 1], before = p->paired_loads == PAIRED_LOADS_ROWS ? table[p->rows - 2] : last;
    for (int64_t i = p->rows; i < p->rows + TABLE_PADDING; i += 2) {
        table[i] = before;
        table[i + 1] = last;
    }
}

/* Applies the rest of the epilogue to `count` adjacent results that already include the bias, and stores them. */
INLINE void finish_partial_vector(const Product *p, Vector sum, int64_t offset, int64_t count) {
    const Epilogue *epilogue = &p->epilogue;
    if (epilogue->leaky)
        sum = apply_leaky_relu(sum, epilogue->gate ? load_partial(epilogue->gate + offset, count) : sum,
                               broadcast(epilogue->slope));
    if (p->accumulate)
        sum += load_partial(p->out + offset, count);
    store_partial(p->out + offset, sum, count);
}

static void finish_partial_tile(const Product *p, const Vector *sums, int64_t row, int64_t rows, int64_t column) {
    for (int64_t m = 0; m < min64(rows, p->rows - row); m++)
        finish_partial_vector(p, sums[m], p->row_out[row + m] + column, p->columns - column);
}

#define EACH_SUM UNROLL for (int m = 0; m < tile.rows; m++) UNROLL for (int64_t v = 0; v < tile.vectors; v++)

/* All loads precede the first store, because the last row may be repeated. */
INLINE void finish_tile(const Product *p, Vector sums[][2], int64_t row, int64_t column, Tile tile) {
    const int64_t *offset = p->row_out + row;
    float *out = p->out + column;
    Vector slope = broadcast(p->epilogue.slope);
    if (p->epilogue.leaky && p->epilogue.gate) {
        const float *gate = p->epilogue.gate + column;
        EACH_SUM sums[m][v] = apply_leaky_relu(sums[m][v], load(gate + offset[m] + v * LANES), slope);
    } else if (p->epilogue.leaky) {
        EACH_SUM sums[m][v] = apply_leaky_relu(sums[m][v], sums[m][v], slope);
    }
    if (p->accumulate) {
        EACH_SUM sums[m][v] += load(out + offset[m] + v * LANES);
    }
    EACH_SUM store(out + offset[m] + v * LANES, sums[m][v]);
}

/* Accumulates the words at a[m] times the two vectors of each step into sums[m][0] and sums[m][1]. */
INLINE void sum_steps(const Product *p, const float *const *a, const float *b, Vector sums[][2], int rows, Tile tile) {
    int stride = tile.paired_loads == PAIRED_LOADS_STEPS ? 2 : 1, width = stride * tile.vectors * LANES;
    bool both = tile.vectors == 2 || tile.paired_loads != PAIRED_LOADS_NONE;
    for (const int64_t *step = p->step, *end = step + p->step_count; step < end; step += stride, b += width) {
        Vector first = load(b), second = width == WIDE_PANEL ? load(b + LANES) : swap_adjacent_lanes(first);
        UNROLL for (int m = 0; m < rows; m++) {
            Vector words =
                tile.paired_loads == PAIRED_LOADS_NONE ? broadcast(a[m][*step]) : broadcast_pair(a[m] + *step);
            sums[m][0] = multiply_add(sums[m][0], words, first, tile.bfloat16_words);
            if (both)
                sums[m][1] = multiply_add(sums[m][1], words, second, tile.bfloat16_words);
        }
    }
}

INLINE void sum_tile(const Product *p, Vector sums[][2], int64_t row, int64_t column, Tile tile) {
    int rows_per_load = tile.paired_loads == PAIRED_LOADS_ROWS ? 2 : 1, pointers = tile.rows / rows_per_load;
    const float *a[NARROW_ROWS];
    Vector raw[NARROW_ROWS][2];
    UNROLL for (int m = 0; m < pointers; m++) {
        raw[m][0] = raw[m][1] = (Vector){0};
        a[m] = p->a + p->row_in[row + m * rows_per_load];
        __asm__("" : "+r"(a[m])); /* keeps the address computation out of the loop */
    }
    sum_steps(p, a, p->b + column * p->step_count, raw, pointers, tile);
    EACH_SUM {
        Vector straight = raw[m / rows_per_load][v], crossed = swap_adjacent_lanes(raw[m / rows_per_load][1]);
        if (tile.paired_loads == PAIRED_LOADS_ROWS)
            sums[m][v] =
                m % 2 == 0 ? blend_alternate_lanes(straight, crossed) : blend_alternate_lanes(crossed, straight);
        else
            sums[m][v] = tile.paired_loads == PAIRED_LOADS_STEPS ? straight + crossed : straight;
    }
}

/* Prefetches the lines that finish_tile accesses, to overlap their latency with the sums. */
INLINE void prefetch_tile(const Product *p, int64_t row, int64_t column, Tile tile) {
    const float *first = (p->epilogue.gate ? p->epilogue.gate : p->out) + column;
    EACH_SUM __builtin_prefetch(first + p->row_out[row + m] + v * LANES);
}

INLINE void run_tile(const Product *p, int64_t row, int64_t column, Tile tile) {
    Vector sums[MAX_TILE_ROWS][2];
    int64_t columns = tile.vectors == 2 ? WIDE_PANEL : p->columns - column;
    if (p->step_count >= MIN_PREFETCH_STEPS)
        prefetch_tile(p, row, column, tile);
    sum_tile(p, sums, row, column, tile);
    if (p->epilogue.bias) {
        const float *bias = p->epilogue.bias + column;
        Vector biases[2] = {load_partial(bias, columns), tile.vectors == 2 ? load(bias + LANES) : (Vector){0}};
        EACH_SUM sums[m][v] += biases[v];
    }
    if (columns < LANES) {
        Vector partial[MAX_TILE_ROWS];
        EACH_SUM partial[m] = sums[m][v];
        finish_partial_tile(p, partial, row, tile.rows, column);
    } else {
        finish_tile(p, sums, row, column, tile);
    }
}

/* The remainder uses tiles of 2/3 height where possible, since a tile of 1/3 height is bound by FMA latency. */
INLINE void run_panel(const Product *p, int64_t column, Tile tile) {
    int64_t row = 0, third = tile.rows / 3, thirds = divide_up(p->rows, third);
    for (; thirds == 3 || thirds > 4; thirds -= 3, row += tile.rows)
        run_tile(p, row, column, tile);
    tile.rows = 2 * third;
    for (; thirds >= 2; thirds -= 2, row += tile.rows)
        run_tile(p, row, column, tile);
    tile.rows = third;
    if (thirds)
        run_tile(p, row, column, tile);
}

#define PANEL(name, rows, vectors, paired_loads)                                                                       \
    static __attribute__((noinline)) void name(const Product *p, int64_t column) {                                     \
        if (HAS_BFLOAT16_WORDS && p->bfloat16_words)                                                                   \
            run_panel(p, column, (Tile){rows, vectors, paired_loads, true});                                           \
        else                                                                                                           \
            run_panel(p, column, (Tile){rows, vectors, paired_loads, false});                                          \
    }

PANEL(run_wide, WIDE_ROWS, 2, PAIRED_LOADS_NONE)
PANEL(run_narrow, NARROW_ROWS, 1, PAIRED_LOADS_NONE)
PANEL(run_paired_steps, WIDE_ROWS, 1, PAIRED_LOADS_STEPS)
PANEL(run_paired_rows, MAX_TILE_ROWS, 1, PAIRED_LOADS_ROWS)

void multiply_panels(const Product *p) {
    repeat_last_rows(p, p->row_in);
    repeat_last_rows(p, p->row_out);
    for (int64_t column = 0; column < p->columns; column += get_panel_width(column, p->columns)) {
        if (get_panel_width(column, p->columns) == WIDE_PANEL)
            run_wide(p, column);
        else if (p->paired_loads == PAIRED_LOADS_STEPS)
            run_paired_steps(p, column);
        else if (p->paired_loads == PAIRED_LOADS_ROWS)
            run_paired_rows(p, column);
        else
            run_narrow(p, column);
    }
}

/* Returns the sums of LANES / 2 rows, each split over two adjacent lanes. */
INLINE Vector dot_rows(const Product *p, int64_t row, bool bfloat16_words) {
    Vector sums[LANES - 1]; /* the leaves of a binary tree, then its inner nodes */
    const float *a[LANES / 2];
    UNROLL for (int m = 0; m < LANES / 2; m++) {
        sums[m] = (Vector){0};
        a[m] = p->a + p->row_in[row + m];
        __asm__("" : "+r"(a[m]));
    }
    for (int64_t s = 0; s < p->step_count; s++) {
        UNROLL for (int m = 0; m < LANES / 2; m++) {
            sums[m] = multiply_add(sums[m], load(a[m] + p->step[s]), load(p->b + s * LANES), bfloat16_words);
        }
    }
    UNROLL for (int64_t m = 0; m < LANES / 2 - 1; m++) {
        sums[LANES / 2 + m] = add_adjacent_lanes(sums[2 * m], sums[2 * m + 1]);
    }
    return sums[LANES - 2];
}

INLINE void run_dot_products(const Product *p, bool bfloat16_words) {
    Vector bias = broadcast(p->epilogue.bias ? *p->epilogue.bias : 0);
    for (int64_t row = 0; row < p->rows; row += LANES) {
        Vector first = dot_rows(p, row, bfloat16_words);
        Vector second = p->rows - row > LANES / 2 ? dot_rows(p, row + LANES / 2, bfloat16_words) : first;
        finish_partial_vector(p, add_adjacent_lanes(first, second) + bias, p->row_out[row],
                              min64(LANES, p->rows - row));
    }
}

void multiply_dot_products(const Product *p) {
    repeat_last_rows(p, p->row_in);
    if (HAS_BFLOAT16_WORDS && p->bfloat16_words)
        run_dot_products(p, true);
    else
        run_dot_products(p, false);
}
