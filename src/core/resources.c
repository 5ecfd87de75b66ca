#include "core/resources.h"

#include "core/base.h"

#include <cblas.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Reads the first two integers of a file. What is missing, or is the word "max", reads as 0. */
static void read_integers(const char *directory, const char *name, int64_t integers[2]) {
    char path[2 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "r");
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    integers[0] = strtoll(line, &rest, 10);
    integers[1] = strtoll(rest, NULL, 10);
}

static int64_t read_cpu_quota(const char *directory) {
    int64_t quota[2], period[2];
    read_integers(directory, "cpu.max", quota);
    if (quota[0] <= 0) {
        read_integers(directory, "cpu.cfs_quota_us", quota);
        read_integers(directory, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? max64(1, quota[0] / quota[1]) : INT_MAX;
}

/* A container without a cgroup namespace sees the host's path but mounts only its own subtree, so the cgroup's
 * directory is the longest suffix of that path that exists. */
static int64_t read_hierarchy_quota(const char *root, const char *cgroup_path) {
    char directory[PATH_MAX];
    for (const char *suffix = cgroup_path;; suffix = strchrnul(suffix + 1, '/')) {
        snprintf(directory, sizeof directory, "%s%s", root, suffix);
        if (!*suffix || access(directory, F_OK) == 0)
            break;
    }
    int64_t limit = read_cpu_quota(directory);
    for (char *slash; (slash = strrchr(directory + strlen(root), '/'));) {
        *slash = '\0';
        limit = min64(limit, read_cpu_quota(directory));
    }
    return limit;
}

static bool has_cpu_controller(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int read_cgroup_cpu_limit(const char *membership_path, const char *mount_directory) {
    char line[PATH_MAX], v1_root[PATH_MAX];
    snprintf(v1_root, sizeof v1_root, "%s/cpu", mount_directory);
    int64_t limit = INT_MAX;
    FILE *file = fopen(membership_path, "r");
    while (file && fgets(line, sizeof line, file)) { /* "ID:CONTROLLERS:PATH"; v2 lists no controllers */
        char *path = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (path && !*controllers)
            limit = min64(limit, read_hierarchy_quota(mount_directory, path));
        else if (path && has_cpu_controller(controllers))
            limit = min64(limit, read_hierarchy_quota(v1_root, path));
    }
    if (file)
        fclose(file);
    return (int)limit;
}

/* Threads beyond a quota would be throttled while they spin. */
int count_available_cpus(void) {
    AffinityMask mask;
    int cpu_count = sched_getaffinity(0, sizeof mask, mask.sets) == 0 ? CPU_COUNT_S(sizeof mask, mask.sets) : 1;
    return (int)min64(cpu_count, read_cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}

uint64_t get_address_space_limit(void) {
    struct rlimit address_space, data;
    getrlimit(RLIMIT_AS, &address_space);
    getrlimit(RLIMIT_DATA, &data);
    return address_space.rlim_cur < data.rlim_cur ? address_space.rlim_cur : data.rlim_cur;
}

/* OpenBLAS lends each concurrent caller a buffer from a fixed table. It maps a buffer on first use and keeps it. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

enum { BLAS_BUFFER_BYTES = 129 << 20, MIN_BLAS_BUFFERS = 50, MAX_RESERVED_BUFFERS = 256 };

static int64_t count_blas_buffers(void) {
    static const char KEY[] = "MAX_THREADS=";
    const char *setting = strstr(openblas_get_config(), KEY);
    return max64(MIN_BLAS_BUFFERS, setting ? 2 * strtoll(setting + strlen(KEY), NULL, 10) : 0);
}

bool can_map_blas_buffer(void) {
    void *probe = mmap(NULL, BLAS_BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && munmap(probe, BLAS_BUFFER_BYTES) == 0;
}

/* OpenBLAS retries a failed mapping forever. So under a limit the buffers are mapped in advance, and beyond the first
 * they take a quarter of the limit at most. */
int reserve_blas_buffers(int thread_count) {
    static int mapped_count;
    uint64_t limit = get_address_space_limit();
    int64_t requested_count = min64(thread_count, count_blas_buffers());
    if (limit == UINT64_MAX)
        return (int)requested_count;
    requested_count = min64(requested_count, max64(1, (int64_t)(limit / 4 / BLAS_BUFFER_BYTES)));
    void *buffers[MAX_RESERVED_BUFFERS];
    int count = 0;
    while (count < min64(requested_count, LENGTH(buffers)) && (count < mapped_count || can_map_blas_buffer()))
        buffers[count++] = blas_memory_alloc(0);
    for (int i = 0; i < count; i++)
        blas_memory_free(buffers[i]);
    mapped_count = (int)max64(mapped_count, count);
    return count;
}
