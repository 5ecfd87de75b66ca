/* Every task runs exactly once, at any depth and with any number of threads, and a failure reaches the caller. */
#include "core/threads.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { MAX_TASKS = 12, ROUNDS = 400 };

typedef struct {
    int levels;
    int64_t count, index, failing_index;
    int *visits;
} Tree;

static bool visit_node(void *context, int64_t child_index) {
    Tree tree = *(const Tree *)context;
    tree.index = tree.index * MAX_TASKS + child_index;
    if (--tree.levels > 0)
        return parallel_for(tree.count, visit_node, &tree);
    for (volatile int64_t spin = 0; spin < tree.index % 7 * 100; spin++) {
    }
    tree.visits[tree.index]++;
    return tree.index != tree.failing_index;
}

static void test_tasks_run_once(void **state) {
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        int visits[MAX_TASKS * MAX_TASKS * MAX_TASKS] = {0}, total = 0, expected = 1;
        Tree tree = {1 + round % 3, round % (MAX_TASKS + 1), .failing_index = -1, visits};
        threads_set(1 + round / 20 % 5);
        assert_true(parallel_for(tree.count, visit_node, &tree));
        for (int i = 0; i < LENGTH(visits); i++) {
            assert_in_range(visits[i], 0, 1);
            total += visits[i];
        }
        for (int level = 0; level < tree.levels; level++)
            expected *= (int)tree.count;
        assert_int_equal(total, expected);
    }
}

static void test_failure_reaches_caller(void **state) {
    (void)state;
    for (int round = 0; round < MAX_TASKS * MAX_TASKS; round++) {
        int visits[MAX_TASKS * MAX_TASKS] = {0};
        threads_set(1 + round % 4);
        assert_false(parallel_for(MAX_TASKS, visit_node, &(Tree){2, MAX_TASKS, .failing_index = round, visits}));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_tasks_run_once),
                                       cmocka_unit_test(test_failure_reaches_caller)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
