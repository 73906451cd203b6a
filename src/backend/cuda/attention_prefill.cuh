/* What the two forms of attention for prompt rows share. In both, four warps have the queries of
 * one head that fall in one page, 16 each. */
#pragma once

#include "backend/cuda/kv_cache.cuh"

namespace sluice {

template <int WIDTH>
__device__ __half *page_queries(const sl_attention &call, __half *queries, int index, int head) {
    return queries + (int64_t(index) * call.heads + head) * (PAGE * WIDTH);
}

/* The first of the warp's queries. */
__device__ inline int first_query() {
    return warp_index() % PAGE_BLOCKS * BLOCK;
}

template <int WIDTH>
using page_attention = running_attention<WIDTH, PAGE_BLOCKS>;

/* For the queries' own page. */
template <int WIDTH>
__device__ void hide_later_keys(page_attention<WIDTH> &attention) {
    attention.mask([](int row, int key) { return key > first_query() + row; });
}

template <int WIDTH>
__device__ void write_outputs(const sl_attention &call, const sl_page_rows &page, int head,
                              const page_attention<WIDTH> &attention) {
    constexpr int AT_ONCE = 16, PAIR_STRIDE = BLOCK / 2; /* gates loaded before any is waited for */
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int token = first_query() + block_sums::row(2 * half), row = page.row + token;
        float factor = 1 / (attention.total_weight(half) * call.value_scale);
        if (token < page.begin || token >= page.end) continue;
        const float *gates = projected_head(call, row, QUERY, head) + WIDTH + block_sums::column(0);
        float *out =
            call.mixed + (int64_t(row) * call.heads + head) * WIDTH + block_sums::column(0);
#pragma unroll
        for (int first = 0; first < WIDTH / PAIR_STRIDE; first += AT_ONCE) {
            float2 gate[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                gate[i] = call.gated ? __ldcg(reinterpret_cast<const float2 *>(
                                           gates + (first + i) * PAIR_STRIDE))
                                     : float2{INFINITY, INFINITY};
#pragma unroll
            for (int i = 0, n = first; i < AT_ONCE; i++, n++) {
                const float *pair = attention.out[n / 2].v + n % 2 * 4 + 2 * half;
                *reinterpret_cast<float2 *>(out + n * PAIR_STRIDE) = {
                    pair[0] * factor * sigmoid(gate[i].x), pair[1] * factor * sigmoid(gate[i].y)};
            }
        }
    }
}

/* attention_hopper.cu */
cudaError_t attend_on_hopper(const sl_attention &call, const sl_page_rows *pages, int count,
                             __half *queries, cudaStream_t stream);

} // namespace sluice
