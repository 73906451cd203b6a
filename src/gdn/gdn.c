/* libgdn's entries: check the arguments, then hand the call to its device. */
#include "gdn/devices.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

enum {
    MAX_HEADS = 4096,
    MAX_SEQUENCES = 1 << 20,
    MAX_ROWS = 1 << 30,
    VECTOR_BYTES = 16,
    WORKSPACE_ALIGNMENT = 256
};

static _Thread_local char last_error[256];

gdn_status gdn_fail(gdn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

const char *gdn_last_error(void) {
    return last_error;
}

const char *gdn_version(void) {
    return GDN_VERSION_TEXT;
}

#define REFUSE_UNLESS(condition, status, ...)                                                      \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)gdn_fail(status, __VA_ARGS__);                                                   \
            return status;                                                                         \
        }                                                                                          \
    } while (0)
#define REQUIRE(condition, ...) REFUSE_UNLESS(condition, GDN_ERR_ARGUMENT, __VA_ARGS__)
#define REQUIRE_STRUCT(pointer)                                                                    \
    REQUIRE((pointer) && (pointer)->size == sizeof *(pointer),                                     \
            #pointer " is null, or its size field is not %zu", sizeof *(pointer))

static bool within(int64_t value, int64_t low, int64_t high) {
    return low <= value && value <= high;
}

static bool aligned(const void *pointer, size_t bytes) {
    return (uintptr_t)pointer % bytes == 0;
}

static gdn_status check_shape(const gdn_mixer *mixer, gdn_device device) {
    REQUIRE_STRUCT(mixer);
    REQUIRE(within(mixer->key_heads, 1, MAX_HEADS) && within(mixer->value_heads, 1, MAX_HEADS) &&
                mixer->value_heads % mixer->key_heads == 0,
            "%d value heads must be a multiple of %d key heads, and both 1 to %d",
            mixer->value_heads, mixer->key_heads, MAX_HEADS);
    REQUIRE(within(mixer->key_width, 1, GDN_MAX_WIDTH) &&
                within(mixer->value_width, 1, GDN_MAX_WIDTH),
            "head widths %d and %d must be 1 to %d", mixer->key_width, mixer->value_width,
            GDN_MAX_WIDTH);
    if (device == GDN_DEVICE_CPU) return GDN_OK;
    REQUIRE(device == GDN_DEVICE_CUDA, "device %d is unknown", (int)device);
#ifdef SLUICE_HAS_CUDA
    REFUSE_UNLESS(mixer->key_width == GDN_CUDA_WIDTH && mixer->value_width == GDN_CUDA_WIDTH,
                  GDN_ERR_UNSUPPORTED, "head widths are %d and %d; the GPU kernels take %d",
                  mixer->key_width, mixer->value_width, GDN_CUDA_WIDTH);
    return GDN_OK;
#else
    return gdn_fail(GDN_ERR_UNSUPPORTED, "this build of libgdn has no CUDA kernels");
#endif
}

static gdn_status check_counts(int sequences, int rows) {
    REQUIRE(within(sequences, 0, MAX_SEQUENCES) && within(rows, 0, MAX_ROWS),
            "a call takes up to %d sequences and %d rows, not %d and %d", MAX_SEQUENCES, MAX_ROWS,
            sequences, rows);
    return GDN_OK;
}

static gdn_status check_arrays(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                               gdn_device device) {
    const struct {
        const char *name;
        const void *data;
        bool read_as_vectors;
    } arrays[] = {{"mixer->conv", mixer->conv, true},
                  {"mixer->decay_rate", mixer->decay_rate, false},
                  {"mixer->dt_bias", mixer->dt_bias, false},
                  {"mixer->norm", mixer->norm, true},
                  {"pool->state", pool->state, true},
                  {"pool->history", pool->history, true},
                  {"batch->slots", batch->slots, false},
                  {"batch->positions", batch->positions, false},
                  {"batch->qkv", batch->qkv, true},
                  {"batch->z", batch->z, true},
                  {"batch->a", batch->a, false},
                  {"batch->b", batch->b, false},
                  {"batch->out", batch->out, true}};
    bool gpu = device == GDN_DEVICE_CUDA;
    for (size_t i = 0; i < sizeof arrays / sizeof arrays[0]; i++) {
        REQUIRE(arrays[i].data, "%s is null", arrays[i].name);
        REQUIRE(!gpu || !arrays[i].read_as_vectors || aligned(arrays[i].data, VECTOR_BYTES),
                "%s is not aligned to %d bytes", arrays[i].name, VECTOR_BYTES);
    }
    int outputs = mixer->value_heads * mixer->value_width;
    int channels = 2 * mixer->key_heads * mixer->key_width + outputs;
    REQUIRE(batch->qkv_stride >= channels && batch->z_stride >= outputs &&
                batch->ab_stride >= mixer->value_heads && batch->out_stride >= outputs,
            "a stride is shorter than its row");
    REQUIRE(!gpu || (batch->qkv_stride | batch->z_stride | batch->out_stride) % 4 == 0,
            "the strides of qkv, z and out must be multiples of 4");
    return GDN_OK;
}

static gdn_status check_call(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                             const gdn_context *context) {
    REQUIRE_STRUCT(context);
    REQUIRE_STRUCT(pool);
    REQUIRE_STRUCT(batch);
    gdn_status status = check_shape(mixer, context->device);
    if (status == GDN_OK) status = check_counts(batch->sequences, batch->rows);
    if (status != GDN_OK) return status;
    REQUIRE(mixer->pairing == GDN_PAIRING_GROUPED || mixer->pairing == GDN_PAIRING_TILED,
            "pairing %d is unknown", (int)mixer->pairing);
    REQUIRE(mixer->norm_epsilon > 0, "norm_epsilon must be positive");
    REQUIRE(!(context->flags & ~(uint32_t)GDN_OVERLAP_LAUNCH), "flags %#x are unknown",
            context->flags);
    REQUIRE(context->threads >= 0, "threads must not be negative");
    REQUIRE(pool->slots > 0, "the pool has no slots");
    REQUIRE(pool->history_rows >= GDN_CONV_TAPS && !(pool->history_rows & (pool->history_rows - 1)),
            "history_rows is %d, not a power of two from %d", pool->history_rows, GDN_CONV_TAPS);
    return batch->rows ? check_arrays(mixer, pool, batch, context->device) : GDN_OK;
}

gdn_status gdn_mixer_decode(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                            const gdn_context *context) {
    gdn_status status = check_call(mixer, pool, batch, context);
    if (status != GDN_OK) return status;
    REQUIRE(batch->rows == batch->sequences, "decode takes a row for each of %d sequences, not %d",
            batch->sequences, batch->rows);
    if (!batch->rows) return GDN_OK;
#ifdef SLUICE_HAS_CUDA
    if (context->device == GDN_DEVICE_CUDA) return gdn_cuda_decode(mixer, pool, batch, context);
#endif
    gdn_cpu_decode(mixer, pool, batch, context);
    return GDN_OK;
}

gdn_status gdn_mixer_prefill(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                             const gdn_context *context) {
    gdn_status status = check_call(mixer, pool, batch, context);
    if (status != GDN_OK || !batch->rows) return status;
    REQUIRE(batch->starts && batch->sequences, "batch->starts is null, or has no sequences");
    size_t needed = 0;
    status =
        gdn_mixer_prefill_workspace(mixer, context->device, batch->sequences, batch->rows, &needed);
    if (status != GDN_OK) return status;
    REQUIRE(context->workspace_bytes >= needed, "the workspace has %zu bytes of the %zu needed",
            context->workspace_bytes, needed);
    REQUIRE(!needed || (context->workspace && aligned(context->workspace, WORKSPACE_ALIGNMENT)),
            "the workspace is null, or not aligned to %d bytes", WORKSPACE_ALIGNMENT);
#ifdef SLUICE_HAS_CUDA
    if (context->device == GDN_DEVICE_CUDA) return gdn_cuda_prefill(mixer, pool, batch, context);
#endif
    gdn_cpu_prefill(mixer, pool, batch, context);
    return GDN_OK;
}

gdn_status gdn_mixer_prefill_workspace(const gdn_mixer *mixer, gdn_device device, int32_t sequences,
                                       int32_t rows, size_t *bytes) {
    REQUIRE(bytes, "bytes is null");
    gdn_status status = check_shape(mixer, device);
    if (status == GDN_OK) status = check_counts(sequences, rows);
    if (status != GDN_OK) return status;
#ifdef SLUICE_HAS_CUDA
    if (device == GDN_DEVICE_CUDA) {
        *bytes = gdn_cuda_prefill_workspace(mixer, sequences, rows);
        return GDN_OK;
    }
#endif
    *bytes = gdn_cpu_prefill_workspace(mixer, sequences, rows);
    return GDN_OK;
}
