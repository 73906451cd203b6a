/* Causal attention for prompt rows: one launch prepares heads and fills the cache, one attends.
 *
 * Mapping:  a block takes the queries of one head that fall in one page, 16 to a warp, and walks
 *           the sequence's pages up to that one, loading values while it scores keys and keys while
 *           it gathers values. Tiles follow absolute positions, so where a prompt was cut changes
 *           nothing, and only the last page needs a mask. */
#include "backend/cuda/attention_prefill.cuh"

namespace sluice {
namespace {

constexpr int PREPARE_WARPS = 8, THREADS = PAGE_BLOCKS * WARP;

/* A warp per token. */
template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(PREPARE_WARPS *WARP)
    prepare_kernel(const sl_attention call, const sl_page_rows *pages, __half *queries) {
    constexpr int AT_ONCE = 4;
    let_next_launch_start();
    sl_page_rows page = pages[blockIdx.x];
    int token = blockIdx.y * PREPARE_WARPS + warp_index(), kv_head = blockIdx.z;
    int group = call.heads / call.kv_heads;
    bool present = page.begin <= token && token < page.end;
    rotation<WIDTH> turn(call, page.page * PAGE + token);
    head_values<WIDTH> key, value, q_norm, k_norm;
    auto load = [&](head_values<WIDTH> &head, int kind, int index) {
        head = {};
        if (present) head.load(projected_head(call, page.row + token, kind, index));
    };
    auto store = [&](const head_values<WIDTH> &head, int kind, float scale) {
        using cache = cache_rows<WIDTH, KV>;
        cache::write(cache::page(call, page.slot, page.page, kind, kv_head)[token], head, scale);
    };

    q_norm.load(call.q_norm);
    k_norm.load(call.k_norm);
    wait_for_inputs();
    load(key, KEY, kv_head);
    load(value, VALUE, kv_head);
    for (int first = kv_head * group, end = first + group; first < end; first += AT_ONCE) {
        head_values<WIDTH> heads[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) load(heads[i], QUERY, min(first + i, end - 1));
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i >= end) break;
            turn.normalize_and_turn(heads[i], q_norm, call.epsilon);
            __half *query =
                page_queries<WIDTH>(call, queries, blockIdx.x, first + i) + token * WIDTH;
            heads[i].narrow([&](int dimension, __half value) { query[dimension] = value; });
        }
    }
    if (!present) return;
    turn.normalize_and_turn(key, k_norm, call.epsilon);
    store(key, KEY, 1);
    store(value, VALUE, call.value_scale);
}

template <int WIDTH>
struct prompt_memory {
    half_tile<PAGE, WIDTH> q, k, v;
};

template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(THREADS, 2)
    attend_kernel(const sl_attention call, const sl_page_rows *pages, __half *queries) {
    using cache = cache_rows<WIDTH, KV>;
    auto &shared = shared_memory<prompt_memory<WIDTH>>();
    int index = gridDim.y - 1 - blockIdx.y; /* the longest walks start first */
    int head = blockIdx.x, kv_head = head / (call.heads / call.kv_heads);
    sl_page_rows page = pages[index];
    /* Past the sequence's end a page holds anything, and zero times NaN is not zero. */
    auto request = [&](half_tile<PAGE, WIDTH> &tile, int n, int kind) {
        const auto *rows = cache::page(call, page.slot, n, kind, kv_head);
        if (n < page.page)
            cache::template request<THREADS>(tile, rows);
        else
            cache::template request<THREADS>(tile, rows, page.end);
        close_copy_group();
    };

    shared.q.template request<THREADS>(page_queries<WIDTH>(call, queries, index, head));
    request(shared.k, 0, KEY);
    page_attention<WIDTH> attention;
    for (int n = 0; n <= page.page; n++) {
        wait_for_copies<0>();
        __syncthreads();
        request(shared.v, n, VALUE);
        cache::template widen<THREADS>(shared.k);
        attention.score(shared.q, warp_index(), shared.k);
        wait_for_copies<0>();
        __syncthreads();
        if (n < page.page)
            request(shared.k, n + 1, KEY);
        else
            hide_later_keys(attention);
        attention.weigh();
        cache::template widen<THREADS>(shared.v);
        attention.gather(shared.v);
    }
    write_outputs(call, page, head, attention);
}

template <int WIDTH, sl_kv_type KV>
cudaError_t attend(cache_rows<WIDTH, KV>, const sl_attention &call, const sl_page_rows *pages,
                   int count, __half *queries, cudaStream_t stream) {
    dim3 tokens(count, PAGE / PREPARE_WARPS, call.kv_heads);
    cudaError_t error =
        launch(prepare_kernel<WIDTH, KV>, {tokens, PREPARE_WARPS * WARP, 0, stream, true}, call,
               pages, queries);
    if (error || !call.heads) return error;
    if (sl_cuda_is_hopper()) return attend_on_hopper(call, pages, count, queries, stream);
    launch_shape shape{dim3(call.heads, count), THREADS, sizeof(prompt_memory<WIDTH>), stream};
    return launch(attend_kernel<WIDTH, KV>, shape, call, pages, queries);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_attend_prompt(const sl_attention *call, const sl_page_rows *pages, int count,
                                  uint16_t *queries, cudaStream_t stream) {
    return sluice::with_cache_rows(*call, [&](auto cache) {
        return sluice::attend(cache, *call, pages, count, reinterpret_cast<__half *>(queries),
                              stream);
    });
}
