/* libgdn: Gated DeltaNet inference, on NVIDIA GPUs and on the CPU.
 *
 * The delta rule. Each value head has a state S[value][key], and reads the q and k of one key head.
 * For every token, with g the LOGARITHM of the decay:
 *
 *     S = exp(g) * S;    u = beta * (v - S k);    S += u k^T;    o = scale * S q
 *
 * The mixer is everything between a layer's input projections and its output projection. For the
 * token at position t, with m = the projected channels q | k | v, and m = 0 before position 0:
 *
 *     q | k | v = silu(sum over j = 0..3 of conv[channel][j] * m[t - 3 + j][channel])
 *     o = the delta rule, with GDN_NORMALIZE_QK and GDN_BETA_IS_LOGIT, and g computed from a
 *     out = norm * o / sqrt(mean(o^2) + epsilon) * silu(z)                     per value head
 *
 * Rules for every call:
 *  - The structs are in host memory. The arrays they point to are in the memory of `device`.
 *  - Set each struct's `size` to its sizeof and zero what you do not use. Later versions only add
 *    members at the end, where zero keeps today's behaviour, and values to enums. A member that an
 *    older library does not know must be zero, or the call is refused.
 *  - GPU calls enqueue on `stream` and return. They never allocate or synchronize, so they can be
 *    captured in a graph. CPU calls finish before they return.
 *  - Arguments are checked first: on GDN_ERR_ARGUMENT or GDN_ERR_UNSUPPORTED nothing was written.
 *    What the arrays hold is checked only under GDN_CHECK_VALUES.
 *  - Outputs overlap neither inputs nor each other, except where a member says so.
 *  - States, weights and sums are fp32, whatever the type of the rows.
 *  - With a given kernel, a sequence's results do not depend on the other sequences of the call,
 *    bit for bit. GDN_KERNEL_AUTO looks at the size of the batch; name a kernel to rule that out.
 */
#ifndef GDN_H
#define GDN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GDN_API __attribute__((visibility("default")))

enum {
    GDN_CONV_TAPS = 4,
    GDN_CHUNK = 64,        /* chunks begin at positions that are multiples of this */
    GDN_TUNED_WIDTH = 128, /* on a GPU, heads of any other width take the naive kernel */
    GDN_MAX_WIDTH = 256
};

typedef enum {
    GDN_OK = 0,
    GDN_ERR_ARGUMENT = 1,    /* a null pointer, an impossible shape or a short workspace */
    GDN_ERR_UNSUPPORTED = 2, /* a valid request that this build, device or kernel cannot serve */
    GDN_ERR_DEVICE = 3       /* CUDA refused a launch */
} gdn_status;

/* ---- What a call works on ---- */

/* Which key head a value head reads. The two agree when the head counts are equal. */
typedef enum {
    GDN_PAIRING_GROUPED = 0, /* head / (value_heads / key_heads): checkpoints, transformers, FLA */
    GDN_PAIRING_TILED = 1    /* head % key_heads: GGUF files */
} gdn_pairing;

/* A layer has channels = 2 * key_heads * key_width + value_heads * value_width. */
typedef struct {
    uint32_t size;
    int32_t key_heads, value_heads; /* 1 to 4096; value_heads is a multiple of key_heads */
    int32_t key_width, value_width; /* 1 to GDN_MAX_WIDTH */
    gdn_pairing pairing;
} gdn_shape;

typedef enum { GDN_F32 = 0, GDN_F16 = 1, GDN_BF16 = 2 } gdn_type;

/* One row for each token: element i of a head is data[row * row_stride + head * head_stride + i].
 * Strides count elements, and a zero stride means "packed". Gates have one element for each head.
 * Rows of channels have no heads, and their head_stride is 0. This struct will never grow. */
typedef struct {
    void *data; /* written only where it is an output */
    gdn_type type;
    int64_t row_stride, head_stride;
} gdn_rows;

typedef enum {
    GDN_STATE_VALUE_KEY = 0, /* S[value][key]: the faster; llama.cpp, FlashInfer */
    GDN_STATE_KEY_VALUE = 1  /* S[key][value]: transformers, FLA's default */
} gdn_state_layout;

/* What sequences carry from call to call, one slot each. */
typedef struct {
    uint32_t size;
    int32_t slots;
    gdn_state_layout layout;
    /* Both are [slots][value_heads][a state], and may be the same array. */
    const float *initial; /* NULL starts every sequence from zero */
    float *final;         /* NULL discards the states */
    int64_t slot_stride;  /* floats from one slot's states to the next; 0 means packed */
    /* For the convolution only, read and written: [slots][GDN_CONV_TAPS][channels], with m[t] in
     * row t % GDN_CONV_TAPS. */
    float *history;
} gdn_pool;

/* Which rows belong to which sequence. Rows lie sequence after sequence. */
typedef struct {
    uint32_t size;
    int32_t sequences, rows; /* up to 2^20 and 2^30 */
    /* [sequences + 1], rising from 0 to `rows`: sequence i has rows starts[i] up to starts[i + 1].
     * With no rows, its final state is its initial one. NULL gives each rows / sequences of them.
     */
    const int32_t *starts;
    /* [sequences], distinct; NULL puts sequence i in slot i. A slot outside the pool (use -1) marks
     * padding: its rows touch no state, their outputs are zero, and its position and
     * snapshots are ignored. */
    const int32_t *slots;
    /* [sequences]: how many tokens each has seen before this call. At position 0 a sequence starts
     * from zero whatever its slot holds, so slots need no clearing. The convolution needs them. The
     * delta rule can do without, and then counts chunks from each sequence's first row. */
    const int32_t *positions;

    /* Copies from inside a prompt: after row snapshot_rows[i], the sequence's state, and its
     * history if the call convolves, go to slot snapshot_slots[i] of `final` and `history`. The
     * rows rise; the slots are distinct, inside the pool and no sequence's. A snapshot after a
     * whole chunk has the bits of a call that ended there. */
    int32_t snapshots; /* up to 2^20 */
    const int32_t *snapshot_rows, *snapshot_slots;

    /* Makes the rows drafts: they give their outputs, in one launch on a GPU, but the pool is not
     * written. What gdn_keep needs goes here instead: gdn_log_bytes, aligned to 16. Drafts take
     * the recurrent or the naive kernel, and no snapshots. */
    void *log;
} gdn_batch;

/* ---- Where and how it runs ---- */

typedef enum { GDN_DEVICE_CPU = 0, GDN_DEVICE_CUDA = 1 } gdn_device;

/* On a GPU, every kernel but the naive one needs both widths to be GDN_TUNED_WIDTH, and all arrays
 * except gates and indexes to have addresses and strides that are multiples of four elements. */
typedef enum {
    GDN_KERNEL_AUTO = 0,
    /* A block for each head, as plain as can be: the cross-check, and the home of other shapes. */
    GDN_KERNEL_NAIVE = 1,
    /* Token by token in fp32, with the state in registers. Any number of tokens in a call gives the
     * bits of one token a call. */
    GDN_KERNEL_RECURRENT = 2,
    /* GPU only: chunks on tensor cores, with fp16 operands scaled into range. Cutting a sequence at
     * multiples of GDN_CHUNK changes no bit. It needs |k| <= 8 and beta * |k|^2 <= 1, as
     * normalized keys give, and so it refuses GDN_DOUBLE_BETA. */
    GDN_KERNEL_CHUNKED = 3,
    /* The same without Hopper's own instructions: what GDN_KERNEL_CHUNKED is on other cards. */
    GDN_KERNEL_CHUNKED_PORTABLE = 4
} gdn_kernel;

enum {
    /* Lets a call with drafts, or with one row for each sequence and no `starts`, begin before the
     * launch ahead of it has ended (programmatic dependent launch, from sm_90). The caller promises
     * that unfinished launches on the stream write nothing of this call but its gdn_rows, and do
     * not read its slots' states or histories. */
    GDN_OVERLAP_LAUNCH = 1,
    /* For debugging: first checks the indexes, and that g, beta and k follow this header's
     * conventions. It is slow, allocates and synchronizes, and so cannot be captured. */
    GDN_CHECK_VALUES = 2
};

typedef struct {
    uint32_t size;
    gdn_device device; /* GDN_DEVICE_CUDA means the calling thread's current GPU */
    gdn_kernel kernel;
    uint32_t flags;
    int32_t threads; /* CPU only; 0 takes OpenMP's default */
    void *stream;    /* a cudaStream_t */
    void *workspace; /* aligned to 256 bytes; its contents do not matter before or after a call */
    size_t workspace_bytes;
} gdn_context;

/* ---- The delta rule alone ---- */

enum {
    GDN_NORMALIZE_QK = 1,  /* first divide q and k, head by head, by sqrt(sum(x^2) + 1e-6) */
    GDN_BETA_IS_LOGIT = 2, /* first apply the sigmoid to beta */
    GDN_DOUBLE_BETA = 4    /* then double beta, which allows negative eigenvalues */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    float scale;      /* 0 means 1 / sqrt(key_width) */
    gdn_rows q, k;    /* [rows][key_heads][key_width] */
    gdn_rows v, out;  /* [rows][value_heads][value_width], of one type */
    gdn_rows g, beta; /* [rows][value_heads]; without data, g is 0 and beta is 1 */
    /* Both or neither, [value_heads]. With them `g` holds a raw gate a, and the rule uses
     * decay_rate * softplus(a + dt_bias). decay_rate is -exp(A_log), so never positive. */
    const float *decay_rate, *dt_bias;
} gdn_rule;

GDN_API gdn_status gdn_delta_rule(const gdn_shape *shape, const gdn_rule *rule,
                                  const gdn_pool *pool, const gdn_batch *batch,
                                  const gdn_context *context);

/* ---- The whole mixer ---- */

typedef struct {
    uint32_t size;
    float norm_epsilon;
    const float *conv;                 /* [channels][GDN_CONV_TAPS]; the last tap is the newest */
    const float *decay_rate, *dt_bias; /* as in gdn_rule */
    const float *norm;                 /* [value_width], shared by the heads */
    gdn_rows qkv;                      /* [rows][channels], before the convolution */
    gdn_rows a, b;                     /* [rows][value_heads]: the raw gates of g and beta */
    gdn_rows z, out;                   /* [rows][value_heads][value_width] */
} gdn_mixer;

/* With one row for each sequence and no `starts`, the recurrent kernel does all of this in one
 * launch that reads and writes the state once. That kernel's results equal, bit for bit, those of
 * gdn_convolve, gdn_delta_rule and gdn_gated_norm with fp32 rows between them, except in rows of
 * padding, which gdn_gated_norm does not know of. */
GDN_API gdn_status gdn_mix(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_pool *pool,
                           const gdn_batch *batch, const gdn_context *context);

/* The mixer's first step: `out`, [rows][channels], receives q | k | v, and the history advances. Of
 * the mixer it uses `conv` and `qkv`, and of the pool `slots` and `history`. */
GDN_API gdn_status gdn_convolve(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_rows *out,
                                const gdn_pool *pool, const gdn_batch *batch,
                                const gdn_context *context);

/* The mixer's last step, on `rows` rows of `o`, which may be the mixer's own `out`. Of the mixer it
 * uses `norm`, `norm_epsilon`, `z` and `out`. */
GDN_API gdn_status gdn_gated_norm(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_rows *o,
                                  int32_t rows, const gdn_context *context);

/* ---- Drafts ---- */

/* Settles the drafts of an earlier call with the same shape, pool, batch and kernel. Sequence i
 * keeps its first kept[i] rows (clamped to those it has): its final state, and its history if the
 * pool has one, get the very bits that plain calls on those rows would have left. So pass `history`
 * only if the drafts were convolved, and `final` only if they went through the rule.
 * A log has one entry for each row, so calls whose logs and pools lie end to end, such as a model's
 * layers, can be settled as one batch. */
GDN_API gdn_status gdn_keep(const gdn_shape *shape, const int32_t *kept, const gdn_pool *pool,
                            const gdn_batch *batch, const gdn_context *context);

/* The size of `log`, whose contents only this version can read. A row takes about 2% of a slot's
 * state at the tuned width. */
GDN_API gdn_status gdn_log_bytes(const gdn_shape *shape, int32_t rows, size_t *bytes);

/* ---- Planning. These need no GPU. Their answers may differ in another version. ---- */

/* Enough workspace for any call of this shape with up to this many sequences and rows, on the
 * context's device with its kernel. It stops growing at about 10,000 rows. */
GDN_API gdn_status gdn_workspace_bytes(const gdn_shape *shape, int32_t sequences, int32_t rows,
                                       const gdn_context *context, size_t *bytes);

/* The kernel that the context gives such a call, if its arrays are aligned and it has no drafts
 * or GDN_DOUBLE_BETA. */
GDN_API gdn_status gdn_chosen_kernel(const gdn_shape *shape, int32_t sequences, int32_t rows,
                                     const gdn_context *context, gdn_kernel *kernel);

/* The library's version, as "major.minor.patch". */
GDN_API const char *gdn_version(void);

/* Why the calling thread's latest failed call failed. */
GDN_API const char *gdn_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
