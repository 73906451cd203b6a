/* A test case's description, its seeded inputs, and the reference's answers. */
#ifndef TESTS_GDN_PROBLEM_H
#define TESTS_GDN_PROBLEM_H

#include "base/sizes.h"
#include "gdn/reference.h"
#include "support/device.h"

#ifdef TEST_ON_GPU
#define BY_DEVICE(cpu, gpu) (gpu)
#else
#define BY_DEVICE(cpu, gpu) (cpu)
#endif

typedef enum { RULE, MIXER, LEVELS } level;

typedef enum {
    ORDINARY,
    NO_DECAY,
    WEAK_DECAY,
    STRONG_DECAY, /* g is -50 or -infinity in every fifth row */
    TOTAL_DECAY,  /* and in every row */
    ZERO_QK,
    TINY_QK,
    LONG_KEYS, /* as long as the chunked kernel allows, with beta to match */
    CORRELATED_KEYS,
    REPEATED_KEYS,  /* with beta near 1 and no decay */
    REFLECTED_KEYS, /* the same, for GDN_DOUBLE_BETA: no token's error ever fades */
    TINY_BETA,
    HUGE_VALUES,
    RECORDED,
    INPUT_KINDS
} input_kind;

extern const char *const input_kind_names[INPUT_KINDS];

typedef enum {
    PACKED,
    STRIDED,    /* gaps after heads and rows, aligned to four elements and no more */
    HEAD_MAJOR, /* [heads][rows][width] */
    UNALIGNED
} row_layout;

typedef enum { IN_PLACE, APART, NO_INITIAL, NO_FINAL, NO_STATES } pool_use;

/* A sequence past position 0 carries a random state and history. */
typedef enum { MIXED_POSITIONS, AT_ZERO, AT_CHUNK_EDGES, NO_POSITIONS } position_choice;

typedef enum {
    NO_PADDING,
    SOME_PADDING, /* every third sequence */
    NAN_PADDING,  /* the same, with NaN for inputs */
    MOSTLY_PADDING
} padding_choice;

/* Zero is the plainest choice for each member. */
typedef struct {
    level level;
    input_kind kind;
    gdn_shape shape;                     /* 2 key heads and 4 value heads, 128 wide */
    int sequences, length;               /* one sequence */
    const int *lengths;                  /* overrides `length` */
    gdn_type qk_type, v_type, gate_type; /* the mixer's qkv has the first, z and out the second */
    uint32_t rule_flags;
    float scale;
    bool raw_gates, no_g, no_beta;
    position_choice positions;
    padding_choice padding;
    bool no_slots;
    row_layout row_layout;
    int64_t far_row_stride; /* makes all fp32 rows of a call the columns of one sparse array */
    pool_use pool_use;
    gdn_state_layout state_layout;
    int64_t slot_gap; /* floats between slots */
} scenario;

/* What the reference gives for a sequence. */
typedef struct {
    double *out, *state;
} answer;

typedef struct {
    int first_row, rows, position;
    bool padding;
    float *initial;    /* NULL for zero */
    float *past;       /* the GDN_CONV_TAPS rows of channels before the first */
    answer answers[2]; /* by gdn_precision, once asked for */
} sequence;

/* The inputs are packed, and already rounded to their types. */
typedef struct problem {
    scenario is;
    char name[512];
    int rows, keys, values, channels;
    size_t state_floats;
    sequence *sequences;
    float *qkv, *z, *g, *beta;
    float *conv, *decay_rate, *dt_bias, *norm;
    struct problem *next;
} problem;

#define NORM_EPSILON 1e-6f

/* Problems are kept until forget_problems, so that all kernels share the reference's work. */
problem *problem_for(scenario is);
void forget_problems(void);

answer answer_for(const problem *p, int index, gdn_precision precision);
/* For a sequence's first rows only. The caller frees both members. */
answer answer_after(const problem *p, int index, int rows, gdn_precision precision);

/* The channels of a sequence's row, which may be as low as -GDN_CONV_TAPS. */
const float *channels_at(const problem *p, int index, int row);

static inline float *new_floats(size_t count) {
    return must_allocate(count, sizeof(float));
}

#endif
