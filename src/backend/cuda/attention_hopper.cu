/* Attention for prompt rows with Hopper's warpgroup products (see attention_prefill.cu).
 *
 * Cost:     the tensor cores, as long as shared memory keeps up with them. Part of each query
 *           stays in registers for that reason.
 * Mapping:  a block takes one page of queries for two heads of a KV head, a group of warps each.
 *           The groups take turns at the tensor cores, so one's softmax hides behind the other's
 *           products. Each warp of a third group fills one slot with keys or values. */
#include "backend/cuda/attention_prefill.cuh"
#include "base/cuda/barrier.cuh"
#include "base/cuda/warpgroup.cuh"

namespace sluice {
namespace {

constexpr int HEADS = 2, THREADS = (HEADS + 1) * GROUP_THREADS;
constexpr int SLOTS = GROUP_WARPS; /* the keys and values of an even page, then of an odd one */

template <int WIDTH>
struct alignas(1024) hopper_memory {
    half_tile<PAGE, WIDTH> queries[HEADS], slots[SLOTS];
    barrier filled[SLOTS], emptied[SLOTS];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int COPYING_REGISTERS = 24;
constexpr int PANEL_BLOCKS = 4, HELD_BLOCKS = 8; /* of a query, in registers */

template <int WIDTH, sl_kv_type KV>
__device__ void fill_slot(const sl_attention &call, const sl_page_rows &page, int kv_head, int slot,
                          hopper_memory<WIDTH> &shared) {
    using cache = cache_rows<WIDTH, KV>;
    constexpr int CELLS = cache::TILE_CELLS;
    int cell = lane_index() % CELLS, source = cache::source_of(cell);
    for (int n = slot / 2; n <= page.page; n += 2) {
        const auto *rows = cache::page(call, page.slot, n, KEY + slot % 2, kv_head);
        /* Past the sequence's end a page holds anything, and zero times NaN is not zero. */
        int count = n < page.page ? PAGE : page.end;
        shared.emptied[slot].wait((n / 2 + 1) % 2);
#pragma unroll 1
        for (int first = lane_index() / CELLS; first < 8; first += WARP / CELLS)
#pragma unroll
            for (int step = 0; step < PAGE; step += 8) /* these rows are permuted alike */
                copy_async(&shared.slots[slot].cell(first, cell) + step * 8,
                           &rows[first + step][source], first + step < count);
        close_copy_group();
        wait_for_copies<0>();
        __syncwarp();
        cache::template widen<WARP>(shared.slots[slot]);
        fence_shared_accesses();
        shared.filled[slot].arrive();
    }
}

/* One group's walk through the pages. */
template <int WIDTH>
class head_walk {
  public:
    page_attention<WIDTH> attention;

    __device__ head_walk(hopper_memory<WIDTH> &shared, int group) : shared(shared), group(group) {}

    __device__ void take_queries(const __half *from) {
        shared.queries[group].template request<GROUP_THREADS>(from);
        close_copy_group();
        wait_for_copies<0>();
        fence_shared_accesses();
        wait_at<GROUP_THREADS>(QUERIES + group);
#pragma unroll
        for (int d = 0; d < HELD_BLOCKS; d++)
            held[d] = shared.queries[group].left(warp_index() % GROUP_WARPS, d);
    }

    __device__ void run(int last) {
        if (group == 1) pass_turn();
        await_turn();
        start_scores(0);
        pass_turn();
        wait_for_products<0>(attention.scores);
        for (int n = 0; n < last; n++) {
            release(n, KEY);
            attention.weigh();
            take_weights();
            await_turn();
            start_gathering(n);
            start_scores(n + 1);
            pass_turn();
            wait_for_products<1>(attention.out);
            release(n, VALUE);
            wait_for_products<0>(attention.scores);
        }
        hide_later_keys(attention);
        attention.weigh();
        take_weights();
        await_turn();
        start_gathering(last);
        if (group == 0) pass_turn();
        wait_for_products<0>(attention.out);
    }

  private:
    enum { QUERIES = 1, TURN = QUERIES + HEADS }; /* numbered barriers, one for each group */
    hopper_memory<WIDTH> &shared;
    int group;
    left_operand held[HELD_BLOCKS], weights[PAGE_BLOCKS];

    __device__ void await_turn() const {
        wait_at<HEADS * GROUP_THREADS>(TURN + group);
    }
    __device__ void pass_turn() const {
        arrive_at<HEADS * GROUP_THREADS>(TURN + 1 - group);
    }

    static __device__ int slot_of(int n, int kind) {
        return n % 2 * 2 + kind - KEY;
    }

    __device__ half_tile<PAGE, WIDTH> &receive(int n, int kind) const {
        shared.filled[slot_of(n, kind)].wait(n / 2 % 2);
        return shared.slots[slot_of(n, kind)];
    }

    __device__ void release(int n, int kind) const {
        if (lane_index() == 0) shared.emptied[slot_of(n, kind)].arrive();
    }

    __device__ void take_weights() {
#pragma unroll
        for (int i = 0; i < PAGE_BLOCKS; i++) weights[i] = attention.scores[i].as_left();
    }

    __device__ void start_scores(int n) {
        auto &keys = receive(n, KEY).panels;
        begin_products(attention.scores);
#pragma unroll
        for (int d = 0; d < WIDTH / BLOCK; d++) {
            int panel = d / PANEL_BLOCKS, within = d % PANEL_BLOCKS;
            if (d < HELD_BLOCKS)
                start_product<PAGE_BLOCKS>(attention.scores, held[d], keys[panel], within, d > 0);
            else
                start_shared_product(attention.scores, shared.queries[group].panels[panel],
                                     keys[panel], within);
        }
        close_product_group();
    }

    __device__ void start_gathering(int n) {
        auto &values = receive(n, VALUE);
        begin_products(attention.out, weights);
#pragma unroll
        for (int i = 0; i < PAGE_BLOCKS; i++)
            start_product<WIDTH / BLOCK, true>(attention.out, weights[i], &values, i);
        close_product_group();
    }
};

template <int WIDTH, sl_kv_type KV>
__global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ sl_attention call, const sl_page_rows *pages,
                  __half *queries) {
    auto &shared = shared_memory<hopper_memory<WIDTH>>();
    let_next_launch_start();
    int index = gridDim.y - 1 - blockIdx.y; /* the longest walks start first */
    int warp = uniform_warp_index(), group = warp / GROUP_WARPS;
    int siblings = call.heads / call.kv_heads, pairs = SL_DIVIDE_UP(siblings, HEADS);
    int kv_head = blockIdx.x / pairs, sibling = blockIdx.x % pairs * HEADS + group;
    sl_page_rows page = pages[index];
    if (threadIdx.x < SLOTS) {
        shared.filled[threadIdx.x].initialize(WARP);
        shared.emptied[threadIdx.x].initialize(HEADS * GROUP_WARPS);
    }
    __syncthreads();
    wait_for_inputs();
    if (group == HEADS) {
        give_up_registers<HEADS, COPYING_REGISTERS>();
        fill_slot<WIDTH, KV>(call, page, kv_head, warp % GROUP_WARPS, shared);
    } else {
        take_registers<HEADS, COPYING_REGISTERS>();
        /* A group without a head of its own repeats the other's, to take its turns. */
        int head = kv_head * siblings + min(sibling, siblings - 1);
        head_walk<WIDTH> walk(shared, group);
        walk.take_queries(page_queries<WIDTH>(call, queries, index, head));
        walk.run(uniform(page.page));
        if (sibling < siblings) write_outputs(call, page, head, walk.attention);
    }
}
#else
/* No other target launches it. */
template <int WIDTH, sl_kv_type KV>
__global__ void hopper_kernel(const __grid_constant__ sl_attention, const sl_page_rows *,
                              __half *) {}
#endif

template <int WIDTH, sl_kv_type KV>
cudaError_t attend(cache_rows<WIDTH, KV>, const sl_attention &call, const sl_page_rows *pages,
                   int count, __half *queries, cudaStream_t stream) {
    int pairs = call.kv_heads * SL_DIVIDE_UP(call.heads / call.kv_heads, HEADS);
    return launch(hopper_kernel<WIDTH, KV>,
                  {dim3(pairs, count), THREADS, sizeof(hopper_memory<WIDTH>), stream, true}, call,
                  pages, queries);
}

} // namespace

cudaError_t attend_on_hopper(const sl_attention &call, const sl_page_rows *pages, int count,
                             __half *queries, cudaStream_t stream) {
    return with_cache_rows(
        call, [&](auto cache) { return attend(cache, call, pages, count, queries, stream); });
}

} // namespace sluice
