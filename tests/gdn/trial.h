/* A problem being run by one kernel: its pool on the device, and the outputs so far. */
#ifndef TESTS_GDN_TRIAL_H
#define TESTS_GDN_TRIAL_H

#include "rows.h"

enum { SPARE_SLOTS = 12, FIRST_SPARE_SLOT = 1 }; /* for snapshots */

typedef struct {
    const problem *p;
    gdn_kernel kernel;
    char how[96];        /* what sets this trial apart, for reports */
    bool rounds_to_fp16; /* a call has taken a chunked kernel */
    bool refused;        /* a call has failed, so there is nothing to judge */
    gdn_pool pool;
    int64_t slot_stride;
    float *conv, *decay_rate, *dt_bias, *norm;
    int *slot, *done; /* of each sequence: where it lives, and how many rows it has taken */
    bool *written;    /* of each slot */
    float *out;       /* [rows][values], on the host */
} trial;

/* What a sequence carries, on the host: S[value][key], and the latest rows of channels, oldest
 * first, with zeros before position 0. Either is NULL where the pool has none. */
typedef struct {
    float *state, *history;
} carry;

/* Everything starts as poison, except what sequences carry in. */
trial open_trial(const problem *p, gdn_kernel kernel, const char *how, ...)
    __attribute__((format(printf, 3, 4)));
/* Expects that nothing was written but the slots in use. */
void close_trial(trial *t);

/* SPARE_SLOTS, or none where slots are large. */
int spare_slots(const trial *t);

/* What `slot` holds, taken as that of a sequence after so many of its rows. */
carry read_carry(const trial *t, int slot, int index, int rows);
void free_carry(carry c);

/* Of every byte in the pool. */
uint64_t pool_digest(const trial *t);

/* Reports a failure with the whole case and lets the test go on. Returns `condition`. */
bool expect(const trial *t, bool condition, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* How many have failed since the last time this was asked. */
int take_failures(void);

#endif
