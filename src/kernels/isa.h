/* Instruction sets. The build compiles each *.isa.c once for each set, with ISA defined as its name, and callers
 * choose among the copies at run time:
 *
 *     const Loops ISA_NAME(loops) = {...};      in loops.isa.c
 *     ISA_DECLARE(const Loops, loops);          in loops.h
 *     ISA_DISPATCH(loops)->add(...);                anywhere
 */
#pragma once

#include "core/error.h"

typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_COUNT } Isa;

extern const char *const isa_names[ISA_COUNT];

bool isa_is_supported(Isa isa);
bool isa_has_bfloat16(void); /* under the current set */

/* The best supported set, unless one was forced. Call isa_force before compiling programs, whose data layout depends on
 * the set. */
Isa isa_get_current(void);
bool isa_force(const char *name, Error *error);

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline))

#define ISA_PASTE(name, isa) name##_##isa
#define ISA_EXPAND(name, isa) ISA_PASTE(name, isa)
#define ISA_NAME(name) ISA_EXPAND(name, ISA)

#ifdef __x86_64__
#define ISA_DECLARE(type, name) extern type name##_baseline, name##_avx2, name##_avx512
#define ISA_DISPATCH(name)                                                                                             \
    (isa_get_current() == ISA_AVX512 ? &name##_avx512 : isa_get_current() == ISA_AVX2 ? &name##_avx2 : &name##_baseline)
#else
#define ISA_DECLARE(type, name) extern type name##_baseline
#define ISA_DISPATCH(name) (&name##_baseline)
#endif
