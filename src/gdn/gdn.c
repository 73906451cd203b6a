/* libgdn's entries: gather the arguments into a call, choose its kernel, and hand it to its device.
 */
#include "base/sizes.h"
#include "gdn/arguments.h"
#include "gdn/select.h"
#include "gdn/sized.h"
#include "gdn/values.h"

static gdn_status find_device(const gdn_context *context, const gdn_device_ops **ops) {
#ifdef SLUICE_HAS_CUDA
    *ops = context->device == GDN_DEVICE_CUDA ? gdn_cuda_ops() : gdn_cpu_ops();
#else
    GDN_SUPPORT(context->device == GDN_DEVICE_CPU, "this build of libgdn has no CUDA kernels");
    *ops = gdn_cpu_ops();
#endif
    return GDN_OK;
}

/* What every operation does between gathering its call and running it. */
static gdn_status prepare(gdn_call *call, const gdn_context *context, const gdn_device_ops **ops) {
    GDN_TRY(gdn_select_kernel(call, context));
    GDN_TRY(find_device(context, ops));
    if (!(context->flags & GDN_CHECK_VALUES) || !call->batch.sequences) return GDN_OK;
    return gdn_check_values(call, *ops, context);
}

static gdn_status advance(gdn_call *call, const gdn_context *context) {
    const gdn_batch *batch = &call->batch;
    const gdn_device_ops *ops = NULL;
    GDN_TRY(prepare(call, context, &ops));
    if (!batch->sequences) return GDN_OK;
    GDN_TRY(gdn_check_workspace(
        context, ops->workspace_bytes(&call->shape, call->kernel, batch->sequences, batch->rows)));
    return ops->advance(call, context);
}

gdn_status gdn_delta_rule(const gdn_shape *shape, const gdn_rule *rule, const gdn_pool *pool,
                          const gdn_batch *batch, const gdn_context *context) {
    gdn_call call;
    GDN_ADOPT(context);
    GDN_TRY(gdn_begin_call(&call, shape, context));
    GDN_TRY(gdn_take_batch(&call, batch));
    GDN_TRY(gdn_take_pool(&call, pool, GDN_STATES));
    GDN_TRY(gdn_take_rule(&call, rule));
    return advance(&call, context);
}

gdn_status gdn_mix(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_pool *pool,
                   const gdn_batch *batch, const gdn_context *context) {
    gdn_call call;
    GDN_ADOPT(context);
    GDN_TRY(gdn_begin_call(&call, shape, context));
    GDN_TRY(gdn_take_batch(&call, batch));
    GDN_TRY(gdn_take_pool(&call, pool, GDN_STATES | GDN_HISTORY));
    GDN_TRY(gdn_take_mixer(&call, mixer));
    return advance(&call, context);
}

gdn_status gdn_convolve(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_rows *out,
                        const gdn_pool *pool, const gdn_batch *batch, const gdn_context *context) {
    gdn_call call;
    const gdn_device_ops *ops = NULL;
    GDN_ADOPT(context);
    GDN_TRY(gdn_begin_call(&call, shape, context));
    GDN_TRY(gdn_take_batch(&call, batch));
    GDN_TRY(gdn_take_pool(&call, pool, GDN_HISTORY));
    GDN_TRY(gdn_take_convolution(&call, mixer, out));
    GDN_TRY(prepare(&call, context, &ops));
    return call.batch.sequences ? ops->convolve(&call, context) : GDN_OK;
}

gdn_status gdn_gated_norm(const gdn_shape *shape, const gdn_mixer *mixer, const gdn_rows *o,
                          int32_t rows, const gdn_context *context) {
    const gdn_batch batch = {.size = sizeof batch, .sequences = 1, .rows = rows};
    gdn_call call;
    const gdn_device_ops *ops = NULL;
    GDN_ADOPT(context);
    GDN_TRY(gdn_begin_call(&call, shape, context));
    GDN_TRY(gdn_take_batch(&call, &batch));
    GDN_TRY(gdn_take_gated_norm(&call, mixer, o));
    GDN_TRY(gdn_select_kernel(&call, context));
    GDN_TRY(find_device(context, &ops));
    return rows ? ops->gated_norm(&call, context) : GDN_OK;
}

gdn_status gdn_keep(const gdn_shape *shape, const int32_t *kept, const gdn_pool *pool,
                    const gdn_batch *batch, const gdn_context *context) {
    gdn_call call;
    const gdn_device_ops *ops = NULL;
    GDN_ADOPT(context);
    GDN_TRY(gdn_begin_call(&call, shape, context));
    GDN_TRY(gdn_take_batch(&call, batch));
    GDN_TRY(gdn_take_kept(&call, kept, pool));
    GDN_TRY(prepare(&call, context, &ops));
    return call.batch.sequences ? ops->keep(&call, kept, context) : GDN_OK;
}

gdn_status gdn_log_bytes(const gdn_shape *shape, int32_t rows, size_t *bytes) {
    GDN_ADOPT(shape);
    GDN_TRY(gdn_check_shape(shape));
    GDN_TRY(gdn_check_counts(0, rows));
    GDN_REQUIRE(bytes, "bytes is null");
    *bytes = (size_t)(rows * gdn_log_stride(shape)) * sizeof(float);
    return GDN_OK;
}

/* A call with these counts and no arrays, and its kernel. */
static gdn_status plan(gdn_call *call, const gdn_shape *shape, int sequences, int rows,
                       const gdn_context *context) {
    GDN_TRY(gdn_begin_call(call, shape, context));
    GDN_TRY(gdn_check_counts(sequences, rows));
    call->batch.sequences = sequences;
    call->batch.rows = rows;
    return gdn_select_kernel(call, context);
}

gdn_status gdn_workspace_bytes(const gdn_shape *shape, int32_t sequences, int32_t rows,
                               const gdn_context *context, size_t *bytes) {
    gdn_call call;
    const gdn_device_ops *ops = NULL;
    GDN_REQUIRE(bytes, "bytes is null");
    GDN_ADOPT(context);
    GDN_TRY(plan(&call, shape, sequences, rows, context));
    GDN_TRY(find_device(context, &ops));
    *bytes = 0;
    for (gdn_kernel kernel = GDN_KERNEL_NAIVE; kernel <= GDN_KERNEL_CHUNKED_PORTABLE; kernel++) {
        if (!sequences || !gdn_might_select(&call, context, kernel)) continue;
        size_t needed = ops->workspace_bytes(&call.shape, kernel, sequences, rows);
        *bytes = SL_MAX(*bytes, needed);
    }
    return GDN_OK;
}

gdn_status gdn_chosen_kernel(const gdn_shape *shape, int32_t sequences, int32_t rows,
                             const gdn_context *context, gdn_kernel *kernel) {
    gdn_call call;
    GDN_REQUIRE(kernel, "kernel is null");
    GDN_ADOPT(context);
    GDN_TRY(plan(&call, shape, sequences, rows, context));
    *kernel = call.kernel;
    return GDN_OK;
}

const char *gdn_version(void) {
    return GDN_VERSION_TEXT;
}
