/* MATLAB files of versions 4 to 7.3, as the variables of matio. */
#pragma once

#include "core/tensor.h"

#include <matio.h>

enum { MATLAB_MAX_DEPTH = 100 };

/* The variables of a file as the fields of one struct, for Mat_VarFree, or NULL on failure. Sizes are checked before
 * values are read. With a dotted name in `member`, what does not lead to that member may be left unread, as NULL. */
matvar_t *matlab_read(const char *path, const char *member, Error *error);

/* Whether a field, or the element at a 0-based index, is selected by the dotted name `*member`, which then advances
 * past it. NULL selects everything. So does "", which marks the requested member itself. */
bool matlab_enter_field(const char **member, const char *name);
bool matlab_enter_index(const char **member, size_t index);

/* The number of elements, which does not overflow. */
double matlab_count_elements(const matvar_t *variable);

/* The children of a cell array, or of a struct array element by element; NULL and 0 for any other variable. */
matvar_t **matlab_get_children(const matvar_t *variable, size_t *count);

/* Whether a variable is a full or sparse array of numbers or truth values. */
bool matlab_is_numeric(const matvar_t *variable);

/* The real or the imaginary part of a numeric variable, or the codes of characters, with the axes that MATLAB shows.
 * MATLAB has no vectors, so a single row or column becomes one. */
Tensor *matlab_create_tensor(const matvar_t *variable, bool imaginary, Error *error);
