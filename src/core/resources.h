/* The limits that the operating system and OpenBLAS put on the number of threads. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* An affinity mask for up to 8,192 CPUs, the most that Linux supports. */
typedef struct {
    cpu_set_t sets[8];
} AffinityMask;

/* The number of CPUs in the affinity mask, within the cgroup's quota. */
int count_available_cpus(void);

/* The lowest CPU quota of a process's cgroups (v1 or v2) and of their ancestors, in whole CPUs and at least 1; INT_MAX
 * without a quota. `membership_path` has the format of /proc/self/cgroup. */
int read_cgroup_cpu_limit(const char *membership_path, const char *mount_directory);

/* The lower of the limits on address space and data size (ulimit -v and -d), in bytes; UINT64_MAX without one. */
uint64_t get_address_space_limit(void);

bool can_map_blas_buffer(void);

/* Returns how many of `thread_count` threads can call OpenBLAS at once, which is 0 if the address-space limit leaves no
 * buffer even for one. No thread may be inside OpenBLAS during the call. */
int reserve_blas_buffers(int thread_count);
