/* The ray loops in float64. */
#define REAL_BITS 64
#include "physics/ray_backward.h"
#include "physics/ray_forward.h"

const RayLoops ISA_NAME(ray_float64) = {project, adjoint, backproject};
