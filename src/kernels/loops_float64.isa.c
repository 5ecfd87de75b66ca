/* Float64 loops, using the C library's functions. They are the reference for the float32 loops. */
#include "kernels/vector_math.h"

#include "kernels/special.h"

typedef double real;
#define LOOPS loops_float64
#define USES_LIBM IS(exp) || IS(expm1) || IS(log) || IS(log1p) || IS(tanh) || IS(sigmoid) || IS(softplus) || IS(elu)

#include "kernels/loops_template.h"
