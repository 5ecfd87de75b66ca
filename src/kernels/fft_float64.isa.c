typedef double real;
#define LOOPS fft_float64

#include "kernels/fft_template.h"
