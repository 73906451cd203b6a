/* The mixer's first and last steps as operations of their own, for any width and alignment. */
#include "base/sizes.h"
#include "gdn/cuda/mixer.cuh"

namespace gdn {
namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;

/* A block per row and run of channels. */
__global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ gdn_call c) {
    constexpr int HELD = 4;
    int row = blockIdx.x, channels = gdn_channels(&c.shape);
    gdn_sequence sequence = gdn_sequence_at(&c, gdn_owner_of(&c.batch, row));
#pragma unroll HELD
    for (int channel = blockIdx.y * THREADS + threadIdx.x; channel < channels;
         channel += gridDim.y * THREADS) {
        float out = 0;
        if (!sequence.padding) {
            auto m = [&](int back) { return raw_channel(c, sequence, row - back, channel); };
            float newest = m(0);
            out = convolved(taps_of(c, channel), m(3), m(2), m(1), newest);
            if (c.batch.log) gdn_log_at(&c, row).raw[channel] = newest;
        }
        write(c.rule.out, row, 0, channel, out);
    }
}

/* A warp per row and head. A lane takes runs of four values, as in the fused kernels. */
__global__ void __launch_bounds__(THREADS) norm_kernel(const __grid_constant__ gdn_call c) {
    constexpr int HELD = GDN_MAX_WIDTH / WARP;
    int row = blockIdx.x, head = blockIdx.y * WARPS + warp_index(), width = c.shape.value_width;
    if (head >= c.shape.value_heads) return;
    auto index = [](int n) { return n / 4 * 4 * WARP + lane_index() * 4 + n % 4; };
    fetched_single o[HELD] = {}, z[HELD] = {};
#pragma unroll
    for (int n = 0; n < HELD; n++) {
        if (index(n) >= width) continue;
        o[n] = fetch_single(c.rule.v, row, head, index(n));
        z[n] = fetch_single(c.z, row, head, index(n));
    }
    float squares = 0;
#pragma unroll
    for (const fetched_single &value : o)
        squares = fmaf(value.widen(c.rule.v.type), value.widen(c.rule.v.type), squares);
    float factor = inverse_rms(lane_sum(squares), width, c.norm_epsilon);
#pragma unroll
    for (int n = 0; n < HELD; n++)
        if (index(n) < width)
            write(c.rule.out, row, head, index(n),
                  o[n].widen(c.rule.v.type) * factor *
                      (c.norm[index(n)] * silu(z[n].widen(c.z.type))));
}

} // namespace

cudaError_t convolve(const gdn_call &c, cudaStream_t stream) {
    constexpr int MANY_ROWS = 64, RUNS_FOR_MANY = 4; /* then the rows alone fill the GPU */
    int runs = SL_DIVIDE_UP(gdn_channels(&c.shape), THREADS);
    if (c.batch.rows >= MANY_ROWS) runs = min(runs, RUNS_FOR_MANY);
    return launch(convolve_kernel, {dim3(c.batch.rows, runs), THREADS, 0, stream}, c);
}

cudaError_t gated_norm(const gdn_call &c, cudaStream_t stream) {
    dim3 blocks(c.batch.rows, SL_DIVIDE_UP(c.shape.value_heads, WARPS));
    return launch(norm_kernel, {blocks, THREADS, 0, stream}, c);
}

} // namespace gdn
