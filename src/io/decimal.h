/* Exact conversion between floating-point numbers and decimal text. */
#pragma once

#include "core/base.h"

/* Parses a number such as -1.5e3 and returns its end, or NULL if the text does not start with a number. The text must
 * be terminated by a character that cannot occur in a number. */
const char *decimal_read(const char *text, char decimal_mark, double *value);

enum { DECIMAL_BYTES = 32 };

/* Writes the fewest digits that round-trip to the same finite number, always with a decimal point or an exponent.
 * Returns the length. */
int decimal_write(double value, bool is_float32, char text[DECIMAL_BYTES]);
