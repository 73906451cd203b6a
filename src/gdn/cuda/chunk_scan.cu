/* Carries the state through a sequence's chunks, and writes o (see chunks.cuh).
 *
 * Cost:     the chain of chunks: 232 tensor-core products a warp for each, one chunk after another.
 * Mapping:  rows of S never interact, so a warp keeps 16 of them in registers from the first chunk
 *           to the last. Everything is computed transposed, values by tokens: each product's sums
 *           are then the next one's left operand, and never leave the registers.
 * Numerics: sums and S are fp32. Operands are fp16, eight times finer than bf16 but narrow in
 *           range. The rule is linear in a row of S and its values, so each row is held times a
 *           power of two, chosen anew for every chunk. */
#include "gdn/cuda/chunks.cuh"

namespace gdn {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, SLICE = WARPS * BLOCK, SLICES = WIDTH / SLICE;
constexpr int HELD = block_sums::HELD;

/* Scaled values stay under 2^7, and no entry of U can pass sqrt(WIDTH) + CHUNK + 1 times that. */
constexpr int SCALED_EXPONENT = 6;

struct scan_memory {
    key_tile q; /* needed only early in a chunk, so one copy does */
    key_tile k[2];
    chunk_factors factors[2];
};

/* A lane's upper and lower rows are neighbouring value channels, so it moves both as a float2. */
__device__ int first_value() {
    return blockIdx.z * SLICE + warp_index() * BLOCK + lane_index() / 4 * 2;
}

/* Calls visit(block, e, token) for the lane's upper sums in a chunk; the lower is at e + 2. */
template <typename Visit>
__device__ void for_each_token(Visit visit) {
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
        for (int e = 0; e < HELD; e++)
            if (!block_sums::half(e)) visit(n, e, n * BLOCK + block_sums::column(e));
}

__device__ void load_values(block_sums (&v)[CHUNK_BLOCKS], const float *rows) {
    for_each_token([&](int n, int e, int token) {
        float2 pair =
            __ldcs(reinterpret_cast<const float2 *>(rows + token * WIDTH + first_value()));
        v[n].v[e] = pair.x;
        v[n].v[e + 2] = pair.y;
    });
}

__device__ void prefetch_values(const float *rows) {
    static_assert(THREADS * 32 == CHUNK * SLICE, "a thread prefetches one line of 32 floats");
    const float *line = rows + threadIdx.x / 2 * WIDTH + blockIdx.z * SLICE + threadIdx.x % 2 * 32;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

template <int BLOCKS>
__device__ float largest_in_row(const block_sums (&blocks)[BLOCKS], int half) {
    float largest = 0;
#pragma unroll
    for (int n = 0; n < BLOCKS; n++)
#pragma unroll
        for (int e = 0; e < HELD; e++)
            if (block_sums::half(e) == half) largest = fmaxf(largest, fabsf(blocks[n].v[e]));
    return largest;
}

/* The warp's rows of S, each times its scale. */
struct scaled_state {
    block_sums s[HEAD_BLOCKS] = {};
    float scale[2] = {1, 1};

    /* Calls visit(pair of keys in memory, block, e) for everything the lane holds. */
    template <typename Visit>
    __device__ void for_each_pair(float *state, Visit visit) {
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++)
#pragma unroll
            for (int e = 0; e < HELD; e += 2) {
                int row = first_value() + block_sums::half(e),
                    key = d * BLOCK + block_sums::column(e);
                visit(*reinterpret_cast<float2 *>(state + row * WIDTH + key), s[d], e);
            }
    }

    __device__ void load(float *state) {
        for_each_pair(state, [](float2 &pair, block_sums &block, int e) {
            block.v[e] = pair.x;
            block.v[e + 1] = pair.y;
        });
    }

    __device__ void store(float *state) {
        for_each_pair(state, [&](float2 &pair, block_sums &block, int e) {
            float up = inverse_power_of_two(scale[block_sums::half(e)]);
            pair = {block.v[e] * up, block.v[e + 1] * up};
        });
    }

    /* Chooses the scales that suit the state and the coming values. */
    __device__ void rescale(const block_sums (&v)[CHUNK_BLOCKS]) {
        float change[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float up = inverse_power_of_two(scale[half]);
            float largest = fmaxf(largest_in_row(s, half) * up, largest_in_row(v, half));
            scale[half] = scale_to_exponent(lane_max<4>(largest), SCALED_EXPONENT);
            change[half] = scale[half] * up;
        }
#pragma unroll
        for (block_sums &block : s) block.scale_rows(change[0], change[1]);
    }
};

/* sums += rows * triangle^T */
__device__ void multiply_triangle(block_sums (&sums)[CHUNK_BLOCKS],
                                  const block_sums (&rows)[CHUNK_BLOCKS],
                                  const right_operand (&triangle)[TRIANGLE_BLOCKS][WARP]) {
#pragma unroll
    for (int j = 0; j < CHUNK_BLOCKS; j++) {
        left_operand left = rows[j].as_left();
#pragma unroll
        for (int i = j; i < CHUNK_BLOCKS; i++)
            multiply(sums[i], left, triangle[triangle_index(i, j)][lane_index()]);
    }
}

__device__ void scale_tokens(block_sums (&sums)[CHUNK_BLOCKS], const float (&factor)[CHUNK]) {
    for_each_token([&](int n, int e, int token) {
        sums[n].v[e] *= factor[token];
        sums[n].v[e + 2] *= factor[token];
    });
}

__device__ void advance_state(scaled_state &state, block_sums (&u)[CHUNK_BLOCKS], key_tile &k,
                              const chunk_factors &factors) {
    float decay = factors.from_start[CHUNK - 1];
#pragma unroll
    for (block_sums &block : state.s) block.scale_rows(decay, decay);
    scale_tokens(u, factors.to_end);
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++) {
        /* When keys repeat, the updates nearly cancel and their rounding errors would not. */
        left_operand high = u[n].as_left(), low = u[n].remainder().as_left();
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++) {
            right_operand keys = k.right_transposed(n, d);
            multiply(state.s[d], high, keys);
            multiply(state.s[d], low, keys);
        }
    }
}

__device__ void request_factors(chunk_factors &to, const chunk_factors &from) {
    for (int i = threadIdx.x; i < sizeof to / sizeof(uint4); i += THREADS)
        copy_async(reinterpret_cast<uint4 *>(&to) + i, reinterpret_cast<const uint4 *>(&from) + i);
}

__global__ void __launch_bounds__(THREADS) scan_kernel(const __grid_constant__ chunked_call c) {
    scan_memory &shared = shared_memory<scan_memory>();
    int sequence = blockIdx.x, head = blockIdx.y, key_head = c.key_head(head);
    chunk start = c.nth_chunk(sequence, 0);
    if (start.is_unused() || c.is_padding(start.slot)) return;
    int first = first_chunk(sequence, c.batch.starts[sequence]);
    int end_row = c.batch.starts[sequence + 1];
    int end = first + (end_row - start.row + CHUNK - 1) / CHUNK;

    auto request_keys = [&](int index) {
        shared.k[index % 2].request<THREADS>(c.k_rows(index, key_head));
        request_factors(shared.factors[index % 2], c.factors_of(index, head));
    };
    request_keys(first);
    shared.q.request<THREADS>(c.q_rows(first, key_head));
    close_copy_group();
    scaled_state state;
    if (c.batch.positions[sequence]) state.load(c.state(start.slot, head));
    block_sums v[CHUNK_BLOCKS];
    load_values(v, c.v_rows(first, head));

    for (int index = first; index < end; index++) {
        key_tile &k = shared.k[index % 2];
        const chunk_factors &factors = shared.factors[index % 2];
        bool more = index + 1 < end;
        state.rescale(v);
        wait_for_copies<0>();
        __syncthreads();
        if (more) request_keys(index + 1);
        if (index + 2 < end) prefetch_values(c.v_rows(index + 2, head));

        block_sums o[CHUNK_BLOCKS] = {}, surprise[CHUNK_BLOCKS] = {};
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++) {
            left_operand s = state.s[d].as_left();
#pragma unroll
            for (int n = 0; n < CHUNK_BLOCKS; n++) {
                multiply(o[n], s, shared.q.right(n, d));
                multiply(surprise[n], s, k.right(n, d));
            }
        }
        __syncthreads();
        if (more) shared.q.request<THREADS>(c.q_rows(index + 1, key_head));
        close_copy_group();

        for_each_token([&](int n, int e, int token) {
#pragma unroll
            for (int half = 0, at = e; half < 2; half++, at += 2)
                surprise[n].v[at] = fmaf(-factors.from_start[token], surprise[n].v[at],
                                         v[n].v[at] * state.scale[half]);
        });
        if (more) load_values(v, c.v_rows(index + 1, head));
        block_sums u[CHUNK_BLOCKS] = {};
        multiply_triangle(u, surprise, factors.t);
        scale_tokens(o, factors.from_start);
        multiply_triangle(o, u, factors.p);

        int row = start.row + (index - first) * CHUNK;
        float *out = c.batch.out + row * c.batch.out_stride + head * WIDTH + first_value();
        float2 up = {QUERY_SCALE * inverse_power_of_two(state.scale[0]),
                     QUERY_SCALE * inverse_power_of_two(state.scale[1])};
        for_each_token([&](int n, int e, int token) {
            if (row + token >= start.row + start.call_start && row + token < end_row)
                *reinterpret_cast<float2 *>(out + token * c.batch.out_stride) = {
                    o[n].v[e] * up.x, o[n].v[e + 2] * up.y};
        });
        advance_state(state, u, k, factors);
    }
    state.store(c.state(start.slot, head));
}

} // namespace

cudaError_t scan_chunks(const chunked_call &c, cudaStream_t stream) {
    dim3 blocks(c.batch.sequences, c.mixer.value_heads, SLICES);
    return launch(scan_kernel, {blocks, THREADS, sizeof(scan_memory), stream}, c);
}

} // namespace gdn
