/* libgdn: the Gated DeltaNet mixer, on NVIDIA GPUs and on the CPU.
 *
 * The mixer is everything between a layer's input projections and its output projection. For the
 * token at position t, with m = the projected q | k | v channels, and m = 0 before position 0:
 *
 *     (q, k, v) = silu(sum over j = 0..3 of conv[channel][j] * m[t - 3 + j][channel])
 *     q /= sqrt(sum(q^2) + 1e-6),   k /= sqrt(sum(k^2) + 1e-6)             per key head
 *
 * and then for each value head, with the q and k of its key head and its state S[value][key]:
 *
 *     g = decay_rate * softplus(a + dt_bias)        beta = sigmoid(b)
 *     S = exp(g) * S;    u = beta * (v - S k);    S += u k^T;    o = S q / sqrt(key_width)
 *     out = norm * o / sqrt(mean(o^2) + norm_epsilon) * silu(z)
 *
 * Rules for every call:
 *  - The structs are in host memory. The arrays they point to are in the memory of `device`;
 *    float arrays are aligned to 16 bytes on a GPU, except `a`, `b`, `decay_rate` and `dt_bias`.
 *  - Set each struct's `size` to its sizeof and zero what you do not use. Later versions only add
 *    fields at the end, and zero keeps today's behaviour.
 *  - GPU calls enqueue on `stream` and return. They never allocate or synchronize, so they can be
 *    captured in a graph. CPU calls finish before they return.
 *  - Arguments are checked first: on GDN_ERR_ARGUMENT or GDN_ERR_UNSUPPORTED nothing was written.
 *  - A sequence's results do not depend on the other sequences of the call, bit for bit. */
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
    GDN_CHUNK = 64,     /* prefill chunks begin at positions that are multiples of this */
    GDN_MAX_WIDTH = 256 /* of a head on the CPU; on a GPU both widths are 128 */
};

typedef enum {
    GDN_OK = 0,
    GDN_ERR_ARGUMENT = 1,    /* a null pointer, an impossible shape or a short workspace */
    GDN_ERR_UNSUPPORTED = 2, /* a valid shape or device that this build has no kernel for */
    GDN_ERR_DEVICE = 3       /* CUDA refused a launch */
} gdn_status;

typedef enum { GDN_DEVICE_CPU = 0, GDN_DEVICE_CUDA = 1 } gdn_device;

/* Which key head a value head reads. The two agree when the head counts are equal. */
typedef enum {
    GDN_PAIRING_GROUPED = 0, /* head / (value_heads / key_heads): checkpoints, transformers, FLA */
    GDN_PAIRING_TILED = 1    /* head % key_heads: GGUF files */
} gdn_pairing;

/* One layer's mixer. It has channels = 2 * key_heads * key_width + value_heads * value_width. */
typedef struct {
    uint32_t size;
    int32_t key_heads, value_heads; /* value_heads is a multiple of key_heads */
    int32_t key_width, value_width;
    gdn_pairing pairing;
    float norm_epsilon;
    const float *conv;       /* [channels][GDN_CONV_TAPS]; the last tap is the current token */
    const float *decay_rate; /* [value_heads]: -exp(A_log), so never positive */
    const float *dt_bias;    /* [value_heads] */
    const float *norm;       /* [value_width], shared by the heads */
} gdn_mixer;

/* What sequences carry from call to call, one slot each. A sequence at position 0 starts from
 * zero whatever its slot holds, so slots need no clearing. */
typedef struct {
    uint32_t size;
    int32_t slots;
    int32_t history_rows; /* a power of two, at least GDN_CONV_TAPS */
    float *state;         /* [slots][value_heads][value_width][key_width] */
    float *history;       /* [slots][history_rows][channels]: m[t] is in row t % history_rows */
} gdn_pool;

/* The tokens of one call, a row each, sequence after sequence. Strides count floats between rows;
 * on a GPU those of qkv, z and out are multiples of 4. `out` overlaps no input. */
typedef struct {
    uint32_t size;
    int32_t sequences, rows;
    /* Prefill only, [sequences + 1], from 0 to `rows`: sequence i has rows starts[i] up to
     * starts[i + 1], possibly none. In decode, sequence i has row i. */
    const int32_t *starts;
    /* [sequences], distinct. A slot outside the pool (use -1) marks padding: its rows touch no
     * state and give zeros. */
    const int32_t *slots;
    const int32_t *positions; /* [sequences]: how many tokens the slot has seen before this call */
    const float *qkv;         /* [rows][channels], before the convolution */
    const float *z;           /* [rows][value_heads * value_width] */
    const float *a, *b;       /* [rows][value_heads] */
    float *out;               /* [rows][value_heads * value_width] */
    int64_t qkv_stride, z_stride, ab_stride, out_stride;
} gdn_batch;

enum {
    /* Lets a decode launch begin before the launch ahead of it has ended (programmatic dependent
     * launch; ignored before sm_90). The caller promises that unfinished launches on the stream
     * touch nothing of this call but qkv, z, a, b and out. */
    GDN_OVERLAP_LAUNCH = 1
};

/* Where and how a call runs. */
typedef struct {
    uint32_t size;
    gdn_device device; /* GDN_DEVICE_CUDA means the calling thread's current GPU */
    uint32_t flags;
    int32_t threads; /* CPU only; 0 takes OpenMP's default */
    void *stream;    /* a cudaStream_t */
    void *workspace; /* aligned to 256 bytes; its contents do not matter before or after a call */
    size_t workspace_bytes;
} gdn_context;

/* The library's version, as "major.minor.patch". */
GDN_API const char *gdn_version(void);

/* Why the calling thread's latest failed call failed. */
GDN_API const char *gdn_last_error(void);

/* Advances each sequence by one token, in fp32 throughout. On a GPU it is one launch that reads
 * and writes the state once. It needs no workspace. */
GDN_API gdn_status gdn_mixer_decode(const gdn_mixer *mixer, const gdn_pool *pool,
                                    const gdn_batch *batch, const gdn_context *context);

/* Advances each sequence by any number of tokens. A GPU works in chunks on tensor cores, with fp16
 * operands scaled into range and fp32 sums and state. Cutting a sequence into several calls at
 * multiples of GDN_CHUNK changes no bit of the results. */
GDN_API gdn_status gdn_mixer_prefill(const gdn_mixer *mixer, const gdn_pool *pool,
                                     const gdn_batch *batch, const gdn_context *context);

/* The workspace that gdn_mixer_prefill needs for up to this many sequences and rows. It reads only
 * the mixer's shape and needs no GPU. */
GDN_API gdn_status gdn_mixer_prefill_workspace(const gdn_mixer *mixer, gdn_device device,
                                               int32_t sequences, int32_t rows, size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
