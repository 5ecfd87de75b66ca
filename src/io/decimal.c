#include "io/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_TEXT_LENGTH = 400 };

/* strtod would also take spaces, words and hexadecimal, so it sees only what can be part of a decimal number. */
const char *decimal_read(const char *text, char decimal_mark, double *value) {
    char copy[MAX_TEXT_LENGTH + 1], *end;
    size_t length =
        strspn(text, (char[]){'0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '+', '-', 'e', 'E', decimal_mark, 0});
    if (length > MAX_TEXT_LENGTH)
        return NULL;
    for (size_t i = 0; i < length; i++)
        copy[i] = (char)(text[i] == decimal_mark ? '.' : text[i]);
    copy[length] = '\0';
    *value = strtod(copy, &end);
    return end > copy ? text + (end - copy) : NULL;
}

int decimal_write(double value, bool is_float32, char text[DECIMAL_BYTES]) {
    /* Fewer digits than a normal number holds would only be these without their last zeros, which %g drops. */
    int length = 0, digit_count = fabs(value) < (is_float32 ? FLT_MIN : DBL_MIN) ? 1 : is_float32 ? FLT_DIG : DBL_DIG;
    for (bool round_trips = false; !round_trips && digit_count <= DBL_DECIMAL_DIG; digit_count++) {
        length = snprintf(text, DECIMAL_BYTES, "%.*g", digit_count, value);
        round_trips = digit_count == DBL_DECIMAL_DIG || (is_float32 ? strtof(text, NULL) : strtod(text, NULL)) == value;
    }
    return strpbrk(text, ".e") ? length : length + snprintf(text + length, (size_t)(DECIMAL_BYTES - length), ".0");
}
