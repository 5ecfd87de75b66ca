/* A work-stealing pool. A caller publishes a range of tasks and runs them from the front, while idle threads steal from
 * the back. It waits only for tasks that have been claimed, never for a thread as at a barrier, so on a busy machine a
 * descheduled worker costs nothing. A task may publish a nested range, which is how threads divide a batch of few large
 * examples. */
#include "core/threads.h"

#include "core/resources.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Longer than the Lua between two steps of training or sampling, since waking takes tens of microseconds. */
#define SPIN_SECONDS 3e-4
#define YIELD_SECONDS 5e-6

typedef bool Task(void *context, int64_t index);

/* The other fields are constant from when `bounds` is set until `unfinished_count` is 0. */
typedef struct {
    /* The unclaimed tasks: the first index in the low half, and the end in the high half. */
    _Alignas(ALIGNMENT) _Atomic uint64_t bounds;
    _Atomic int64_t unfinished_count;
    atomic_bool failed;
    Task *task;
    void *context;
} TaskRange;

volatile sig_atomic_t interrupted;

static struct {
    TaskRange task_ranges[1 + MAX_THREADS];     /* the main thread's, and then one for the tasks of each thread */
    _Alignas(ALIGNMENT) atomic_uint generation; /* incremented when a range is published or finished */
    atomic_int sleeping_count;
    _Alignas(ALIGNMENT) atomic_int idle_count;
    _Alignas(ALIGNMENT) atomic_int thread_count;
    int worker_count;
} pool;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t generation_changed = PTHREAD_COND_INITIALIZER, resized = PTHREAD_COND_INITIALIZER;

static _Thread_local int thread_index, depth; /* the main thread is 0; depth counts the enclosing ranges */
static _Thread_local struct {
    void *memory;
    size_t bytes;
} scratch[SCRATCH_SLOTS];

/* Defined only if OpenBLAS is its OpenMP variant, which would start a team of threads under each worker. */
void omp_set_num_threads(int count) __attribute__((weak));

double get_monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void broadcast_condition(pthread_cond_t *condition) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&lock);
}

int threads_count(void) {
    if (!pool.thread_count)
        threads_set(count_available_cpus());
    return pool.thread_count;
}

void threads_set(int count) {
    pool.thread_count = (int)max64(1, reserve_blas_buffers((int)min64(count, MAX_THREADS)));
    broadcast_condition(&resized);
}

static void notify_workers(void) {
    pool.generation++;
    if (pool.sleeping_count)
        broadcast_condition(&generation_changed);
}

/* A worker yields while it spins, since it may be on the CPU that the main thread needs. */
static void wait_for_generation(unsigned generation) {
    double start = get_monotonic_seconds(), elapsed;
    while ((elapsed = get_monotonic_seconds() - start) < SPIN_SECONDS) {
        if (pool.generation != generation)
            return;
        if (thread_index > 0 && elapsed > YIELD_SECONDS)
            sched_yield();
    }
    pthread_mutex_lock(&lock);
    pool.sleeping_count++;
    while (pool.generation == generation)
        pthread_cond_wait(&generation_changed, &lock);
    pool.sleeping_count--;
    pthread_mutex_unlock(&lock);
}

/* Saturated gates make subnormal gradients, which many x86 CPUs multiply a hundred times slower. So tasks flush
 * them to zero, on whichever thread they run. */
static bool run_task(Task *task, void *context, int64_t index) {
#ifdef __x86_64__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    bool ok = task(context, index);
    _mm_setcsr(mode);
    return ok;
#else
    return task(context, index);
#endif
}

/* Claims a fraction of the remaining tasks, so that chunks shrink and threads end together. Returns their count. */
static int64_t claim_tasks(TaskRange *tasks, bool is_owner, int64_t *first) {
    uint64_t bounds = tasks->bounds, count, remaining;
    do {
        uint64_t front = bounds & UINT32_MAX, back = bounds >> 32;
        if (front == back)
            return 0;
        count = (uint64_t)max64(1, (int64_t)(back - front) / 2 / pool.thread_count);
        *first = (int64_t)(is_owner ? front : back - count);
        remaining = is_owner ? bounds + count : bounds - (count << 32);
    } while (!atomic_compare_exchange_weak(&tasks->bounds, &bounds, remaining));
    return (int64_t)count;
}

/* Runs a range's tasks until none is left to claim. */
static void run_tasks(TaskRange *tasks, bool is_owner) {
    int outer_depth = depth;
    depth = tasks == pool.task_ranges ? 1 : 2;
    for (int64_t first, count; (count = claim_tasks(tasks, is_owner, &first));) {
        for (int64_t i = first; i < first + count && !tasks->failed; i++)
            if (!run_task(tasks->task, tasks->context, i))
                tasks->failed = true;
        if (atomic_fetch_sub(&tasks->unfinished_count, count) == count && !is_owner)
            notify_workers();
    }
    depth = outer_depth;
}

static void steal_tasks(void) {
    for (TaskRange *tasks = pool.task_ranges, *last = tasks + pool.thread_count; tasks <= last; tasks++) {
        uint64_t bounds = tasks->bounds;
        if ((bounds & UINT32_MAX) != bounds >> 32) {
            pool.idle_count--;
            run_tasks(tasks, false);
            pool.idle_count++;
        }
    }
}

static void *run_worker(void *tasks) {
    thread_index = (int)((TaskRange *)tasks - pool.task_ranges) - 1;
    if (omp_set_num_threads)
        omp_set_num_threads(1);
    for (;;) {
        for (pool.idle_count++; thread_index < pool.thread_count;) {
            unsigned generation = pool.generation;
            steal_tasks();
            wait_for_generation(generation);
        }
        pool.idle_count--;
        pthread_mutex_lock(&lock);
        while (thread_index >= pool.thread_count)
            pthread_cond_wait(&resized, &lock);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

/* Signals are for the main thread. A worker that cannot start only leaves more work to the others. */
static void start_workers(void) {
    sigset_t full_mask, previous_mask;
    sigfillset(&full_mask);
    pthread_sigmask(SIG_SETMASK, &full_mask, &previous_mask);
    for (pthread_t worker; pool.worker_count + 1 < pool.thread_count; pool.worker_count++)
        if (pthread_create(&worker, NULL, run_worker, &pool.task_ranges[2 + pool.worker_count]) == 0)
            pthread_detach(worker);
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
}

/* Only the main thread, between tasks, steals while it waits: inside a task, a thread's scratch memory is in use. */
static bool run_in_pool(int64_t count, Task *task, void *context) {
    bool outermost = depth == 0;
    if (outermost && pool.worker_count + 1 < pool.thread_count)
        start_workers();
    TaskRange *tasks = &pool.task_ranges[outermost ? 0 : 1 + thread_index];
    tasks->task = task;
    tasks->context = context;
    tasks->failed = false;
    tasks->unfinished_count = count;
    tasks->bounds = (uint64_t)count << 32;
    notify_workers();
    run_tasks(tasks, true);
    if (!tasks->unfinished_count)
        return !tasks->failed;
    pool.idle_count += outermost;
    for (unsigned generation = pool.generation; tasks->unfinished_count; generation = pool.generation) {
        if (outermost)
            steal_tasks();
        wait_for_generation(generation);
    }
    pool.idle_count -= outermost;
    return !tasks->failed;
}

bool parallel_for(int64_t count, bool (*task)(void *context, int64_t index), void *context) {
    if (count > 1 && count <= UINT32_MAX && (depth == 0 ? threads_count() > 1 : depth == 1 && pool.idle_count > 0))
        return run_in_pool(count, task, context);
    bool ok = true;
    for (int64_t i = 0; i < count && ok; i++)
        ok = depth ? task(context, i) : run_task(task, context, i);
    return ok;
}

void *thread_scratch(ScratchSlot slot, size_t bytes) {
    if (bytes > scratch[slot].bytes || !scratch[slot].memory) {
        free(scratch[slot].memory);
        scratch[slot].memory = allocate(bytes);
        scratch[slot].bytes = bytes;
    }
    return scratch[slot].memory;
}
