/* The three products of kernels/conv.h, each as a product of an M x K and a K x N matrix that are never formed:
 *
 *     forward      rows are response pixels, columns filters, and k runs over a window
 *     transposed   rows are image pixels of one phase of the stride, columns channels, and k runs over taps and filters
 *     weights      rows are offsets in a window, columns filters, and k runs over response pixels
 *
 * A warp takes a tile, with ACROSS lanes along its rows, and a lane holds ROWS x COLUMNS sums. Lanes load their factors
 * straight through the cache, four values of k at a time. A sum's order is free and so is the numbering of a tile's
 * columns, so both are chosen to make those loads wide, in the layout that the tensor cores require.
 *
 * Where tiles are few, k is split among SLICES warps of a block and among the grid's PARTS rows. Examples with weights
 * of their own are GROUPS; otherwise a group has all the EXAMPLES. */
enum { FORWARD, TRANSPOSED, WEIGHTS };

constexpr Index divide_up(Index a, Index b) {
    return (a + b - 1) / b;
}
constexpr Index min_index(Index a, Index b) {
    return a < b ? a : b;
}
constexpr Index pack_width(Index run) {
    return (run | 4) & -(run | 4);
}

constexpr Index DOWN = 32 / ACROSS, TILE_M = DOWN * ROWS, TILE_N = ACROSS * COLUMNS;
constexpr Index DEPTH = TENSOR_CORES ? 16 : 4, LOADED_COLUMNS = TENSOR_CORES ? COLUMNS / 2 : COLUMNS;
constexpr Index PHASES_DOWN = ROLE == TRANSPOSED ? min_index(STRIDE, HEIGHT) : 1;
constexpr Index PHASES_ACROSS = ROLE == TRANSPOSED ? min_index(STRIDE, BREADTH) : 1;

struct Tile {
    Index m, n, phase_down, phase_across, group;
};

struct Pixel {
    Index example, row, column;
};

/* For a transposed product the taps are those of one phase. */
struct Tap {
    Index row, column, channel;
};

INLINE Tile find_tile(Index number) {
    constexpr Index TILES_N = divide_up(N, TILE_N), TILES_M = divide_up(M, TILE_M),
                    PHASES = PHASES_DOWN * PHASES_ACROSS;
    Index phase = number / TILES_N % PHASES, rest = number / TILES_N / PHASES;
    return {rest % TILES_M * TILE_M, number % TILES_N * TILE_N, phase / PHASES_ACROSS, phase % PHASES_ACROSS,
            rest / TILES_M};
}

INLINE Pixel find_pixel(const Tile &tile, Index number) {
    constexpr Index down = ROLE == TRANSPOSED ? divide_up(HEIGHT, STRIDE) : OUT_HEIGHT;
    constexpr Index across = ROLE == TRANSPOSED ? divide_up(BREADTH, STRIDE) : OUT_BREADTH;
    return {tile.group * EXAMPLES + number / across / down, number / across % down, number % across};
}

INLINE Tap find_tap(Index number) {
    constexpr Index depth = ROLE == TRANSPOSED ? FILTERS : CHANNELS;
    constexpr Index across = ROLE == TRANSPOSED ? divide_up(KERNEL_BREADTH, STRIDE) : KERNEL_BREADTH;
    return {number / depth / across, number / depth % across, number % depth};
}

INLINE bool within_k(Index k) {
    return K % DEPTH == 0 || k < K;
}

/* Whether a tap of the tile's phase lies in the kernel, and which of the kernel's taps it is. */
INLINE bool find_kernel_tap(const Tile &tile, Tap tap, Index &number) {
    Index row = (tile.phase_down + PAD_TOP) % STRIDE + tap.row * STRIDE;
    Index column = (tile.phase_across + PAD_LEFT) % STRIDE + tap.column * STRIDE;
    number = row * KERNEL_BREADTH + column;
    return (KERNEL_HEIGHT % STRIDE == 0 || row < KERNEL_HEIGHT) &&
           (KERNEL_BREADTH % STRIDE == 0 || column < KERNEL_BREADTH);
}

/* V elements of the left matrix, down a column for the weights and otherwise along a row. The index is a sum of a
 * pixel's part and a tap's part, so that the compiler can keep one of them out of the loop. */
template <Index V> INLINE Pack<real, V> left(Job &job, const Tile &tile, Index m, Index k) {
    Pixel pixel = find_pixel(tile, ROLE == WEIGHTS ? k : m);
    Tap tap = find_tap(ROLE == WEIGHTS ? m : k);
    Index index, unused;
    bool inside = within_k(k);
    if constexpr (ROLE == TRANSPOSED) {
        Index row = pixel.row + (tile.phase_down + PAD_TOP) / STRIDE;
        Index column = pixel.column + (tile.phase_across + PAD_LEFT) / STRIDE;
        inside &=
            (row - tap.row < OUT_HEIGHT) & (column - tap.column < OUT_BREADTH) & find_kernel_tap(tile, tap, unused);
        index = ((pixel.example * OUT_HEIGHT + row) * OUT_BREADTH + column) * FILTERS +
                (tap.channel - (tap.row * OUT_BREADTH + tap.column) * FILTERS);
    } else {
        Index row = pixel.row * STRIDE - PAD_TOP, column = pixel.column * STRIDE - PAD_LEFT;
        inside &= (row + tap.row < HEIGHT) & (column + tap.column < BREADTH);
        index = ((pixel.example * HEIGHT + row) * BREADTH + column) * CHANNELS +
                ((tap.row * BREADTH + tap.column) * CHANNELS + tap.channel);
    }
    return inside ? job.operand0<V>(index) : repeat<V>((real)0);
}

/* V elements of the right matrix, down a column for a transposed product and otherwise along a row. */
template <Index V> INLINE Pack<real, V> right(Job &job, const Tile &tile, Index k, Index n) {
    Index index = (tile.group * K + k) * N + n;
    bool inside = within_k(k);
    if constexpr (ROLE == TRANSPOSED) {
        Tap tap = find_tap(k);
        inside &= find_kernel_tap(tile, tap, index);
        index = ((tile.group * KERNEL_HEIGHT * KERNEL_BREADTH + index) * CHANNELS + n) * FILTERS + tap.channel;
    }
    return inside ? job.operand1<V>(index) : repeat<V>((real)0);
}

/* A lane's r-th row of the tile. */
INLINE Index tile_row(Index down, Index r) {
    return ROLE == WEIGHTS ? down * ROWS + r : r * DOWN + down;
}

/* Rows and columns past the edge repeat the last, and their sums are dropped. */
INLINE void load_left(Job &job, const Tile &tile, Index down, Index k, real (&a)[ROWS][4]) {
    constexpr Index V =
        ROLE == WEIGHTS ? pack_width(ROWS | CHANNELS) : pack_width(ROLE == FORWARD ? CHANNELS : FILTERS);
    constexpr Index V_M = ROLE == WEIGHTS ? V : 1, V_K = V / V_M;
    EACH(r, ROWS / V_M) EACH(d, 4 / V_K) {
        Pack<real, V> x = left<V>(job, tile, min_index(tile.m + tile_row(down, r * V_M), M - V_M), k + d * V_K);
        EACH(j, V) a[r * V_M + j % V_M][d * V_K + j % V_K] = x[j];
    }
}

INLINE void load_right(Job &job, const Tile &tile, Index column, Index k, real (&b)[LOADED_COLUMNS][4]) {
    constexpr Index V = pack_width(ROLE == TRANSPOSED ? FILTERS : LOADED_COLUMNS | N);
    constexpr Index V_N = ROLE == TRANSPOSED ? 1 : V, V_K = V / V_N;
    EACH(c, LOADED_COLUMNS / V_N) EACH(d, 4 / V_K) {
        Pack<real, V> x = right<V>(job, tile, k + d * V_K, min_index(tile.n + column + c * V_N, N - V_N));
        EACH(j, V) b[c * V_N + j % V_N][d * V_K + j % V_K] = x[j];
    }
}

#if __CUDA_ARCH__ >= 800
INLINE unsigned round_pair(const float *pair) {
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(pair[1]), "f"(pair[0]));
    return both;
}

/* The warp's product of 16 x 16 and 16 x 8 factors in bfloat16. A lane gives four terms of two rows and of a column. */
INLINE void multiply_tiles(const float *upper, const float *lower, const float *column, float &upper_left,
                           float &upper_right, float &lower_left, float &lower_right) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(upper_left), "+f"(upper_right), "+f"(lower_left), "+f"(lower_right)
        : "r"(round_pair(upper)), "r"(round_pair(lower)), "r"(round_pair(upper + 2)), "r"(round_pair(lower + 2)),
          "r"(round_pair(column)), "r"(round_pair(column + 2)));
}
#endif

template <class T> INLINE void multiply(T (&a)[ROWS][4], T (&b)[LOADED_COLUMNS][4], T (&sums)[ROWS][COLUMNS]) {
    if constexpr (TENSOR_CORES) {
        EACH(r, ROWS / 2)
        EACH(c, LOADED_COLUMNS)
        multiply_tiles(a[2 * r], a[2 * r + 1], b[c], sums[2 * r][c], sums[2 * r][LOADED_COLUMNS + c],
                       sums[2 * r + 1][c], sums[2 * r + 1][LOADED_COLUMNS + c]);
    } else {
        EACH(d, 4) EACH(r, ROWS) EACH(c, COLUMNS) sums[r][c] += a[r][d] * b[c][d];
    }
}

INLINE void accumulate(Job &job, const Tile &tile, Index slice, Index down, Index across, real (&sums)[ROWS][COLUMNS]) {
    constexpr Index STEPS = divide_up(K, DEPTH), SPLITS = SLICES * PARTS, ITERATIONS = STEPS / SPLITS;
    auto accumulate_step = [&](Index step) {
        real a[ROWS][4], b[LOADED_COLUMNS][4];
        Index k = step * DEPTH + (TENSOR_CORES ? 4 * across : 0);
        __builtin_assume(k < STEPS * DEPTH);
        load_left(job, tile, down, k, a);
        load_right(job, tile, (TENSOR_CORES ? down : across) * LOADED_COLUMNS, k, b);
        multiply(a, b, sums);
    };
    /* A block takes adjacent steps, whose windows overlap. */
    Index first = (PARTS > 1 ? blockIdx.y : 0) * ITERATIONS * SLICES + slice;
    constexpr Index UNROLLED = ITERATIONS <= 6 ? 6 : ITERATIONS % 3 == 0 ? 3 : 2;
#pragma unroll UNROLLED
    for (Index iteration = 0; iteration < ITERATIONS; iteration++)
        accumulate_step(first + iteration * SLICES);
    Index extra = ITERATIONS * SPLITS + slice * PARTS + blockIdx.y;
    if (STEPS % SPLITS && extra < STEPS)
        accumulate_step(extra);
}

/* Whether row m of the matrix is a row of the result, and which. */
INLINE bool find_result(const Tile &tile, Index m, Index &number) {
    number = tile.group * M + m;
    if constexpr (ROLE != TRANSPOSED || STRIDE == 1)
        return m < M;
    Pixel pixel = find_pixel(tile, m);
    Index row = pixel.row * STRIDE + tile.phase_down, column = pixel.column * STRIDE + tile.phase_across;
    number = (pixel.example * HEIGHT + row) * BREADTH + column;
    return m < M && row < HEIGHT && column < BREADTH;
}

/* The sums pass through shared memory, where the slices are summed and adjacent threads get adjacent results. */
INLINE void run_kernel(Job &job) {
    constexpr Index WARPS = THREADS / 32, PACKS = divide_up(TILE_N, WIDTH), LANE_WIDTH = pack_width(COLUMNS);
    __shared__ Pack<real, 4> shared[WARPS][TILE_M][divide_up(TILE_N, 4) + (TILE_N > 8)];
    Index warp = threadIdx.x / 32, lane = threadIdx.x % 32, slice = warp % SLICES;
    Tile tile = find_tile(blockIdx.x * (WARPS / SLICES) + warp / SLICES);
    bool idle = tile.group >= GROUPS;
    tile.group = GROUPS == 1 || idle ? 0 : tile.group;
    real sums[ROWS][COLUMNS] = {};
    accumulate(job, tile, slice, lane / ACROSS, lane % ACROSS, sums);
    EACH(r, ROWS) EACH(c, COLUMNS / LANE_WIDTH) {
        Pack<real, LANE_WIDTH> pack;
        EACH(j, LANE_WIDTH) pack[j] = sums[r][c * LANE_WIDTH + j];
        ((Pack<real, LANE_WIDTH> *)
             shared[warp][tile_row(lane / ACROSS, r)])[lane % ACROSS * (COLUMNS / LANE_WIDTH) + c] = pack;
    }
    __syncthreads();
#pragma unroll 4
    for (Index iteration = 0; iteration < divide_up(TILE_M * PACKS, 32 * SLICES); iteration++) {
        Index slot = (iteration * SLICES + slice) * 32 + lane, m = slot / PACKS, pack = slot % PACKS, row;
        Index n = tile.n + pack * WIDTH;
        if (idle || m >= TILE_M || n >= N || !find_result(tile, tile.m + m, row))
            continue;
        Pack<real, WIDTH> total = ((Pack<real, WIDTH> *)shared[warp - slice][m])[pack];
        EACH(other, SLICES - 1)
        combine_into<Sum>(total, ((Pack<real, WIDTH> *)shared[warp - slice + other + 1][m])[pack]);
        job.finish(blockIdx.y * (TOTAL / PARTS) + row * N + n, total);
    }
}
