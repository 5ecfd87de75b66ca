/* A C function reports failure by returning false or NULL and writing the message to an Error. Only src/bind raises Lua
 * errors. */
#pragma once

#include <stdbool.h>

typedef struct {
    char text[512];
} Error;

/* Writes the message and returns false, so that a check reads `return fail(error, ...)`. */
bool fail(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
