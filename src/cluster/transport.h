/* The byte-level interface to MPI, free of MPI types. mpi.c is compiled once for each implementation that the build
 * finds. */
#pragma once

#include "core/error.h"

/* The size and offset of each rank's part of a buffer. */
typedef struct {
    int *bytes, *offsets;
} BufferPartition;

/* `all_gather` and `all_to_all` start a nonblocking transfer, which progresses while `test` is polled. MPI errors abort
 * the job. */
typedef struct {
    bool (*start)(int *rank, int *count, Error *error);
    void (*all_gather)(void *buffer, BufferPartition partition); /* in place */
    void (*all_to_all)(const void *from, void *to,
                       BufferPartition partition); /* part r is sent to and received from rank r */
    bool (*test)(void);
    void (*stop)(void);
    void (*abort)(int status);
} Transport;

/* A library works only under launchers of its own family. An entry is NULL if the build lacks that family. */
typedef enum { FAMILY_OPEN_MPI, FAMILY_MPICH, FAMILY_COUNT } Family;
extern const Transport *transports[FAMILY_COUNT];
