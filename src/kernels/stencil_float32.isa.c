/* The stencil kernel in float32. */
typedef float Real;
#define STENCIL_KERNEL stencil_float32
#include "kernels/stencil_template.h"
