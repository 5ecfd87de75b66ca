#include "kernels/isa.h"

#include <string.h>

#ifdef __x86_64__
#define CPU_HAS(feature) __builtin_cpu_supports(feature)
#else
#define CPU_HAS(feature) false
#endif

const char *const isa_names[ISA_COUNT] = {"baseline", "avx2", "avx512"};

static Isa forced = ISA_COUNT;

bool isa_is_supported(Isa isa) {
    if (isa == ISA_AVX512)
        return CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl");
    return isa == ISA_BASELINE || (CPU_HAS("avx2") && CPU_HAS("fma"));
}

bool isa_has_bfloat16(void) {
    return isa_get_current() == ISA_AVX512 && CPU_HAS("avx512bf16");
}

Isa isa_get_current(void) {
    if (forced != ISA_COUNT)
        return forced;
    return isa_is_supported(ISA_AVX512) ? ISA_AVX512 : isa_is_supported(ISA_AVX2) ? ISA_AVX2 : ISA_BASELINE;
}

bool isa_force(const char *name, Error *error) {
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (strcmp(name, isa_names[isa]) != 0)
            continue;
        if (!isa_is_supported(isa))
            return fail(error, "this CPU does not support the instruction set %s", name);
        forced = isa;
        return true;
    }
    return fail(error, "unknown instruction set '%s': expected baseline, avx2 or avx512", name);
}
