/* Attention for generated tokens, split along the sequence and merged by a second launch.
 *
 * Cost:     the cache is read once: all query heads of a KV head share one tensor-core operand.
 * Mapping:  a block per row, KV head and split; page n belongs to split n modulo their number,
 *           whatever the length, so one graph serves every step. Each warp takes 16 tokens of a
 *           page and streams them alone. Earlier tokens are requested before the projection has
 *           ended; the new one is prepared here, cached, and patched into the tiles. Drafts must
 *           see each other, so a launch of its own caches them first; the tiles are then the same.
 */
#include "backend/cuda/kv_cache.cuh"

namespace sluice {
namespace {

constexpr int WARPS = PAGE_BLOCKS, THREADS = WARPS * WARP;
static_assert(SL_CUDA_MAX_GROUP == BLOCK, "a group's queries are the rows of one block");

struct generated_rows {
    const sl_row_place *places;
    float *partials;
    int splits;
    bool appended;
};

__device__ int last_seen(const sl_attention &call, sl_row_place place) {
    return call.looks_ahead ? place.run_last : place.position;
}

/* What a split has gathered for one head, before the division by its weight. */
template <int WIDTH>
struct alignas(16) partial {
    float out[WIDTH], top, weight;

    static __device__ partial *of(const sl_attention &call, const generated_rows &rows, int row,
                                  int head) {
        static_assert(sizeof(partial) == (WIDTH + SL_CUDA_SPLIT_EXTRA) * sizeof(float),
                      "planned size");
        return reinterpret_cast<partial *>(rows.partials) +
               (int64_t(row) * call.heads + head) * rows.splits;
    }
};

template <int WIDTH, sl_kv_type KV>
struct split_memory {
    using tile = half_tile<BLOCK, WIDTH>;
    tile queries;
    union {
        struct {
            tile k, v;
        };
        float out[BLOCK][WIDTH]; /* once the warp has done */
    } warps[WARPS];
    typename cache_rows<WIDTH, KV>::row newest[2]; /* the new token's key and value */
    float top[WARPS][BLOCK], weight[WARPS][BLOCK];
};

/* A block per row and KV head, with a warp for the key and one for the value. */
template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(2 * WARP)
    append_kernel(const sl_attention call, const sl_row_place *places) {
    using cache = cache_rows<WIDTH, KV>;
    let_next_launch_start();
    int row = blockIdx.x, kv_head = blockIdx.y, kind = KEY + warp_index();
    sl_row_place place = places[row];
    auto *page = cache::page(call, place.slot, place.position / PAGE, kind, kv_head);
    rotation<WIDTH> turn(call, place.position);
    head_values<WIDTH> head, norm;
    norm.load(call.k_norm);
    wait_for_inputs();
    head.load(projected_head(call, row, kind, kv_head));
    if (kind == KEY) turn.normalize_and_turn(head, norm, call.epsilon);
    cache::write(page[place.position % PAGE], head, kind == VALUE ? call.value_scale : 1);
}

/* Waits for the projection, then prepares the group's queries and, if asked, the new token. */
template <int WIDTH, sl_kv_type KV>
__device__ void prepare_heads(const sl_attention &call, int row, int position, bool with_newest,
                              split_memory<WIDTH, KV> &shared) {
    constexpr int AT_ONCE = 2;
    int kv_head = blockIdx.y, group = call.heads / call.kv_heads,
        tasks = group + (with_newest ? 2 : 0);
    rotation<WIDTH> turn(call, position);
    head_values<WIDTH> q_norm, k_norm, heads[AT_ONCE];
    q_norm.load(call.q_norm);
    k_norm.load(call.k_norm);
    for (int i = group * (WIDTH / 8) + threadIdx.x; i < BLOCK * (WIDTH / 8); i += THREADS)
        shared.queries.cell(i / (WIDTH / 8), i % (WIDTH / 8)) = uint4{};
    wait_for_inputs();
    let_next_launch_start();

    auto kind_of = [&](int task) { return task < group ? QUERY : KEY + task - group; };
    for (int first = warp_index(); first < tasks; first += AT_ONCE * WARPS) {
#pragma unroll
        for (int i = 0, task = first; i < AT_ONCE; i++, task += WARPS)
            if (task < tasks)
                heads[i].load(projected_head(call, row, kind_of(task),
                                             task < group ? kv_head * group + task : kv_head));
#pragma unroll
        for (int i = 0, task = first; i < AT_ONCE; i++, task += WARPS) {
            if (task >= tasks) break;
            int kind = kind_of(task);
            if (kind == QUERY) turn.normalize_and_turn(heads[i], q_norm, call.epsilon);
            if (kind == KEY) turn.normalize_and_turn(heads[i], k_norm, call.epsilon);
            if (kind == QUERY)
                heads[i].narrow([&](int dimension, __half value) {
                    reinterpret_cast<__half *>(
                        &shared.queries.cell(task, dimension / 8))[dimension % 8] = value;
                });
            else
                cache_rows<WIDTH, KV>::write(shared.newest[kind - KEY], heads[i],
                                             kind == VALUE ? call.value_scale : 1);
        }
    }
    __syncthreads();
}

/* Joins the warps' results into the split's. */
template <int WIDTH, sl_kv_type KV>
__device__ void write_partials(const sl_attention &call, const generated_rows &rows,
                               const running_attention<WIDTH, 1> &attention,
                               split_memory<WIDTH, KV> &shared) {
    int group = call.heads / call.kv_heads;
    /* Heads start in different banks. */
    auto out = [&](int warp, int head, int column) {
        return &shared.warps[warp].out[head][(column + 8 * head) % WIDTH];
    };
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int head = block_sums::row(2 * half);
        float weight = attention.total_weight(half);
        if (head >= group) continue;
        if (lane_index() % 4 == 0) {
            shared.top[warp_index()][head] = attention.top[half];
            shared.weight[warp_index()][head] = weight;
        }
#pragma unroll
        for (int d = 0; d < WIDTH / BLOCK; d++)
#pragma unroll
            for (int e = 2 * half; e < block_sums::HELD; e += 4)
                *reinterpret_cast<float2 *>(
                    out(warp_index(), head, d * BLOCK + block_sums::column(e))) = {
                    attention.out[d].v[e], attention.out[d].v[e + 1]};
    }
    __syncthreads();
    for (int i = 4 * threadIdx.x; i < group * WIDTH; i += 4 * THREADS) {
        int head = i / WIDTH, column = i % WIDTH;
        float top = shared.top[0][head], weight = 0;
        float4 sum{};
#pragma unroll
        for (int warp = 1; warp < WARPS; warp++) top = fmaxf(top, shared.top[warp][head]);
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            float shrink = exp2f(shared.top[warp][head] - top);
            sum = multiply_add(*reinterpret_cast<float4 *>(out(warp, head, column)), shrink, sum);
            weight = fmaf(shared.weight[warp][head], shrink, weight);
        }
        partial<WIDTH> &to =
            partial<WIDTH>::of(call, rows, blockIdx.z, blockIdx.y * group + head)[blockIdx.x];
        store4(to.out + column, sum);
        if (column == 0) to.top = top, to.weight = weight;
    }
}

template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(THREADS)
    split_kernel(const sl_attention call, const generated_rows rows) {
    using cache = cache_rows<WIDTH, KV>;
    using tile = typename split_memory<WIDTH, KV>::tile;
    auto &shared = shared_memory<split_memory<WIDTH, KV>>();
    int split = blockIdx.x, kv_head = blockIdx.y, row = blockIdx.z;
    sl_row_place place = rows.places[row];
    int last = last_seen(call, place), last_page = last / PAGE;
    if (split > last_page) return;
    int oldest = call.window ? max(0, place.position - call.window + 1) : 0, first_page = split;
    while (first_page < oldest / PAGE) first_page += rows.splits;
    tile &k = shared.warps[warp_index()].k, &v = shared.warps[warp_index()].v;

    /* Where a position lies among the warp's 16 of page n. */
    auto key_of = [&](int position, int n) { return position - n * PAGE - warp_index() * BLOCK; };
    auto newest_in = [&](int n) { return key_of(last, n); };
    auto cached_rows = [&](int n, int kind) {
        return cache::page(call, place.slot, n, kind, kv_head) + warp_index() * BLOCK;
    };
    auto request = [&](tile &to, int n, int kind) {
        __syncwarp();
        if (newest_in(n) >= 0)
            cache::template request<WARP>(to, cached_rows(n, kind), newest_in(n) + rows.appended);
        close_copy_group();
    };
    auto receive = [&](tile &to, int n, int kind) {
        wait_for_copies<1>();
        __syncwarp();
        if (int token = newest_in(n), cell = lane_index(); token < BLOCK && !rows.appended) {
            const uint4 *newest = shared.newest[kind - KEY];
            if (cell < tile::CELLS) to.cell(token, cell) = newest[cache::source_of(cell)];
            if (cell < cache::CELLS) cached_rows(n, kind)[token][cell] = newest[cell];
            __syncwarp();
        }
        cache::template widen<WARP>(to);
    };

    if (rows.appended && key_of(place.run_first, first_page) < BLOCK) wait_for_inputs();
    request(k, first_page, KEY);
    request(v, first_page, VALUE);
    prepare_heads(call, row, place.position, !rows.appended && last_page % rows.splits == split,
                  shared);
    running_attention<WIDTH, 1> attention;
    for (int n = first_page; newest_in(n) >= 0; n += rows.splits) {
        receive(k, n, KEY);
        attention.score(shared.queries, 0, k);
        request(k, n + rows.splits, KEY);
        attention.mask([&](int, int key) { return key > newest_in(n) || key < key_of(oldest, n); });
        attention.weigh();
        receive(v, n, VALUE);
        attention.gather(v);
        request(v, n + rows.splits, VALUE);
    }
    write_partials(call, rows, attention, shared);
}

/* A warp takes eight dimensions of a head, and its lanes share the splits, so that all is loaded in
 * one round. */
constexpr int MERGE_WARPS = 8, MERGE_LANES = 2, MERGE_DIMENSIONS = MERGE_WARPS * MERGE_LANES * 4;

template <int WIDTH>
__global__ void __launch_bounds__(MERGE_WARPS *WARP)
    merge_kernel(const sl_attention call, const generated_rows rows) {
    constexpr int STRIDE = WARP / MERGE_LANES, HELD = SL_DIVIDE_UP(SL_CUDA_MAX_SPLITS, STRIDE);
    let_next_launch_start();
    int head = blockIdx.y, row = blockIdx.z, first = lane_index() / MERGE_LANES;
    int column = blockIdx.x * MERGE_DIMENSIONS +
                 (warp_index() * MERGE_LANES + lane_index() % MERGE_LANES) * 4;
    int used = min(rows.splits, last_seen(call, rows.places[row]) / PAGE + 1);
    const partial<WIDTH> *partials = partial<WIDTH>::of(call, rows, row, head);
    wait_for_inputs();
    float4 gate = call.gated ? load4(projected_head(call, row, QUERY, head) + WIDTH + column)
                             : float4{INFINITY, INFINITY, INFINITY, INFINITY};
    float4 outs[HELD], sum{};
    float2 found[HELD];
    float top = -INFINITY, weight = 0;
#pragma unroll
    for (int i = 0, split = first; i < HELD; i++, split += STRIDE) {
        outs[i] = split < used ? load4(partials[split].out + column) : float4{};
        found[i] = split < used ? __ldcg(reinterpret_cast<const float2 *>(&partials[split].top))
                                : float2{-INFINITY, 0};
        top = fmaxf(top, found[i].x);
    }
    top = value_of_rank(__reduce_max_sync(ALL_LANES, rank_of(top)));
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        float share = quick_exp2(found[i].x - top);
        weight = fmaf(found[i].y, share, weight);
        sum = multiply_add(outs[i], share, sum);
    }
    auto total = [](float part) { return lane_sum<WARP, MERGE_LANES>(part); };
    float factor = 1 / (total(weight) * call.value_scale);
    sum = float4{total(sum.x), total(sum.y), total(sum.z), total(sum.w)} * factor;
    if (first == 0)
        store4(call.mixed + (int64_t(row) * call.heads + head) * WIDTH + column,
               sum * sigmoid(gate));
}

template <int WIDTH, sl_kv_type KV>
cudaError_t append(cache_rows<WIDTH, KV>, const sl_attention &call, const sl_row_place *places,
                   int count, cudaStream_t stream) {
    return launch(append_kernel<WIDTH, KV>, {dim3(count, call.kv_heads), 2 * WARP, 0, stream, true},
                  call, places);
}

template <int WIDTH, sl_kv_type KV>
cudaError_t attend(cache_rows<WIDTH, KV>, const sl_attention &call, const generated_rows &rows,
                   int count, cudaStream_t stream) {
    launch_shape splits{dim3(rows.splits, call.kv_heads, count), THREADS,
                        sizeof(split_memory<WIDTH, KV>), stream, true};
    cudaError_t error = launch(split_kernel<WIDTH, KV>, splits, call, rows);
    if (error) return error;
    return launch(
        merge_kernel<WIDTH>,
        {dim3(WIDTH / MERGE_DIMENSIONS, call.heads, count), MERGE_WARPS * WARP, 0, stream, true},
        call, rows);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_append(const sl_attention *call, const sl_row_place *places, int rows,
                           cudaStream_t stream) {
    return sluice::with_cache_rows(
        *call, [&](auto cache) { return sluice::append(cache, *call, places, rows, stream); });
}

cudaError_t sl_cuda_attend_generated(const sl_attention *call, const sl_row_place *places, int rows,
                                     bool appended, float *partials, cudaStream_t stream) {
    sluice::generated_rows generated{places, partials, sl_cuda_attention_splits(call->kv_heads),
                                     appended};
    return sluice::with_cache_rows(
        *call, [&](auto cache) { return sluice::attend(cache, *call, generated, rows, stream); });
}
