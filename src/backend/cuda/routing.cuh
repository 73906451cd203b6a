/* Choosing a row's experts from its scores, by one warp. */
#pragma once

#include "backend/cuda/kernels.h"
#include "base/cuda/warp.cuh"

namespace sluice {

using namespace gpu;

struct choice {
    int expert;
    float score;
};

template <int HELD>
__device__ choice choose_among(const float *scores, int experts, int count) {
    constexpr uint32_t TAKEN = 0;
    float loaded[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        loaded[i] = __ldcg(scores + min(i * WARP + lane_index(), experts - 1));
    uint32_t ranks[HELD];
    bool finite = true;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        finite &= isfinite(loaded[i]);
        ranks[i] = i * WARP + lane_index() < experts ? max(rank_of(loaded[i]), TAKEN + 1) : TAKEN;
    }
    choice mine{0, -INFINITY};
    for (int n = 0; n < count; n++) {
        uint32_t best = TAKEN;
#pragma unroll
        for (uint32_t rank : ranks) best = max(best, rank);
        best = __reduce_max_sync(ALL_LANES, best);
        int expert = SL_MAX_EXPERTS;
#pragma unroll
        for (int i = HELD - 1; i >= 0; i--)
            if (ranks[i] == best) expert = i * WARP + lane_index();
        expert = __reduce_min_sync(ALL_LANES, expert);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (expert == i * WARP + lane_index()) ranks[i] = TAKEN;
        if (lane_index() == n) mine = {expert, value_of_rank(best)};
    }
    if (!__all_sync(ALL_LANES, finite)) mine.score = NAN;
    return mine;
}

/* Lane n gets the n-th best of the row's experts, for n below `count`. Of equal scores the lowest
 * index wins. If any score is not finite, the chosen ones' are NaN. */
__device__ inline choice choose(const sl_routing &routing, int row, int count) {
    constexpr int USUAL_EXPERTS = 256;
    const float *scores = routing.scores + size_t(row) * routing.score_stride;
    return routing.experts <= USUAL_EXPERTS
               ? choose_among<USUAL_EXPERTS / WARP>(scores, routing.experts, count)
               : choose_among<SL_MAX_EXPERTS / WARP>(scores, routing.experts, count);
}

struct weighted_expert {
    int expert;
    float weight;
};

/* Lane n gets the row's n-th choice with its weight, and lane `used` the shared expert's. */
__device__ inline weighted_expert choose_and_weigh(const sl_routing &routing, int row) {
    const float *gate = routing.scores + size_t(row) * routing.score_stride + routing.experts;
    float gate_score = routing.has_shared ? __ldcg(gate) : 0;
    float shared_weight = isfinite(gate_score) ? sigmoid(gate_score) : NAN;
    choice mine = choose(routing, row, routing.used);
    float share = __expf(mine.score - __shfl_sync(ALL_LANES, mine.score, 0));
    float total = lane_sum(share);
    return {mine.expert, lane_index() == routing.used ? shared_weight : share / total};
}

} // namespace sluice
