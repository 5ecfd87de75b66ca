typedef double real;
#define LOOPS interpolate_float64

#include "kernels/interpolate_template.h"
