/* The datasets of an HDF5 file. Only a child process runs libhdf5 (io/isolate.h). It writes a sequence of records, each
 * followed by its name and its values, to a file that the caller reads. */
#pragma once

#include "io/elements.h"

typedef enum { HDF5_REAL, HDF5_COMPLEX, HDF5_TEXT, HDF5_UNSUPPORTED } Hdf5Kind;

typedef struct {
    Hdf5Kind kind;
    DType dtype;
    Shape shape; /* a complex dataset has a last axis of 2 */
    int64_t name_bytes, value_bytes;
} Hdf5Record;

typedef struct {
    const char *const *names; /* of the datasets to read; NULL lists all the datasets, without their values */
    int64_t name_count;
    int range_count; /* how many leading axes are restricted */
    int64_t first[MAX_RANK], count[MAX_RANK];
    int output; /* an empty file, open for reading and writing */
} Hdf5Request;

bool hdf5_read(const char *path, const Hdf5Request *request, Error *error);
