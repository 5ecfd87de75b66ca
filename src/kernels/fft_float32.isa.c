typedef float real;
#define LOOPS fft_float32

#include "kernels/fft_template.h"
