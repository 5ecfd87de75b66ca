/* The processes of an MPI job. Every rank runs the same script on the same values, and so calls the same collectives in
 * the same order. Without a launcher there is one rank, and this module is not used.
 *
 * Each collective starts with an exchange of headers that carry an operation tag. If the tags differ, or a rank has
 * exited, the job fails, and so does every later collective. Data are transferred only after this exchange, so
 * transfers are never mismatched. */
#pragma once

#include "cluster/transport.h"
#include "core/base.h"

/* Joins the job. `count` is the number of ranks that the launcher reported. */
bool ranks_start(const Transport *transport, int count, Error *error);

/* In standalone mode a rank acts as rank 0 of 1, regardless of the launched count. */
int ranks_get_launched_count(void);
int ranks_get_count(void);
int ranks_get_index(void);
void ranks_set_standalone(bool standalone);

/* Hashes `count` bytes into an operation tag, whose initial value is 0. */
uint64_t ranks_hash_tag(uint64_t operation_tag, const void *bytes, size_t count);

/* Exchanges headers. Returns the `value` of every rank, valid until the next collective, or NULL if the job has
 * failed. */
const int64_t *ranks_synchronize(uint64_t operation_tag, int64_t value, Error *error);

/* In-place all-gather, in which rank r contributes rows bounds[r] to bounds[r + 1] - 1. NULL means one row per rank. */
void ranks_gather(void *buffer, const int64_t *bounds, size_t row_bytes);

/* In-place all-reduce of `double_bytes` of doubles followed by floats, summed in rank order. `buffer` and `work` each
 * have a capacity of ranks_get_sum_capacity(bytes), which must not exceed INT_MAX. */
void ranks_sum(void *buffer, size_t double_bytes, size_t bytes, void *work);
size_t ranks_get_sum_capacity(size_t bytes);

/* The number of collectives that this rank has called, and the bytes that it has gathered and summed. */
typedef struct {
    int64_t collective_count, gathered, summed;
} Traffic;
Traffic ranks_get_traffic(void);

typedef struct {
    bool all_finalized;    /* if false, the job must be aborted */
    bool is_first_failure; /* this is the lowest rank with an error of its own */
    const char *job_error; /* why the job failed, or NULL */
} JobStatus;

/* The final collective. After a failure it waits for the other ranks with a timeout of a few seconds. */
JobStatus ranks_finalize(bool failed);
