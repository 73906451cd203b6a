/* Turning a prompt's fp32 rows into the fp16 operand of the next matrix product. Real activations
 * pass 65504, so every row is scaled into range by a power of two, which costs no precision. */
#include "backend/cuda/row_share.cuh"

namespace sluice {
namespace {

constexpr int NARROW_EXPONENT = SL_OPERAND_EXPONENT - 1;

/* Loads AT_ONCE addends together. That is for short passes, whose time is all latency. */
template <int QUADS, int AT_ONCE>
__global__ void __launch_bounds__(AT_ONCE > 1 ? SHORT_THREADS : MAX_THREADS)
    normalize_kernel(const sl_normalize call) {
    let_next_launch_start();
    size_t start = size_t(blockIdx.x) * call.columns, stride = size_t(call.rows) * call.columns;
    row_share<QUADS> row(call.columns);
    if (call.norm && blockIdx.x == 0) row.prefetch(call.norm);
    wait_for_inputs();
    if (!call.replaces) row.load(call.x + start);
    if (call.addend_count) {
        float scale = __ldcg(call.addend_scales + blockIdx.x);
        const float *addend = call.addends + start;
#pragma unroll 1
        for (int n = 0; n < call.addend_count; n += AT_ONCE, addend += AT_ONCE * stride)
            if constexpr (AT_ONCE == 1)
                row.merge(addend,
                          [&](float4 x, float4 got) { return multiply_add(got, scale, x); });
            else
                row.template add_together<AT_ONCE>(addend, stride, call.addend_count - n, scale);
        row.store(call.x + start);
    }
    if (!call.norm) return;
    row.scale(row.apply_norm(call.norm, call.epsilon) * call.scale);
    row.store_operand(call.out);
}

/* With one register more, a multiprocessor holds one row of 27B's feed-forward instead of two, and
 * the kernel takes 70% longer. */
#ifdef __maxnreg__
#define SL_NARROW_BOUND __maxnreg__(56)
#else
#define SL_NARROW_BOUND __launch_bounds__(MAX_THREADS)
#endif

template <int QUADS>
__global__ void SL_NARROW_BOUND narrow_kernel(const sl_narrow call) {
    let_next_launch_start();
    size_t start = size_t(blockIdx.x) * call.in_stride;
    row_share<QUADS> row(call.columns);
    wait_for_inputs();
    float weight = call.weights ? __ldcg(call.weights + blockIdx.x) : 1;
    row.load(call.in + start);
    if (call.gate)
        row.merge(call.gate + start, [](float4 x, float4 gate) { return x * silu(gate); });
    uint32_t bits = 0;
#pragma unroll
    for (float4 x : row.x) bits = max(bits, largest_magnitude(x));
    bits = lane_max(gather_warps(lane_max(bits)));
    float scale = scale_to_exponent(__uint_as_float(bits), NARROW_EXPONENT);
    if (threadIdx.x == 0) call.scales[blockIdx.x] = weight * inverse_power_of_two(scale);
    row.scale(scale);
    row.store_operand(call.out);
}

__global__ void swiglu_kernel(float *gate, int columns, int stride) {
    let_next_launch_start();
    int column = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    float *at = gate + size_t(blockIdx.y) * stride + column;
    wait_for_inputs();
    if (column < columns) store4(at, silu(load4(at)) * load4(at + columns));
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_normalize(const sl_normalize *call, cudaStream_t stream) {
    constexpr int AT_ONCE = 4;
    auto for_short = call->addend_count > 1 ? normalize_kernel<SHORT_QUADS, AT_ONCE>
                                            : normalize_kernel<SHORT_QUADS, 1>;
    return launch_rows(for_short, normalize_kernel<MOST_QUADS, 1>, *call, stream);
}

cudaError_t sl_cuda_narrow(const sl_narrow *call, cudaStream_t stream) {
    return launch_rows(narrow_kernel<SHORT_QUADS>, narrow_kernel<MOST_QUADS>, *call, stream);
}

cudaError_t sl_cuda_swiglu(float *gate, int rows, int columns, int stride, cudaStream_t stream) {
    constexpr int THREADS = 128;
    launch_shape shape{dim3(SL_DIVIDE_UP(columns, 4 * THREADS), rows), THREADS, 0, stream, true};
    return launch(swiglu_kernel, shape, gate, columns, stride);
}
