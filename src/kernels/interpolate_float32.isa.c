typedef float real;
#define LOOPS interpolate_float32

#include "kernels/interpolate_template.h"
