/* Integer helpers and aligned memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))

/* Compiles one clone of a function for each vector width. Use it only on loops whose results are identical in all
 * clones, since the dispatch ignores --isa. */
#ifdef __x86_64__
#define MULTIVERSIONED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define MULTIVERSIONED
#endif

enum { ALIGNMENT = 64 };

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return divide_up(a, multiple) * multiple;
}

/* Greatest common divisor, with gcd64(0, n) = n. */
static inline int64_t gcd64(int64_t a, int64_t b) {
    return b ? gcd64(b, a % b) : a;
}

/* Returns uninitialized, cache-line-aligned memory to release with free(), or NULL if allocation fails. */
void *allocate(size_t bytes);

/* Requests transparent huge pages for a large block. `allocate` already calls this. */
void advise_huge_pages(void *memory, size_t bytes);
