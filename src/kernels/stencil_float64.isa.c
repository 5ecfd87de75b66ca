/* The stencil kernel in float64. */
typedef double Real;
#define STENCIL_KERNEL stencil_float64
#include "kernels/stencil_template.h"
