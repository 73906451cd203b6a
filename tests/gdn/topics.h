/* The tests, by topic. Each runs once for every kernel in its set that the device has. */
#ifndef TESTS_GDN_TOPICS_H
#define TESTS_GDN_TOPICS_H

#include "verdicts.h"

enum {
    AUTO = 1 << GDN_KERNEL_AUTO,
    RECURRENT = 1 << GDN_KERNEL_RECURRENT,
    STEPWISE = 1 << GDN_KERNEL_NAIVE | RECURRENT,
    CHUNKED = 1 << GDN_KERNEL_CHUNKED | 1 << GDN_KERNEL_CHUNKED_PORTABLE,
    NAMED = STEPWISE | CHUNKED,
    ALL = NAMED | AUTO
};

typedef struct {
    const char *name;
    void (*run)(gdn_kernel kernel);
    unsigned kernels;
} check;

#define CHECK(function, kernels)                                                                   \
    { #function, function, kernels }
#define RAGGED(array) .sequences = SL_COUNT(array), .lengths = (array)

/* Each list ends with a zero entry. */
extern const check launch_checks[], accuracy_checks[], exactness_checks[], fault_checks[],
    argument_checks[];

#endif
