/* What attention for prompts and for generated tokens share: preparing heads, and the running
 * softmax. Operands are fp16; scores, weights' sums and outputs are fp32. */
#pragma once

#include "backend/cuda/kernels.h"
#include "base/cuda/launch.cuh"
#include "base/cuda/mma.cuh"

namespace sluice {

using namespace gpu;

constexpr int PAGE = SL_PAGE_TOKENS, PAGE_BLOCKS = PAGE / BLOCK;

/* The rotated dimensions of a head of each supported width. */
template <int WIDTH>
constexpr int ROTARY = WIDTH == 256 ? 64 : WIDTH;

enum head_kind { QUERY, KEY, VALUE };

/* One head of one token, held by a warp: dimension 32i + lane is v[i]. */
template <int WIDTH>
struct head_values {
    static constexpr int HELD = WIDTH / WARP;
    float v[HELD];

    __device__ void load(const float *from) {
#pragma unroll
        for (int i = 0; i < HELD; i++) v[i] = __ldcg(from + i * WARP + lane_index());
    }

    /* Calls store(dimension, value in fp16). */
    template <typename Store>
    __device__ void narrow(Store store) const {
#pragma unroll
        for (int i = 0; i < HELD; i++) store(i * WARP + lane_index(), __float2half(v[i]));
    }
};

/* The rotation at one position. */
template <int WIDTH>
struct rotation {
    static constexpr int PAIRS = ROTARY<WIDTH> / 2 / WARP;
    float sine[PAIRS], cosine[PAIRS];

    __device__ rotation(const sl_attention &call, int position) {
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            sincosf(position * __ldcg(call.frequencies + i * WARP + lane_index()), &sine[i],
                    &cosine[i]);
    }

    /* head = rope(rms(head; norm)). The roundings are spelt out, as several kernels must agree. */
    __device__ void normalize_and_turn(head_values<WIDTH> &head, const head_values<WIDTH> &norm,
                                       float epsilon) const {
        float squares = 0;
#pragma unroll
        for (float x : head.v) squares = fmaf(x, x, squares);
        float factor = rsqrtf(lane_sum(squares) / WIDTH + epsilon);
#pragma unroll
        for (int i = 0; i < head.HELD; i++) head.v[i] *= factor * norm.v[i];
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            float x = head.v[i], y = head.v[i + PAIRS];
            head.v[i] = fmaf(x, cosine[i], -__fmul_rn(y, sine[i]));
            head.v[i + PAIRS] = fmaf(x, sine[i], __fmul_rn(y, cosine[i]));
        }
    }
};

/* A query's gate, if it has one, follows it. */
__device__ inline const float *projected_head(const sl_attention &call, int row, int kind,
                                              int head) {
    int query_heads = call.gated ? 2 : 1;
    int index = kind == QUERY ? head * query_heads
                              : call.heads * query_heads + (kind - KEY) * call.kv_heads + head;
    return call.projected + int64_t(row) * call.projected_stride + index * call.width;
}

/* Sixteen queries of one warp, attending to KEY_BLOCKS blocks of 16 keys at a time. Scores are kept
 * in base 2. Each lane sums its own columns' weights; they meet only at the end. */
template <int WIDTH, int KEY_BLOCKS>
struct running_attention {
    static constexpr int WIDTH_BLOCKS = WIDTH / BLOCK, HELD = block_sums::HELD;
    static constexpr float NO_SCORE = -1e30f; /* finite, so that no key at all gives no NaN */
    static constexpr float SCORE_SCALE =
        float(M_LOG2E) * (WIDTH == 256 ? 1 / 16.f : float(M_SQRT2) / 16);
    using key_tile = half_tile<KEY_BLOCKS * BLOCK, WIDTH>;

    /* A row's top score is raised only once it is passed by this much, so that what was gathered
     * is seldom shrunk. Weights then reach two to this power, which fp16 holds. */
    static constexpr float HEADROOM = 8;

    block_sums out[WIDTH_BLOCKS] = {}, scores[KEY_BLOCKS];
    float top[2] = {NO_SCORE, NO_SCORE}, weight[2] = {};

    template <typename Queries>
    __device__ void score(Queries &queries, int query_block, key_tile &keys) {
#pragma unroll
        for (block_sums &block : scores) block = {};
#pragma unroll
        for (int d = 0; d < WIDTH_BLOCKS; d++) {
            left_operand q = queries.left(query_block, d);
#pragma unroll
            for (int n = 0; n < KEY_BLOCKS; n++) multiply(scores[n], q, keys.right(n, d));
        }
    }

    /* Drops the scores for which hidden(row, key) holds. */
    template <typename Hidden>
    __device__ void mask(Hidden hidden) {
#pragma unroll
        for (int n = 0; n < KEY_BLOCKS; n++)
#pragma unroll
            for (int e = 0; e < HELD; e++)
                if (hidden(block_sums::row(e), n * BLOCK + block_sums::column(e)))
                    scores[n].v[e] = -INFINITY;
    }

    /* Turns the scores into weights, and shrinks what was gathered under a lower top score. */
    __device__ void weigh() {
        float best[2] = {NO_SCORE, NO_SCORE}, shrink[2];
#pragma unroll
        for (const block_sums &block : scores)
#pragma unroll
            for (int e = 0; e < HELD; e++)
                best[block_sums::half(e)] = fmaxf(best[block_sums::half(e)], block.v[e]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float found = lane_max<4>(best[half]) * SCORE_SCALE;
            float raised = found > top[half] + HEADROOM ? found : top[half];
            shrink[half] = quick_exp2(top[half] - raised);
            top[half] = raised;
            weight[half] *= shrink[half];
        }
#pragma unroll
        for (block_sums &block : scores)
#pragma unroll
            for (int e = 0; e < HELD; e++) {
                block.v[e] = quick_exp2(fmaf(block.v[e], SCORE_SCALE, -top[block_sums::half(e)]));
                weight[block_sums::half(e)] += block.v[e];
            }
        if (__all_sync(ALL_LANES, shrink[0] == 1 && shrink[1] == 1)) return;
#pragma unroll
        for (block_sums &block : out) block.scale_rows(shrink[0], shrink[1]);
    }

    __device__ void gather(key_tile &values) {
#pragma unroll
        for (int n = 0; n < KEY_BLOCKS; n++) {
            left_operand weights = scores[n].as_left();
#pragma unroll
            for (int d = 0; d < WIDTH_BLOCKS; d++)
                multiply(out[d], weights, values.right_transposed(n, d));
        }
    }

    __device__ float total_weight(int half) const {
        return lane_sum<4>(weight[half]);
    }
};

} // namespace sluice
