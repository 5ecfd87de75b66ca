/* A kernel of gathers alone: each thread takes WIDTH elements. */
INLINE void run_kernel(Job &job) {
    Index i = (blockIdx.x * THREADS + threadIdx.x) * WIDTH;
    if (i < TOTAL)
        job.finish(i, {});
}
