/* A sum or a maximum of LENGTH terms for each of RESULTS results. LANES threads take a result's terms in turn, READ
 * elements at a time: adjacent terms if INNER, and otherwise the terms of adjacent results, as do COLUMNS adjacent
 * threads. Each of the grid's PARTS rows gives partial results of its own. */
constexpr Index STEPS = INNER ? LENGTH / READ : LENGTH, GROUP_THREADS = LANES * COLUMNS;

INLINE void run_kernel(Job &job) {
    Index column = threadIdx.x % COLUMNS, lane = threadIdx.x % GROUP_THREADS / COLUMNS;
    Index result = ((blockIdx.x * (THREADS / GROUP_THREADS) + threadIdx.x / GROUP_THREADS) * COLUMNS + column) * WIDTH;
    Pack<real, READ> terms = repeat<READ>(Combine::identity<real>());
    if (result < RESULTS) {
#pragma unroll 4
        for (Index step = blockIdx.y * LANES + lane; step < STEPS; step += PARTS * LANES)
            combine_into<Combine>(terms,
                                  job.operand0<READ>(INNER ? result * LENGTH + step * READ : step * RESULTS + result));
    }
    Pack<real, WIDTH> total;
    EACH(j, WIDTH) total[j] = INNER ? fold<Combine>(terms)[0] : terms[j];
    total = reduce_across_lanes<Combine, COLUMNS, (GROUP_THREADS < 32 ? GROUP_THREADS : 32)>(total);
    if constexpr (GROUP_THREADS > 32) {
        __shared__ Pack<real, WIDTH> warps[THREADS];
        warps[threadIdx.x] = total;
        __syncthreads();
        if (lane == 0)
            EACH(other, GROUP_THREADS / 32 - 1) combine_into<Combine>(total, warps[threadIdx.x + 32 * (other + 1)]);
    }
    if (lane == 0 && result < RESULTS)
        job.finish(blockIdx.y * RESULTS + result, total);
}
