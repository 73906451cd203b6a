/* Turning a prompt's fp32 rows into the fp16 operand of the next matrix product. Real activations
 * pass 65504, so every row is scaled into range by a power of two, which costs no precision.
 * A block takes a row and keeps it in registers between its two passes. */
#include "backend/cuda/kernels.h"
#include "base/cuda/launch.cuh"
#include "base/cuda/warp.cuh"
#include "base/sizes.h"

namespace sluice {
namespace {

using namespace gpu;

constexpr int MAX_THREADS = 1024, QUADS_HELD = SL_CUDA_MAX_COLUMNS / 4 / MAX_THREADS;
constexpr int NARROW_EXPONENT = SL_OPERAND_EXPONENT - 1;

/* Calls visit(i, column) for each four columns that the thread holds. Four neighbouring lanes take
 * the four quarters of a span, which are neighbours in operand order. */
template <typename Visit>
__device__ void for_each_quad(int columns, Visit visit) {
    constexpr int SPAN_QUADS = SL_SPAN_COLUMNS / 4;
#pragma unroll
    for (int i = 0; i < QUADS_HELD; i++) {
        unsigned quad = i * blockDim.x + threadIdx.x;
        int column = quad / SPAN_QUADS * SL_SPAN_COLUMNS + quad % 4 * (SL_SPAN_COLUMNS / 4) +
                     quad % SPAN_QUADS / 4 * 4;
        if (column < columns) visit(i, column);
    }
}

/* Writes the block's row of an operand, padding included. Neighbouring lanes trade a pair, so that
 * every store fills whole sectors. */
__device__ void store_operand(uint16_t *out, int columns, const float4 (&x)[QUADS_HELD]) {
    int padded = sl_padded_columns(columns);
    bool odd = threadIdx.x % 2;
    out += size_t(blockIdx.x) * padded;
    for_each_quad(padded, [&](int i, int column) {
        uint2 halves = pack_halves(x[i]);
        uint32_t traded = __shfl_xor_sync(ALL_LANES, odd ? halves.x : halves.y, 1);
        int place = odd ? sl_operand_place(column + 2) - 2 : sl_operand_place(column);
        *reinterpret_cast<uint2 *>(out + place) =
            odd ? uint2{traded, halves.y} : uint2{halves.x, traded};
    });
}

__global__ void __launch_bounds__(MAX_THREADS) normalize_kernel(const sl_normalize call) {
    let_next_launch_start();
    size_t row = size_t(blockIdx.x) * call.columns;
    float4 x[QUADS_HELD] = {};
    wait_for_inputs();
    if (!call.replaces)
        for_each_quad(call.columns,
                      [&](int i, int column) { x[i] = load4(call.x + row + column); });
    if (call.addend_count) {
        float scale = __ldcg(call.addend_scales + blockIdx.x);
        const float *addend = call.addends + row;
#pragma unroll 1
        for (int n = 0; n < call.addend_count; n++, addend += size_t(call.rows) * call.columns)
            for_each_quad(call.columns, [&](int i, int column) {
                x[i] = multiply_add(load4(addend + column), scale, x[i]);
            });
        for_each_quad(call.columns,
                      [&](int i, int column) { store4(call.x + row + column, x[i]); });
    }
    if (!call.norm) return;
    float squares = 0;
    for_each_quad(call.columns, [&](int i, int) { squares = dot(x[i], x[i], squares); });
    squares = lane_sum(gather_warps(lane_sum(squares)));
    float factor = rsqrtf(squares / call.columns + call.epsilon) * call.scale;
    for_each_quad(call.columns, [&](int i, int column) {
        x[i] = x[i] * factor * __ldg(reinterpret_cast<const float4 *>(call.norm + column));
    });
    store_operand(call.out, call.columns, x);
}

__global__ void __launch_bounds__(MAX_THREADS) narrow_kernel(const sl_narrow call) {
    let_next_launch_start();
    size_t row = size_t(blockIdx.x) * call.in_stride;
    float4 x[QUADS_HELD] = {};
    wait_for_inputs();
    float weight = call.weights ? __ldcg(call.weights + blockIdx.x) : 1;
    for_each_quad(call.columns, [&](int i, int column) { x[i] = load4(call.in + row + column); });
    if (call.gate)
        for_each_quad(call.columns, [&](int i, int column) {
            x[i] = x[i] * silu(load4(call.gate + row + column));
        });
    uint32_t bits = 0;
    for_each_quad(call.columns, [&](int i, int) { bits = max(bits, largest_magnitude(x[i])); });
    bits = lane_max(gather_warps(lane_max(bits)));
    float scale = scale_to_exponent(__uint_as_float(bits), NARROW_EXPONENT);
    if (threadIdx.x == 0) call.scales[blockIdx.x] = weight * inverse_power_of_two(scale);
    for_each_quad(call.columns, [&](int i, int) { x[i] = x[i] * scale; });
    store_operand(call.out, call.columns, x);
}

__global__ void swiglu_kernel(float *gate, int columns, int stride) {
    let_next_launch_start();
    int column = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    float *at = gate + size_t(blockIdx.y) * stride + column;
    wait_for_inputs();
    if (column < columns) store4(at, silu(load4(at)) * load4(at + columns));
}

launch_shape row_blocks(int rows, int columns, cudaStream_t stream) {
    return {dim3(rows), SL_DIVIDE_UP(columns, 4 * QUADS_HELD * WARP) * WARP, 0, stream, true};
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_normalize(const sl_normalize *call, cudaStream_t stream) {
    return launch(normalize_kernel, row_blocks(call->rows, call->columns, stream), *call);
}

cudaError_t sl_cuda_narrow(const sl_narrow *call, cudaStream_t stream) {
    return launch(narrow_kernel, row_blocks(call->rows, call->columns, stream), *call);
}

cudaError_t sl_cuda_swiglu(float *gate, int rows, int columns, int stride, cudaStream_t stream) {
    constexpr int THREADS = 128;
    launch_shape shape{dim3(SL_DIVIDE_UP(columns, 4 * THREADS), rows), THREADS, 0, stream, true};
    return launch(swiglu_kernel, shape, gate, columns, stride);
}
