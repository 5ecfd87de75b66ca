/* First-fit allocation among the live values, which reuses the low addresses that are already in cache. */
#include "compiler/arena.h"

#include <string.h>

static size_t get_end_offset(const Lifetime *value) {
    return value->offset + (size_t)round_up((int64_t)value->bytes, ALIGNMENT);
}

size_t arena_layout(Lifetime values[], int count) {
    const Lifetime **live = malloc((size_t)count * sizeof(Lifetime *) + 1); /* sorted by offset */
    if (!live)
        return SIZE_MAX;
    size_t size = 0;
    for (int i = 0, live_count = 0; i < count; i++) {
        Lifetime *value = &values[i];
        int retained_count = 0, index = 0;
        for (int j = 0; j < live_count; j++)
            if (live[j]->last >= value->first)
                live[retained_count++] = live[j];
        for (value->offset = 0; index < retained_count && get_end_offset(value) > live[index]->offset; index++)
            value->offset = get_end_offset(live[index]);
        memmove(live + index + 1, live + index, (size_t)(retained_count - index) * sizeof(Lifetime *));
        live[index] = value;
        live_count = retained_count + 1;
        size = get_end_offset(value) > size ? get_end_offset(value) : size;
    }
    free(live);
    return size;
}
