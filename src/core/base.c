#include "core/base.h"

#include <sys/mman.h>

enum { PAGE_BYTES = 4 << 10, MIN_HUGE_PAGE_BLOCK_BYTES = 32 << 20 };

/* Huge pages reduce page faults and TLB misses. The call is only a hint, so its status is ignored. */
void advise_huge_pages(void *memory, size_t bytes) {
    size_t offset = -(uintptr_t)memory % PAGE_BYTES;
    if (memory && bytes >= MIN_HUGE_PAGE_BLOCK_BYTES)
        madvise((char *)memory + offset, bytes - offset, MADV_HUGEPAGE);
}

void *allocate(size_t bytes) {
    void *memory = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    advise_huge_pages(memory, bytes);
    return memory;
}
