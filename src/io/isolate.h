/* Reading in a child process. HDF5 and matio trust their input: one wrong byte can crash them or cause an endless loop.
 */
#pragma once

#include "core/error.h"

/* Returns the result and the error of `read` in a child process, or an error if it crashes or times out. `read` must
 * start no threads. Its CPU time limit is that for the size of the file at `path`. */
bool isolate_read(bool (*read)(const char *path, const void *context, Error *error), const char *path,
                  const void *context, Error *error);

/* In the child, restarts the CPU time limit as that for `byte_count` bytes. */
void isolate_restart_timeout(double byte_count);

/* Returns 0 if there is no such file. */
double get_file_size(const char *path);
