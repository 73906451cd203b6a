/* Calls to libgdn that take a trial's sequences some rows further. */
#ifndef TESTS_GDN_CALLS_H
#define TESTS_GDN_CALLS_H

#include "trial.h"

#define DEVICE BY_DEVICE(GDN_DEVICE_CPU, GDN_DEVICE_CUDA)

enum { LEFT_OUT = -1 };

/* Zero takes all the rows that are left, in one plain call. */
typedef struct {
    uint32_t flags;   /* the context's */
    int first, count; /* only these sequences */
    int rows;         /* at most this many of each, leaving out those that have ended */
    const int *take;  /* or exactly these, by sequence, or LEFT_OUT */
    bool with_starts; /* even if the lengths are equal */
    bool separate;    /* the mixer as three operations */
    bool drafts;
    int snapshots; /* they go to the spare slots, in order */
    const int32_t *snapshot_rows;
} step;

enum { IN_Q, IN_K, IN_V, IN_QKV, IN_Z, IN_G, IN_BETA, CONVOLVED, BEFORE_NORM, OUT, CALL_ARRAYS };

/* Everything that a call needs, ready on the device. A test may alter the library's structs. */
typedef struct {
    trial *t;
    step step;
    gdn_shape shape;
    gdn_rule rule;
    gdn_mixer mixer;
    gdn_pool pool;
    gdn_batch batch;
    gdn_context context;

    int *members, *starts; /* the trial's sequences that take part, and their rows in the call */
    int *map;              /* from the call's rows to the problem's */
    device_rows arrays[CALL_ARRAYS];
    float *far_rows;
    size_t far_bytes, far_columns;
    struct {
        char *memory;
        size_t bytes;
    } blocks[8];
    int block_count;
} call;

/* The sequences count as advanced from here on, unless the rows are drafts. */
call prepare(trial *t, step s);
/* Only calls the library. */
gdn_status launch(const call *c);
/* Expects GDN_OK, and fetches the outputs. */
void collect(call *c, gdn_status status);
/* Settles a call's drafts; `kept` has an entry for each of its sequences. */
void keep(call *c, const int32_t *kept);
void release(call *c);

/* Expects this status with a message, and that nothing was written. Releases the call, and takes
 * the trial back to its first rows. */
void expect_refusal(call *c, gdn_status (*attempt)(const call *), gdn_status wanted,
                    const char *fault);

/* Prepares, launches, collects and releases. */
void advance(trial *t, step s);
/* The same for drafts, of which sequence i of the call then keeps kept[i]. */
void advance_by_drafts(trial *t, step s, const int32_t *kept);
/* Repeats the step until every sequence has ended. */
void advance_to_end(trial *t, step s);
/* A trial after one call on everything. */
trial run_whole(const problem *p, gdn_kernel kernel);

static inline bool is_chunked(gdn_kernel kernel) {
    return kernel == GDN_KERNEL_CHUNKED || kernel == GDN_KERNEL_CHUNKED_PORTABLE;
}

#endif
