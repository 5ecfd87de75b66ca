/* math.h with glibc's vector variants from libmvec, which are accurate to 4 ulp. glibc declares them only under
 * __FAST_MATH__; defining the macro alone enables no unsafe optimization. Include this file first. */
#pragma once

#define __FAST_MATH__ 1 /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#include <math.h>
#undef __FAST_MATH__
