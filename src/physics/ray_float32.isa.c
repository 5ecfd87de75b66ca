/* The ray loops in float32. */
#define REAL_BITS 32
#include "physics/ray_backward.h"
#include "physics/ray_forward.h"

const RayLoops ISA_NAME(ray_float32) = {project, adjoint, backproject};
