/* CPU quotas are read from mock cgroup trees, and the thread count stays within OpenBLAS's buffers. */
#include "core/resources.h"
#include "core/threads.h"

#include <cblas.h>
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

typedef struct {
    int expected_limit;
    const char *membership;
    const char *files[4][2]; /* a path under the mount directory, and its text */
} CgroupCase;

static const CgroupCase CASES[] = {
    {INT_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
    {2, "0::/\n", {{"cpu.max", "250000 100000\n"}}},
    {1, "0::/\n", {{"cpu.max", "20000 100000\n"}}},
    {3, "0::/job/step\n", {{"job/cpu.max", "300000 100000\n"}, {"job/step/cpu.max", "max 100000\n"}}},
    {2, "0::/job/a:b\n", {{"job/cpu.max", "800000 100000\n"}, {"job/a:b/cpu.max", "100000 50000\n"}}},
    {INT_MAX, "0::/job\n", {{"other/cpu.max", "100000 100000\n"}, {"job/cpu.max", "max 100000\n"}}},
    {INT_MAX, "1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {4,
     "5:cpuset:/other\n4:cpuacct,cpu:/job/step\n0::/\n",
     {{"cpu/job/cpu.cfs_quota_us", "200000\n"},
      {"cpu/job/cpu.cfs_period_us", "50000\n"},
      {"cpu/job/step/cpu.cfs_quota_us", "-1\n"}}},
    {INT_MAX,
     "5:cpuset:/other\n4:cpu:/\n",
     {{"cpu/other/cpu.cfs_quota_us", "100000\n"}, {"cpu/other/cpu.cfs_period_us", "100000\n"}}},
    /* A container that mounts the host's /docker/abc as its root. */
    {5, "4:cpu,cpuacct:/docker/abc\n", {{"cpu/cpu.cfs_quota_us", "500000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {2, "0::/docker/abc/inner\n", {{"cpu.max", "600000 100000\n"}, {"inner/cpu.max", "200000 100000\n"}}},
    {INT_MAX, "malformed\n0::\n", {{"cpu.max", "100000 0\n"}}},
};

static void write_file(const char *directory, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    for (char *slash = path + strlen(directory); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
    (void)status, (void)type, (void)position;
    return remove(path);
}

static void test_cgroup_quotas(void **state) {
    (void)state;
    for (const CgroupCase *test = CASES; test < CASES + LENGTH(CASES); test++) {
        char directory[] = P_tmpdir "/bgi-XXXXXX", membership_path[PATH_MAX];
        assert_non_null(mkdtemp(directory));
        write_file(directory, "membership", test->membership);
        for (int i = 0; i < LENGTH(test->files) && test->files[i][0]; i++)
            write_file(directory, test->files[i][0], test->files[i][1]);
        snprintf(membership_path, sizeof membership_path, "%s/membership", directory);
        int limit = read_cgroup_cpu_limit(membership_path, directory);
        nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        assert_int_equal(limit, test->expected_limit);
    }
    assert_int_equal(read_cgroup_cpu_limit("/nonexistent", "/nonexistent"), INT_MAX);
}

/* OpenBLAS has two buffers for each of its MAX_THREADS, which is 64 on Debian 12. */
static void test_thread_count_fits_blas_buffers(void **state) {
    (void)state;
    threads_set(40);
    assert_int_equal(threads_count(), 40);
    threads_set(MAX_THREADS);
    assert_in_range(threads_count(), 50, strstr(openblas_get_config(), "MAX_THREADS=64") ? 128 : MAX_THREADS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_cgroup_quotas),
                                       cmocka_unit_test(test_thread_count_fits_blas_buffers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
