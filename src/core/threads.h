/* Threads. Work is split by the problem and never by the number of threads, so results do not depend on it. */
#pragma once

#include "core/base.h"

#include <signal.h>

enum { MAX_THREADS = 256 };

/* The default is count_available_cpus(). A count is lowered to what OpenBLAS has buffers for (core/resources.h). */
int threads_count(void);
void threads_set(int count);

/* Runs task(context, i) for each i < count, and returns whether all succeeded. Inside another parallel_for it is a
 * plain loop unless some thread is idle, so a kernel can split its own work without knowing its caller. */
bool parallel_for(int64_t count, bool (*task)(void *context, int64_t index), void *context);

/* The size of equal tasks of up to about `max_size`. Their count is one or even, so two threads end together. */
static inline int64_t compute_task_size(int64_t total, int64_t max_size) {
    int64_t task_count = divide_up(total, max_size);
    return divide_up(total, task_count > 1 ? round_up(task_count, 2) : 1);
}

/* Aligned memory of the calling thread, valid until its next request for the same slot. It only grows, so a loop
 * stops allocating after its first pass. CALL is for what a kernel prepares before its parallel_for, and TASK for the
 * inside of a task; PROGRAM and OP belong to the layers above the kernels. NULL when there is no memory. */
typedef enum { SCRATCH_PROGRAM, SCRATCH_OP, SCRATCH_CALL, SCRATCH_TASK, SCRATCH_SLOTS } ScratchSlot;
void *thread_scratch(ScratchSlot slot, size_t bytes);

double get_monotonic_seconds(void);

/* Set on Ctrl-C. Long loops in C poll it and stop early. */
extern volatile sig_atomic_t interrupted;
