/* Sampling (the rule is in sampling.h), without sorting.
 *
 * The first launch applies the penalties and finds the best token of each group of 256. The second,
 * a block per row, narrows the field: the k best tokens all reach the k-th best of the groups, so
 * usually few more than k remain, and they fit shared memory. Each filter is then a threshold found
 * by radix selection. All sums are integers, so the order of the candidates does not matter. */
#include "backend/cuda/kernels.h"
#include "base/cuda/launch.cuh"
#include "base/cuda/warp.cuh"
#include "base/sizes.h"

namespace sluice {
namespace {

using namespace gpu;

constexpr int GROUP = SL_CUDA_SAMPLE_GROUP, SCORE_WARPS = 8, THREADS = 512, SHORT_LIST = 1024;

/* A score above its token, as one integer: larger is better, and no two are equal. */
using key = unsigned long long;
constexpr uint32_t NOT_FINITE = ~0u, FORBIDDEN = 0; /* beyond the rank of any score */

__device__ key make_key(uint32_t rank, int token) {
    return key(rank) << 32 | ~uint32_t(token);
}

__device__ int token_of(key k) {
    return int(~uint32_t(k));
}

__device__ float score_of(key k) {
    return value_of_rank(uint32_t(k >> 32));
}

__host__ __device__ int group_count(const sl_draws &call) {
    return SL_DIVIDE_UP(call.tokens, GROUP);
}

/* A warp per group. */
__global__ void __launch_bounds__(SCORE_WARPS *WARP) score_kernel(const sl_draws call) {
    let_next_launch_start();
    size_t row = blockIdx.y;
    const sl_draw draw = call.draws[row];
    int group = blockIdx.x * SCORE_WARPS + warp_index();
    int pending = call.draws[row].pending[min(lane_index(), SL_MAX_DRAFTS - 1)];
    /* Lane i has the mask's word for the warp's i-th tokens. */
    int word = group * (GROUP / WARP) + lane_index();
    uint32_t allowed = draw.mask && word < sl_mask_words(call.tokens) ? draw.mask[word] : ~0u;
    wait_for_inputs();
    if (!draw.wanted || group >= group_count(call)) return;
    float logits[GROUP / WARP];
    uint32_t seen[GROUP / WARP];
#pragma unroll
    for (int i = 0; i < GROUP / WARP; i++) {
        int token = min(group * GROUP + i * WARP + lane_index(), call.tokens - 1);
        logits[i] = __ldcg(call.logits + row * call.logit_stride + token);
        seen[i] = __ldcg(call.seen + size_t(draw.slot) * call.seen_stride + token);
    }
    for (int n = 0; n < draw.pending_count; n++) {
        int place = __shfl_sync(ALL_LANES, pending, n) - group * GROUP - lane_index();
#pragma unroll
        for (int i = 0; i < GROUP / WARP; i++) seen[i] += place == i * WARP;
    }
    key best = 0;
#pragma unroll
    for (int i = 0; i < GROUP / WARP; i++) {
        int token = group * GROUP + i * WARP + lane_index();
        bool is_allowed = __shfl_sync(ALL_LANES, allowed, i) >> lane_index() & 1;
        if (token >= call.tokens) continue;
        uint32_t rank = !isfinite(logits[i]) ? NOT_FINITE
                        : is_allowed ? rank_of(sl_penalized(&draw.sampling, logits[i], seen[i]))
                                     : FORBIDDEN;
        call.ranks[row * call.tokens + token] = rank;
        best = max(best, make_key(rank, token));
    }
    best = lane_max(best);
    if (lane_index() == 0) call.group_best[row * group_count(call) + group] = best;
}

/* The highest threshold such that the keys which reach it weigh at least target_of(total weight).
 * for_each(visit) shows each key to one thread of the block. */
template <typename ForEach, typename Weigh, typename Target>
__device__ key find_threshold(ForEach for_each, Weigh weigh, Target target_of) {
    constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, LANE_DIGITS = DIGITS / WARP;
    __shared__ uint32_t weights[DIGITS], counts[DIGITS];
    __shared__ uint4 chosen; /* the digit, how many keys have it, and what they must still weigh */
    key threshold = 0;
    uint32_t needed = 0; /* from the keys that share the threshold's digits so far */
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        if (threadIdx.x < DIGITS) weights[threadIdx.x] = counts[threadIdx.x] = 0;
        __syncthreads();
        for_each([&](key k) {
            key digit = (k ^ threshold) >> shift;
            uint32_t weight = digit < DIGITS ? weigh(k) : 0;
            if (!weight) return;
            atomicAdd(&weights[digit], weight);
            atomicAdd(&counts[digit], 1);
        });
        __syncthreads();
        if (warp_index() == 0) {
            int highest = DIGITS - 1 - lane_index() * LANE_DIGITS;
            uint32_t own = 0;
            for (int i = 0; i < LANE_DIGITS; i++) own += weights[highest - i];
            uint32_t through = own;
            for (int step = 1; step < WARP; step *= 2) {
                uint32_t above = __shfl_up_sync(ALL_LANES, through, step);
                if (lane_index() >= step) through += above;
            }
            uint32_t total = __shfl_sync(ALL_LANES, through, WARP - 1);
            if (!needed) needed = target_of(total);
            if (through - own < needed && needed <= through) {
                int digit = highest;
                for (needed -= through - own; weights[digit] < needed; digit--)
                    needed -= weights[digit];
                chosen = {uint32_t(digit), counts[digit], needed, 0};
            }
        }
        __syncthreads();
        threshold |= key(chosen.x) << shift;
        needed = chosen.z;
        if (chosen.y == 1) break;
    }
    return threshold;
}

template <typename ForEach>
__device__ key kth_best(ForEach for_each, int k) {
    return find_threshold(
        for_each, [](key) { return 1u; }, [&](uint32_t total) { return min(total, uint32_t(k)); });
}

/* The tokens still in the running: those of the short list, or else of the row, that reach `floor`.
 */
struct field {
    const uint32_t *ranks;
    int count;
    const key *short_list = nullptr;
    key floor = key(FORBIDDEN + 1) << 32;

    template <typename Visit>
    __device__ void operator()(Visit visit) const {
#pragma unroll 4
        for (int i = threadIdx.x; i < count; i += THREADS) {
            key k = short_list ? short_list[i] : make_key(__ldcg(ranks + i), i);
            if (k >= floor) visit(k);
        }
    }
};

/* Lists the tokens that reach the k-th best of the groups, if they are few enough. */
template <typename Groups>
__device__ void shorten(field &tokens, Groups groups, int k) {
    __shared__ key listed[SHORT_LIST];
    __shared__ int leading[SHORT_LIST], leaders, count;
    if (threadIdx.x == 0) leaders = count = 0;
    tokens.floor = max(tokens.floor, kth_best(groups, k));
    groups([&](key best) {
        if (best >= tokens.floor) leading[atomicAdd(&leaders, 1)] = token_of(best) / GROUP;
    });
    __syncthreads();
    for (int i = warp_index(); i < leaders; i += THREADS / WARP) {
        int first = leading[i] * GROUP + lane_index();
        uint32_t ranks[GROUP / WARP];
#pragma unroll
        for (int j = 0; j < GROUP / WARP; j++)
            ranks[j] =
                first + j * WARP < tokens.count ? __ldcg(tokens.ranks + first + j * WARP) : 0;
#pragma unroll
        for (int j = 0; j < GROUP / WARP; j++) {
            key candidate = make_key(ranks[j], first + j * WARP);
            if (candidate < tokens.floor) continue;
            if (int at = atomicAdd(&count, 1); at < SHORT_LIST) listed[at] = candidate;
        }
    }
    __syncthreads();
    if (count <= SHORT_LIST) tokens.short_list = listed, tokens.count = count;
}

template <typename Groups>
__device__ int draw_token(const sl_draws &call, const sl_draw &draw, Groups groups, float best) {
    const sl_sampling &rule = draw.sampling;
    auto log_weight = [&](key k) { return (score_of(k) - best) / rule.temperature; };
    field tokens{call.ranks + size_t(blockIdx.x) * call.tokens, call.tokens};
    if (rule.top_k > 0 && rule.top_k < call.tokens) {
        if (rule.top_k <= min(group_count(call), SHORT_LIST)) shorten(tokens, groups, rule.top_k);
        tokens.floor = max(tokens.floor, kth_best(tokens, rule.top_k));
    }
    if (rule.top_p < 1) {
        /* Fixed point, in a power of two that brings the total near the top of 32 bits. */
        constexpr float FINE = 0x1p38f;
        key sum = 0;
        tokens([&](key k) { sum += __float2ull_rn(expf(log_weight(k)) * FINE); });
        float unit = scale_to_exponent(float(lane_sum(gather_warps(lane_sum(sum)))) / FINE, 30);
        auto weigh = [&](key k) { return __float2uint_rn(expf(log_weight(k)) * unit); };
        auto share = [&](uint32_t total) {
            return max(1u, __double2uint_ru(double(rule.top_p) * total));
        };
        tokens.floor = max(tokens.floor, find_threshold(tokens, weigh, share));
    }
    key winner = 0;
    tokens([&](key k) {
        if (expf(log_weight(k)) < rule.min_p) return;
        float noisy = log_weight(k) + sl_gumbel_noise(rule.seed, draw.position, token_of(k));
        winner = max(winner, make_key(rank_of(noisy), token_of(k)));
    });
    return token_of(lane_max(gather_warps(lane_max(winner))));
}

__global__ void __launch_bounds__(THREADS) draw_kernel(const sl_draws call) {
    let_next_launch_start();
    const sl_draw draw = call.draws[blockIdx.x];
    wait_for_inputs();
    if (!draw.wanted) return;
    auto groups = [&](auto visit) {
        const key *best =
            reinterpret_cast<key *>(call.group_best) + size_t(blockIdx.x) * group_count(call);
        for (int i = threadIdx.x; i < group_count(call); i += THREADS) visit(__ldca(best + i));
    };
    key best = 0;
    groups([&](key k) { best = max(best, k); });
    best = lane_max(gather_warps(lane_max(best)));

    int token = token_of(best);
    if (best >> 32 == NOT_FINITE)
        token = SL_NO_TOKEN;
    else if (draw.sampling.temperature > 0 && isfinite(score_of(best))) /* a penalty can overflow */
        token = draw_token(call, draw, groups, score_of(best));
    if (threadIdx.x != 0) return;
    call.sampled[blockIdx.x] = call.host_sampled[blockIdx.x] = token;
    if (call.counts && token != SL_NO_TOKEN)
        atomicAdd(call.seen + size_t(draw.slot) * call.seen_stride + token, 1);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_sample(const sl_draws *call, cudaStream_t stream) {
    using namespace sluice;
    dim3 blocks(SL_DIVIDE_UP(group_count(*call), SCORE_WARPS), call->rows);
    cudaError_t error = launch(score_kernel, {blocks, SCORE_WARPS * WARP, 0, stream, true}, *call);
    return error ? error : launch(draw_kernel, {dim3(call->rows), THREADS, 0, stream, true}, *call);
}
