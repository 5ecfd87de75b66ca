/* MATLAB files of version 7.3, through HDF5. */
#pragma once

#include "io/matlab.h"

/* As matlab_read, in this process. `max_elements` bounds what the file's variables may declare in total. */
matvar_t *matlab_read_hdf5(const char *path, const char *member, double max_elements, Error *error);
