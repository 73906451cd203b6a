#include "gdn/select.h"
#include "base/sizes.h"
#include "gdn/status.h"

static gdn_kernel fastest(const gdn_call *call, gdn_device device) {
    const gdn_batch *batch = &call->batch;
    if (device == GDN_DEVICE_CPU) return GDN_KERNEL_RECURRENT;
    if (!call->tuned) return GDN_KERNEL_NAIVE;
    if (batch->log || !batch->sequences || call->rule.flags & GDN_DOUBLE_BETA)
        return GDN_KERNEL_RECURRENT;
    bool few_heads = (int64_t)batch->sequences * call->shape.value_heads <= GDN_FEW_HEADS;
    int crossover = few_heads ? GDN_CROSSOVER_FEW_HEADS : GDN_CROSSOVER_MANY_HEADS;
    return batch->rows / batch->sequences < crossover ? GDN_KERNEL_RECURRENT : GDN_KERNEL_CHUNKED;
}

gdn_status gdn_select_kernel(gdn_call *call, const gdn_context *context) {
    const gdn_shape *shape = &call->shape;
    gdn_kernel kernel = context->kernel;
    if (kernel == GDN_KERNEL_AUTO) kernel = fastest(call, context->device);
    bool chunked = kernel == GDN_KERNEL_CHUNKED || kernel == GDN_KERNEL_CHUNKED_PORTABLE;
    GDN_SUPPORT(!chunked || !call->batch.log,
                "drafts (batch->log) take the recurrent or the naive kernel, not a chunked one");
    /* With beta near 2 no token's rounding error ever fades. */
    GDN_SUPPORT(!chunked || !(call->rule.flags & GDN_DOUBLE_BETA),
                "GDN_DOUBLE_BETA takes the recurrent or the naive kernel, not a chunked one");
    if (context->device == GDN_DEVICE_CPU) {
        GDN_SUPPORT(!chunked, "the chunked kernels run only on a GPU");
    } else if (kernel != GDN_KERNEL_NAIVE) {
        GDN_SUPPORT(gdn_has_tuned_widths(shape),
                    "head widths are %d and %d; on a GPU only the naive kernel takes other than %d",
                    shape->key_width, shape->value_width, GDN_TUNED_WIDTH);
        GDN_SUPPORT(call->tuned, "an address or stride is not aligned to four elements, which on a "
                                 "GPU only the naive kernel takes");
    }
    call->kernel = kernel;
    return GDN_OK;
}

bool gdn_might_select(const gdn_call *call, const gdn_context *context, gdn_kernel kernel) {
    if (kernel == call->kernel) return true;
    if (context->kernel != GDN_KERNEL_AUTO || context->device == GDN_DEVICE_CPU || !call->tuned)
        return false;
    if (kernel == GDN_KERNEL_CHUNKED)
        return call->batch.rows >= SL_MIN(GDN_CROSSOVER_FEW_HEADS, GDN_CROSSOVER_MANY_HEADS);
    return kernel == GDN_KERNEL_NAIVE || kernel == GDN_KERNEL_RECURRENT;
}
