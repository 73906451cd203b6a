/* libgdn's operations on a GPU, each as a short list of launches. */
#include "gdn/cuda/launchers.cuh"
#include "gdn/devices.h"

namespace {

gdn_status status_of(cudaError_t error) {
    return error ? gdn_fail(GDN_ERR_DEVICE, "CUDA: %s", cudaGetErrorString(error)) : GDN_OK;
}

cudaStream_t stream_of(const gdn_context *context) {
    return static_cast<cudaStream_t>(context->stream);
}

bool is_chunked(gdn_kernel kernel) {
    return kernel == GDN_KERNEL_CHUNKED || kernel == GDN_KERNEL_CHUNKED_PORTABLE;
}

size_t workspace_bytes(const gdn_shape *shape, gdn_kernel kernel, int sequences, int rows) {
    return is_chunked(kernel) ? gdn::chunked_workspace_bytes(*shape, sequences, rows) : 0;
}

/* What follows a call's rows: the history advances, unless they were drafts. */
gdn_status conclude(cudaError_t error, const gdn_call &c, cudaStream_t stream) {
    return status_of(error || !c.conv || c.batch.log ? error : gdn::remember(c, nullptr, stream));
}

gdn_status advance(const gdn_call *call, const gdn_context *context) {
    const gdn_call &c = *call;
    cudaStream_t stream = stream_of(context);
    if (c.kernel == GDN_KERNEL_NAIVE) return conclude(gdn::naive(c, stream), c, stream);
    if (is_chunked(c.kernel) && c.batch.rows) {
        cudaError_t error = gdn::chunked(c, context->workspace, stream);
        if (!error && c.batch.snapshots) error = gdn::finish_snapshots(c, stream);
        return conclude(error, c, stream);
    }
    bool one_row_each = !c.batch.starts && c.batch.rows == c.batch.sequences;
    bool overlap = context->flags & GDN_OVERLAP_LAUNCH;
    if (one_row_each && !c.batch.log && !c.batch.snapshots)
        return status_of(gdn::decode(c, overlap, stream));
    return conclude(gdn::recurrent(c, overlap && c.batch.log, stream), c, stream);
}

gdn_status convolve(const gdn_call *call, const gdn_context *context) {
    if (!call->batch.rows) return GDN_OK;
    return conclude(gdn::convolve(*call, stream_of(context)), *call, stream_of(context));
}

gdn_status gated_norm(const gdn_call *call, const gdn_context *context) {
    return status_of(gdn::gated_norm(*call, stream_of(context)));
}

gdn_status keep(const gdn_call *call, const int32_t *kept, const gdn_context *context) {
    cudaError_t error =
        call->pool.final ? gdn::replay(*call, kept, stream_of(context)) : cudaSuccess;
    if (!error && call->pool.history) error = gdn::remember(*call, kept, stream_of(context));
    return status_of(error);
}

gdn_status read_back(void *to, const void *from, size_t bytes, const gdn_context *context) {
    cudaError_t error =
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_of(context));
    return status_of(error ? error : cudaStreamSynchronize(stream_of(context)));
}

} // namespace

const gdn_device_ops *gdn_cuda_ops(void) {
    static const gdn_device_ops ops = {workspace_bytes, advance, convolve,
                                       gated_norm,      keep,    read_back};
    return &ops;
}
