/* test_gdn [PATTERN]: libgdn's tests, or those whose name, CHECK/KERNEL, matches the wildcards. */
#include "topics.h"

#include <unistd.h>

/* Set for a program that takes over after a GPU fault: the index of its first test. */
#define RESUME_VARIABLE "TEST_GDN_RESUME_AT"

enum { MAX_TESTS = 256, DEVICE_KERNELS = BY_DEVICE(STEPWISE | AUTO, ALL) };

typedef struct {
    const check *check;
    gdn_kernel kernel;
    char name[96];
} test;

static test tests[MAX_TESTS];
static char **arguments;
static const char *previous = ""; /* the check that ran last */

static void run(void **state) {
    const test *t = *state;
    if (strcmp(t->check->name, previous) != 0) forget_problems();
    previous = t->check->name;
    take_failures();
    t->check->run(t->kernel);
    int failures = take_failures();
    if (failures) fail_msg("%d expectations failed", failures);
}

/* After a fault, CUDA refuses all calls from the process, so a new one runs the remaining tests. */
static int resume_after_fault(void **state) {
    if (BY_DEVICE(true, cudaDeviceSynchronize() == cudaSuccess)) return 0;
    const test *t = *state;
    char next[16];
    (void)snprintf(next, sizeof next, "%d", (int)(t - tests) + 1);
    print_worst_errors();
    printf("[  FAILED  ] %s, by a GPU fault; a new process goes on\n", t->name);
    if (!setenv(RESUME_VARIABLE, next, 1)) execvp(arguments[0], arguments);
    exit(EXIT_FAILURE);
}

static size_t list_tests(struct CMUnitTest *list) {
    const check *topics[] = {launch_checks, accuracy_checks, exactness_checks, fault_checks,
                             argument_checks};
    size_t count = 0;
    for (size_t topic = 0; topic < SL_COUNT(topics); topic++)
        for (const check *c = topics[topic]; c->run; c++)
            for (int kernel = 0; kernel < KERNELS; kernel++) {
                if (!(c->kernels & DEVICE_KERNELS & 1u << kernel)) continue;
                assert_true(count < MAX_TESTS);
                test *t = &tests[count];
                *t = (test){.check = c, .kernel = kernel};
                (void)snprintf(t->name, sizeof t->name, "%s/%s", c->name, kernel_names[kernel]);
                list[count++] = (struct CMUnitTest){t->name, run, NULL, resume_after_fault, t};
            }
    return count;
}

int main(int argc, char **argv) {
    if (device_is_missing()) return EXIT_SKIPPED;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    arguments = argv;
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    static struct CMUnitTest list[MAX_TESTS];
    const char *resume = getenv(RESUME_VARIABLE);
    size_t count = list_tests(list), first = resume ? strtoul(resume, NULL, 10) : 0;
    first = SL_MIN(first, count);
    int failed = _cmocka_run_group_tests("libgdn", list + first, count - first, NULL, NULL);
    forget_problems();
    print_worst_errors();
    if (!*previous && !resume) puts("no test has such a name");
    return failed || resume || !*previous ? EXIT_FAILURE : EXIT_SUCCESS;
}
