#include "cluster/ranks.h"

#include "core/threads.h"
#include "kernels/loops.h"

#include <math.h>
#include <sched.h>
#include <time.h>

#define SPIN_SECONDS 2e-3
#define SLEEP_DIVISOR 50 /* a wait sleeps for the elapsed time divided by this */
#define MAX_SLEEP_SECONDS 0.01
#define FINALIZE_TIMEOUT_SECONDS 5.0

enum { MAX_TRANSFER_BYTES = 1 << 30 }; /* MPI counts are int */
enum { TAG_FINALIZE = 1 };

typedef struct {
    uint64_t operation_tag;
    int64_t value;
} Header;

const Transport *transports[FAMILY_COUNT];

static struct {
    const Transport *transport;
    int rank, count;
    bool standalone;
    Error job_error; /* empty until the job fails */
    Header *headers;
    int64_t *values;
    BufferPartition partition;
    Traffic traffic;
} job = {.count = 1};

bool ranks_start(const Transport *transport, int count, Error *error) {
    int joined;
    if (!transport->start(&job.rank, &joined, error))
        return false;
    if (joined != count)
        return fail(error,
                    "the launcher started %d copies, but MPI joined %d: use the mpirun of the MPI that bgi was built "
                    "with, or srun with --mpi=pmix or --mpi=pmi2",
                    count, joined);
    size_t ranks = (size_t)count;
    job.headers = malloc(ranks * (sizeof(Header) + sizeof(int64_t) + 2 * sizeof(int)));
    if (!job.headers)
        return fail(error, "not enough memory");
    job.values = (int64_t *)(job.headers + ranks);
    int *lists = (int *)(job.values + ranks);
    job.partition = (BufferPartition){lists, lists + ranks};
    job.transport = transport;
    job.count = count;
    return true;
}

int ranks_get_launched_count(void) {
    return job.count;
}

int ranks_get_count(void) {
    return job.standalone ? 1 : job.count;
}

int ranks_get_index(void) {
    return job.standalone ? 0 : job.rank;
}

void ranks_set_standalone(bool standalone) {
    job.standalone = standalone;
}

Traffic ranks_get_traffic(void) {
    return job.traffic;
}

/* FNV-1a. */
uint64_t ranks_hash_tag(uint64_t operation_tag, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        operation_tag = (operation_tag ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return operation_tag;
}

/* MPI_Wait busy-waits, which starves another rank on the same CPU. This yields for SPIN_SECONDS, and then sleeps for
 * intervals proportional to the elapsed time. */
static bool wait_for_transfer(double timeout_seconds) {
    for (double start = get_monotonic_seconds(); !job.transport->test();) {
        double elapsed = get_monotonic_seconds() - start;
        if (elapsed > timeout_seconds)
            return false;
        if (elapsed < SPIN_SECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, (long)(1e9 * fmin(elapsed / SLEEP_DIVISOR, MAX_SLEEP_SECONDS))}, NULL);
    }
    return true;
}

/* Starts an all-gather of at most MAX_TRANSFER_BYTES from byte offset `start`. */
static void begin_gather(char *buffer, const int64_t *bounds, int64_t row_bytes, int64_t start) {
    int64_t offset = 0;
    for (int rank = 0; rank < job.count; rank++) {
        int64_t end = min64(max64((bounds ? bounds[rank + 1] : rank + 1) * row_bytes - start, 0), MAX_TRANSFER_BYTES);
        job.partition.offsets[rank] = (int)offset;
        job.partition.bytes[rank] = (int)(end - offset);
        offset = end;
    }
    job.transport->all_gather(buffer + start, job.partition);
}

void ranks_gather(void *buffer, const int64_t *bounds, size_t row_bytes) {
    int64_t bytes = (bounds ? bounds[job.count] : job.count) * (int64_t)row_bytes;
    for (int64_t start = 0; start < bytes; start += MAX_TRANSFER_BYTES) {
        begin_gather(buffer, bounds, (int64_t)row_bytes, start);
        wait_for_transfer(INFINITY);
    }
    job.traffic.gathered += bytes;
}

static bool exchange_headers(Header header, double timeout_seconds) {
    job.headers[job.rank] = header;
    job.traffic.collective_count++;
    begin_gather((char *)job.headers, NULL, sizeof header, 0);
    return wait_for_transfer(timeout_seconds);
}

/* Returns the lowest rank whose operation tag differs from that of rank 0, or 0 if none does. */
static int find_mismatched_rank(void) {
    for (int rank = 1; rank < job.count; rank++)
        if (job.headers[rank].operation_tag != job.headers[0].operation_tag)
            return rank;
    return 0;
}

/* Returns the lowest rank that has finalized with a failure, or -1. */
static int find_first_failed_rank(void) {
    for (int rank = 0; rank < job.count; rank++)
        if (job.headers[rank].operation_tag == TAG_FINALIZE && job.headers[rank].value)
            return rank;
    return -1;
}

static void detect_job_failure(void) {
    if (job.job_error.text[0] || !find_mismatched_rank())
        return;
    if (find_first_failed_rank() >= 0)
        fail(&job.job_error, "rank %d has failed", find_first_failed_rank());
    else
        fail(&job.job_error,
             "ranks 0 and %d no longer do the same thing: a script must not depend on its rank, on addresses, or on "
             "what a black box keeps, and all nodes need the same CPU type",
             find_mismatched_rank());
}

const int64_t *ranks_synchronize(uint64_t operation_tag, int64_t value, Error *error) {
    if (!job.job_error.text[0]) {
        exchange_headers((Header){operation_tag, value}, INFINITY);
        detect_job_failure();
    }
    for (int rank = 0; rank < job.count; rank++)
        job.values[rank] = job.headers[rank].value;
    if (!job.job_error.text[0])
        return job.values;
    *error = job.job_error;
    return NULL;
}

size_t ranks_get_sum_capacity(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, (int64_t)job.count * ALIGNMENT);
}

static void add_arrays(DType dtype, int64_t bytes, const char *first, const char *second, char *sum) {
    if (bytes > 0)
        get_loops(dtype)->pointwise[POINTWISE_add](bytes / (int64_t)dtype_size(dtype), first, second, NULL, sum);
}

/* MPI_Allreduce does not guarantee a summation order, so this is an ordered reduce-scatter and an all-gather. */
void ranks_sum(void *buffer, size_t double_bytes, size_t bytes, void *work) {
    int64_t slice = (int64_t)ranks_get_sum_capacity(bytes) / job.count, start = job.rank * slice;
    int64_t length = min64(slice, (int64_t)bytes - start);
    int64_t doubles = max64(min64(length, (int64_t)double_bytes - start), 0);
    for (int rank = 0; rank < job.count; rank++) {
        job.partition.offsets[rank] = (int)(rank * slice);
        job.partition.bytes[rank] = rank == job.rank ? 0 : (int)slice;
    }
    job.transport->all_to_all(buffer, work, job.partition);
    wait_for_transfer(INFINITY);
    char *local_slice = (char *)buffer + start, *sum = job.rank == 0 ? local_slice : work;
    for (int rank = 1; rank < job.count; rank++) {
        const char *term = rank == job.rank ? local_slice : (char *)work + rank * slice;
        char *to = rank >= job.rank ? local_slice : sum;
        add_arrays(FLOAT64, doubles, sum, term, to);
        add_arrays(FLOAT32, length - doubles, sum + doubles, term + doubles, to + doubles);
        sum = to;
    }
    begin_gather(buffer, NULL, slice, 0);
    wait_for_transfer(INFINITY);
    job.traffic.summed += (int64_t)bytes;
}

/* A finalizing rank keeps exchanging headers until all other ranks have detected it and are finalizing too. */
JobStatus ranks_finalize(bool failed) {
    JobStatus status = {.is_first_failure = failed && !job.job_error.text[0]};
    do {
        bool was_healthy = !job.job_error.text[0];
        status.all_finalized = exchange_headers((Header){TAG_FINALIZE, failed},
                                                failed || !was_healthy ? FINALIZE_TIMEOUT_SECONDS : INFINITY);
        if (status.all_finalized) {
            status.is_first_failure &= !was_healthy || find_first_failed_rank() == job.rank;
            detect_job_failure();
        }
    } while (status.all_finalized && find_mismatched_rank());
    status.job_error = job.job_error.text[0] ? job.job_error.text : NULL;
    return status;
}
