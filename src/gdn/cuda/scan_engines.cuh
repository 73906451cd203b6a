/* The two ways in which the scan brings a chunk's operands in and multiplies by them. Both have:
 *
 *     receive(n)                      waits for chunk n, and returns its token factors
 *     start_reads(s, recalled, o)     recalled = s K^T, and o = s Q^T
 *     start_solve(r, u)               u = r T^T
 *     start_writes(u, o, carried, s)  o += u P^T, and s += (both terms of carried) K
 *     wait<PENDING>(sums...)          all but the latest PENDING of those results are ready
 *     release(n)                      chunk n has been used */
#pragma once

#include "base/cuda/barrier.cuh"
#include "base/cuda/warpgroup.cuh"
#include "gdn/cuda/chunks.cuh"

namespace gdn {

constexpr int SCAN_WARPS = 4, SCAN_THREADS = SCAN_WARPS * WARP;

/* Values by tokens, and values by keys. */
using token_sums = block_sums[CHUNK_BLOCKS];
using token_operands = left_operand[CHUNK_BLOCKS];
using key_sums = block_sums[HEAD_BLOCKS];
using key_operands = left_operand[HEAD_BLOCKS];

/* A block's chunks. */
struct scan_source {
    const window &w;
    int head, key_head, first, end;

    __device__ const chunk_keys &keys(int number) const { return w.keys_of(number, key_head); }
    __device__ const chunk_factors &factors(int number) const { return w.factors_of(number, head); }
};

/* For any card from sm_80. Q, T and P have one buffer each, refilled as soon as they are spent. */
class portable_engine {
  public:
    struct memory {
        key_rows q, k[2];
        chunk_triangles triangles;
        token_factors tokens[2];
    };

    __device__ portable_engine(const scan_source &source)
        : source(source), shared(shared_memory<memory>()) {
        request_keys(source.first);
        request(shared.q, source.keys(source.first).q);
        close_copy_group();
    }

    __device__ const token_factors &receive(int number) {
        current = number;
        wait_for_copies<0>();
        __syncthreads();
        request(shared.triangles, source.factors(number).triangles);
        close_copy_group();
        if (number + 1 < source.end) request_keys(number + 1);
        close_copy_group();
        return shared.tokens[number % 2];
    }

    __device__ void start_reads(key_operands &s, token_sums &recalled, token_sums &o) {
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++) recalled[n] = o[n] = {};
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++)
#pragma unroll
            for (int n = 0; n < CHUNK_BLOCKS; n++) {
                multiply(recalled[n], s[d], keys(d).right(n, d % CHUNK_BLOCKS));
                multiply(o[n], s[d], shared.q[d / CHUNK_BLOCKS].right(n, d % CHUNK_BLOCKS));
            }
        wait_for_copies<1>();
        __syncthreads();
        if (current + 1 < source.end) request(shared.q, source.keys(current + 1).q);
        close_copy_group();
    }

    __device__ void start_solve(token_operands &r, token_sums &u) {
#pragma unroll
        for (block_sums &block : u) block = {};
        multiply_triangle(u, r, shared.triangles.t);
    }

    __device__ void start_writes(token_operands &u, token_sums &o, token_operands (&carried)[2],
                                 key_sums &s) {
        multiply_triangle(o, u, shared.triangles.p);
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
            for (int d = 0; d < HEAD_BLOCKS; d++) {
                right_operand right = keys(d).right_transposed(n, d % CHUNK_BLOCKS);
                multiply(s[d], carried[0][n], right);
                multiply(s[d], carried[1][n], right);
            }
    }

    template <int PENDING, typename... Sums>
    __device__ void wait(Sums &...) {}
    __device__ void release(int) {}

  private:
    __device__ square &keys(int d) {
        return shared.k[current % 2][d / CHUNK_BLOCKS];
    }

    template <typename T>
    static __device__ void request(T &to, const T &from) {
        constexpr int CELLS = sizeof(T) / sizeof(uint4);
#pragma unroll
        for (int first = 0; first < CELLS; first += SCAN_THREADS)
            if (int i = first + threadIdx.x; CELLS % SCAN_THREADS == 0 || i < CELLS)
                copy_async(reinterpret_cast<uint4 *>(&to) + i,
                           reinterpret_cast<const uint4 *>(&from) + i);
    }

    __device__ void request_keys(int number) {
        request(shared.k[number % 2], source.keys(number).k);
        request(shared.tokens[number % 2], source.factors(number).tokens);
    }

    static __device__ void multiply_triangle(token_sums &sums, token_operands &left,
                                             square &triangle) {
#pragma unroll
        for (int j = 0; j < CHUNK_BLOCKS; j++)
#pragma unroll
            for (int i = j; i < CHUNK_BLOCKS; i++) multiply(sums[i], left[j], triangle.right(i, j));
    }

    const scan_source &source;
    memory &shared;
    int current = 0;
};

static_assert(sizeof(portable_engine::memory) <= 72 << 10,
              "it must leave room on the smallest cards");

/* For sm_90a: bulk copies a chunk ahead, and warpgroup products that run beside the arithmetic. */
class hopper_engine {
  public:
    static constexpr int STAGES = 2;

    struct alignas(1024) stage {
        chunk_keys keys;
        chunk_factors factors;
        barrier filled;
    };

    struct memory {
        stage stages[STAGES];
    };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    __device__ hopper_engine(const scan_source &source)
        : source(source), shared(shared_memory<memory>()) {
        if (threadIdx.x < STAGES) shared.stages[threadIdx.x].filled.initialize(1);
        fence_shared_accesses();
        __syncthreads();
        for (int i = 0; i < STAGES; i++) request(source.first + i);
    }

    __device__ const token_factors &receive(int number) {
        current = &stage_of(number);
        current->filled.wait((number - source.first) / STAGES % 2);
        return current->factors.tokens;
    }

    __device__ void start_reads(key_operands &s, token_sums &recalled, token_sums &o) {
        begin_products(s);
        multiply_keys(recalled, s, current->keys.k);
        multiply_keys(o, s, current->keys.q);
    }

    __device__ void start_solve(token_operands &r, token_sums &u) {
        begin_products(r);
        multiply_triangle(u, r, current->factors.triangles.t, false);
    }

    __device__ void start_writes(token_operands &u, token_sums &o, token_operands (&carried)[2],
                                 key_sums &s) {
        begin_products(u, o, carried[0], carried[1], s);
        multiply_triangle(o, u, current->factors.triangles.p, true);
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
            for (int term = 0; term < 2; term++)
#pragma unroll
                for (int half = 0; half < 2; half++)
                    start_product<true>(s + half * CHUNK_BLOCKS, carried[term][n],
                                        current->keys.k[half], n, true);
        close_product_group();
    }

    template <int PENDING, typename... Sums>
    __device__ void wait(Sums &...sums) {
        wait_for_products<PENDING>(sums...);
    }

    /* Every load from the stage has been used by now, so the copy cannot overtake one. */
    __device__ void release(int number) {
        __syncthreads();
        request(number + STAGES);
    }

  private:
    __device__ stage &stage_of(int number) {
        return shared.stages[unsigned(number - source.first) % STAGES];
    }

    __device__ void request(int number) {
        if (number >= source.end || uniform_warp_index() != 0 || !is_elected_lane()) return;
        stage &to = stage_of(number);
        to.filled.arrive_expecting(sizeof to.keys + sizeof to.factors);
        copy_bulk<cache_use::again>(&to.keys, &source.keys(number), sizeof to.keys, to.filled);
        copy_bulk<cache_use::again>(&to.factors, &source.factors(number), sizeof to.factors,
                                    to.filled);
    }

    static __device__ void multiply_keys(token_sums &sums, key_operands &s, const key_rows &rows) {
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++)
            start_product<false>(sums, s[d], rows[d / CHUNK_BLOCKS], d % CHUNK_BLOCKS, d > 0);
        close_product_group();
    }

    static __device__ void multiply_triangle(token_sums &sums, token_operands &left,
                                             const square &triangle, bool add) {
#pragma unroll
        for (int j = 0; j < CHUNK_BLOCKS; j++)
            start_product<false>(sums, left[j], triangle, j, add || j > 0);
        close_product_group();
    }

    const scan_source &source;
    memory &shared;
    stage *current = nullptr;
#endif
};

} // namespace gdn
