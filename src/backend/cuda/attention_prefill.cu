/* Causal attention for prompt rows: one launch prepares heads and fills the cache, one attends.
 *
 * Mapping:  a block takes the queries of one head that fall in one page, 16 to a warp, and walks
 *           the sequence's pages up to that one, loading values while it scores keys and keys while
 *           it gathers values. Tiles follow absolute positions, so where a prompt was cut changes
 *           nothing, and only the last page needs a mask. */
#include "backend/cuda/kv_cache.cuh"

namespace sluice {
namespace {

constexpr int PREPARE_WARPS = 8, THREADS = PAGE_BLOCKS * WARP;

template <int WIDTH>
__device__ __half *page_queries(const sl_attention &call, __half *queries, int index, int head) {
    return queries + (int64_t(index) * call.heads + head) * (PAGE * WIDTH);
}

/* A warp per token. */
template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(PREPARE_WARPS *WARP)
    prepare_kernel(const sl_attention call, const sl_page_rows *pages, __half *queries) {
    sl_page_rows page = pages[blockIdx.x];
    int token = blockIdx.y * PREPARE_WARPS + warp_index(), kv_head = blockIdx.z;
    int group = call.heads / call.kv_heads;
    bool present = page.begin <= token && token < page.end;
    rotation<WIDTH> turn(call, page.page * PAGE + token);
    head_values<WIDTH> head{}, norm;
    auto store = [&](int kind, float scale) {
        using cache = cache_rows<WIDTH, KV>;
        cache::write(cache::page(call, page.slot, page.page, kind, kv_head)[token], head, scale);
    };

    norm.load(call.q_norm);
    for (int i = kv_head * group; i < (kv_head + 1) * group; i++) {
        if (present) head.load(projected_head(call, page.row + token, QUERY, i));
        turn.normalize_and_turn(head, norm, call.epsilon);
        __half *query = page_queries<WIDTH>(call, queries, blockIdx.x, i) + token * WIDTH;
        head.narrow([&](int dimension, __half value) { query[dimension] = value; });
    }
    if (!present) return;
    norm.load(call.k_norm);
    head.load(projected_head(call, page.row + token, KEY, kv_head));
    turn.normalize_and_turn(head, norm, call.epsilon);
    store(KEY, 1);
    head.load(projected_head(call, page.row + token, VALUE, kv_head));
    store(VALUE, call.value_scale);
}

template <int WIDTH>
struct prompt_memory {
    half_tile<PAGE, WIDTH> q, k, v;
};

template <int WIDTH>
__device__ void write_outputs(const sl_attention &call, const sl_page_rows &page, int head,
                              const running_attention<WIDTH, PAGE_BLOCKS> &attention) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int token = warp_index() * BLOCK + block_sums::row(2 * half), row = page.row + token;
        float factor = 1 / (attention.total_weight(half) * call.value_scale);
        if (token < page.begin || token >= page.end) continue;
        const float *gates = projected_head(call, row, QUERY, head) + WIDTH;
        float *out = call.mixed + (int64_t(row) * call.heads + head) * WIDTH;
#pragma unroll
        for (int d = 0; d < WIDTH / BLOCK; d++)
#pragma unroll
            for (int e = 2 * half; e < block_sums::HELD; e += 4) {
                int column = d * BLOCK + block_sums::column(e);
                float2 pair = {attention.out[d].v[e] * factor, attention.out[d].v[e + 1] * factor};
                if (call.gated) {
                    float2 gate = __ldg(reinterpret_cast<const float2 *>(gates + column));
                    pair = {pair.x * sigmoid(gate.x), pair.y * sigmoid(gate.y)};
                }
                *reinterpret_cast<float2 *>(out + column) = pair;
            }
    }
}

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
    running_attention<WIDTH, PAGE_BLOCKS> attention;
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
            attention.mask([](int row, int key) { return key > warp_index() * BLOCK + row; });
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
    cudaError_t error = launch(prepare_kernel<WIDTH, KV>, {tokens, PREPARE_WARPS * WARP, 0, stream},
                               call, pages, queries);
    if (error || !call.heads) return error;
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
