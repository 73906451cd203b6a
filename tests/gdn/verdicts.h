/* Judging trials: against the float64 reference, and against each other bit for bit. */
#ifndef TESTS_GDN_VERDICTS_H
#define TESTS_GDN_VERDICTS_H

#include "calls.h"

enum { KERNELS = GDN_KERNEL_CHUNKED_PORTABLE + 1 };
extern const char *const kernel_names[KERNELS];

/* Of a trial that has taken all its rows: each sequence's outputs, state and history, alone. */
void expect_accurate(const trial *t);
/* That `slot` holds what a sequence carries after so many of its rows. */
void expect_accurate_carry(const trial *t, int slot, int index, int rows);
/* Runs the case in one call and expects that to be accurate. */
void check_accuracy(gdn_kernel kernel, scenario is);
void check_both_levels(gdn_kernel kernel, scenario is);

/* Two trials of one problem. */
void expect_same_outputs(const trial *t, const trial *other);
void expect_same_carries(const trial *t, const trial *other);
void expect_same_carry(const trial *t, int slot, const trial *other, int index);
/* Expects the same outputs and carries, and closes `t`. */
void close_expecting_same(trial *t, const trial *other);

/* A line for each kind of input, with a column for each kernel. */
void print_worst_errors(void);

#endif
