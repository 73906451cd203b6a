/* For kernels in which a block takes one fp32 row, and keeps it in registers. */
#pragma once

#include "backend/cuda/kernels.h"
#include "base/cuda/launch.cuh"
#include "base/cuda/warp.cuh"
#include "base/sizes.h"

namespace sluice {

using namespace gpu;

constexpr int MAX_THREADS = 1024, MOST_QUADS = SL_CUDA_MAX_COLUMNS / 4 / MAX_THREADS;

/* Up to this width, a row is spread over more threads, which then have registers to spare. */
constexpr int SHORT_COLUMNS = 8192, SHORT_QUADS = MOST_QUADS / 2;
constexpr int SHORT_THREADS = SHORT_COLUMNS / 4 / SHORT_QUADS;

/* A thread's share of the block's row, which is zero past the end. A warp takes a span in two
 * quads, and four neighbouring lanes take its four quarters, which are neighbours in operand order.
 */
template <int QUADS>
struct row_share {
    float4 x[QUADS] = {};
    int columns;

    __device__ explicit row_share(int columns) : columns(columns) {}

    static __device__ int column(int i) {
        constexpr int QUARTER = SL_SPAN_COLUMNS / 4;
        int own =
            warp_index() * SL_SPAN_COLUMNS + lane_index() % 4 * QUARTER + lane_index() / 4 * 4;
        return own + i / 2 * (blockDim.x / WARP * SL_SPAN_COLUMNS) + i % 2 * (QUARTER / 2);
    }

    /* x = combine(x, the row at `from`). AT_ONCE loads are made before the first is waited for. */
    template <int AT_ONCE, typename Combine>
    __device__ void read(const float *from, Combine combine) {
#pragma unroll
        for (int first = 0; first < QUADS; first += AT_ONCE) {
            float4 got[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                got[i] = column(first + i) < columns ? load4(from + column(first + i)) : float4{};
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) x[first + i] = combine(x[first + i], got[i]);
        }
    }

    __device__ void load(const float *from) {
        read<QUADS>(from, [](float4, float4 got) { return got; });
    }

    template <typename Combine>
    __device__ void merge(const float *from, Combine combine) {
        read<QUADS == MOST_QUADS ? 2 : QUADS>(from, combine);
    }

    /* x += scale * each of the first `count` of ROWS rows, in order. */
    template <int ROWS>
    __device__ void add_together(const float *from, size_t stride, int count, float scale) {
        float4 got[ROWS][QUADS];
#pragma unroll
        for (int n = 0; n < ROWS; n++)
#pragma unroll
            for (int i = 0; i < QUADS; i++)
                got[n][i] = n < count && column(i) < columns ? load4(from + n * stride + column(i))
                                                             : float4{};
#pragma unroll
        for (int n = 0; n < ROWS; n++)
#pragma unroll
            for (int i = 0; i < QUADS; i++) x[i] = multiply_add(got[n][i], scale, x[i]);
    }

    __device__ void prefetch(const float *from) const {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            if (column(i) < columns) prefetch_to_l2(from + column(i));
    }

    /* x *= norm. Returns the factor that is then missing from rms(x; norm). */
    __device__ float apply_norm(const float *norm, float epsilon) {
        float squares = 0;
#pragma unroll
        for (float4 quad : x) squares = dot(quad, quad, squares);
        merge(norm, [](float4 quad, float4 weights) { return quad * weights; });
        return rsqrtf(lane_sum(gather_warps(lane_sum(squares))) / columns + epsilon);
    }

    __device__ void scale(float factor) {
#pragma unroll
        for (float4 &quad : x) quad = quad * factor;
    }

    __device__ void store(float *to) const {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            if (column(i) < columns) store4(to + column(i), x[i]);
    }

    /* Writes x as the block's row of an operand, padding included. Neighbouring lanes trade
     * a pair, so that every store fills whole sectors. */
    __device__ void store_operand(uint16_t *out) const {
        int padded = sl_padded_columns(columns);
        bool odd = threadIdx.x % 2;
        int own = odd ? sl_operand_place(column(0) + 2) - 2 : sl_operand_place(column(0));
        out += size_t(blockIdx.x) * padded + own;
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            uint2 halves = pack_halves(x[i]);
            uint32_t traded = __shfl_xor_sync(ALL_LANES, odd ? halves.x : halves.y, 1);
            if (column(i) < padded)
                *reinterpret_cast<uint2 *>(out + (column(i - i % 2) - column(0)) +
                                           i % 2 * (SL_SPAN_COLUMNS / 2)) =
                    odd ? uint2{traded, halves.y} : uint2{halves.x, traded};
        }
    }
};

/* The call has `rows` and `columns`. How a row is shared depends only on its width. */
template <typename Call>
cudaError_t launch_rows(void (*for_short)(Call), void (*for_long)(Call), const Call &call,
                        cudaStream_t stream) {
    bool is_short = call.columns <= SHORT_COLUMNS;
    int warps = SL_DIVIDE_UP(call.columns, 4 * (is_short ? SHORT_QUADS : MOST_QUADS) * WARP);
    return launch(is_short ? for_short : for_long, {dim3(call.rows), warps * WARP, 0, stream, true},
                  call);
}

} // namespace sluice
