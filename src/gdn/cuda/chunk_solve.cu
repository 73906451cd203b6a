/* T, P and the decays of every chunk (see chunks.cuh).
 *
 * Mapping:  a block per chunk and value head. Each warp takes 16 rows of K K^T and Q K^T on tensor
 *           cores; then each of 64 threads solves for one column of T in its registers.
 * Numerics: the inverse is plain forward substitution in fp32, which stays accurate when keys
 *           repeat. Only differences G[i] - G[j] with j <= i are exponentiated. */
#include "gdn/cuda/chunks.cuh"

namespace gdn {
namespace {

constexpr int THREADS = CHUNK_BLOCKS * WARP;

/* exp() of this is already 0 beside anything that matters. Without a floor, one huge gate would
 * swallow the later ones in the running sum. */
constexpr float LEAST_LOG_DECAY = -80;

struct solve_memory {
    union {
        struct {
            key_tile q, k;
        };
        struct {
            float system[CHUNK][CHUNK + 4]; /* transposed: [column][row]. Padded for the banks */
            __half t[CHUNK][CHUNK + 8];
        };
    };
    float log_decay_sum[CHUNK], beta[CHUNK];
};

/* One warp, two tokens to a lane. */
__device__ void prepare_gates(const chunked_call &c, const chunk &place, solve_memory &shared,
                              chunk_factors &factors) {
    int head = blockIdx.y, first = 2 * lane_index();
    float g[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        shared.beta[first + i] = 0;
        if (!place.has(first + i)) continue;
        int64_t at = (place.row + first + i) * c.batch.ab_stride + head;
        g[i] = log_decay(c.batch.a[at], c.mixer.dt_bias[head], c.mixer.decay_rate[head]);
        if (g[i] < LEAST_LOG_DECAY) g[i] = LEAST_LOG_DECAY;
        shared.beta[first + i] = sigmoid(c.batch.b[at]);
    }
    float through = g[0] + g[1];
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        float earlier = __shfl_up_sync(ALL_LANES, through, step);
        if (lane_index() >= step) through += earlier;
    }
    float before = __shfl_up_sync(ALL_LANES, through, 1);
    float total = __shfl_sync(ALL_LANES, through, WARP - 1);
    float sums[2] = {(lane_index() ? before : 0) + g[0], through};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        shared.log_decay_sum[first + i] = sums[i];
        factors.from_start[first + i] = expf(sums[i]);
        factors.to_end[first + i] = expf(total - sums[i]);
    }
}

/* Stores the warp's rows of P, and of the system that T solves. */
__device__ void build_system(solve_memory &shared, chunk_factors &factors) {
    int row = warp_index();
    block_sums kk[CHUNK_BLOCKS] = {}, qk[CHUNK_BLOCKS] = {};
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++) {
        left_operand q = shared.q.left(row, d), k = shared.k.left(row, d);
#pragma unroll
        for (int column = 0; column < CHUNK_BLOCKS; column++) {
            if (column > row) continue;
            right_operand keys = shared.k.right(column, d);
            multiply(qk[column], q, keys);
            multiply(kk[column], k, keys);
        }
    }
    __syncthreads(); /* the system takes the place of q and k */
#pragma unroll
    for (int column = 0; column < CHUNK_BLOCKS; column++) {
        if (column > row) continue;
#pragma unroll
        for (int e = 0; e < block_sums::HELD; e++) {
            int i = row * BLOCK + block_sums::row(e), j = column * BLOCK + block_sums::column(e);
            float decay = j <= i ? __expf(shared.log_decay_sum[i] - shared.log_decay_sum[j]) : 0;
            qk[column].v[e] *= decay;
            shared.system[j][i] = shared.beta[i] * decay * kk[column].v[e];
        }
        factors.p[triangle_index(row, column)][lane_index()] = qk[column].as_right();
    }
}

__device__ void solve_column(solve_memory &shared, int column) {
    float x[CHUNK], beta = shared.beta[column];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) x[i] = i == column ? beta : 0;
#pragma unroll
    for (int j = 0; j < CHUNK; j++) {
#pragma unroll
        for (int i = j + 1; i < CHUNK; i++) x[i] = fmaf(-shared.system[j][i], x[j], x[i]);
    }
#pragma unroll
    for (int i = 0; i < CHUNK; i++) shared.t[i][column] = __float2half(x[i]);
}

__global__ void __launch_bounds__(THREADS, 5) solve_kernel(const __grid_constant__ chunked_call c) {
    __shared__ solve_memory shared;
    chunk place = c.find_chunk(blockIdx.x);
    if (place.is_unused() || c.is_padding(place.slot)) return;
    chunk_factors &factors = c.factors_of(blockIdx.x, blockIdx.y);
    int key_head = c.key_head(blockIdx.y), row = warp_index();

    shared.q.request<THREADS>(c.q_rows(blockIdx.x, key_head));
    shared.k.request<THREADS>(c.k_rows(blockIdx.x, key_head));
    close_copy_group();
    if (row == 0) prepare_gates(c, place, shared, factors);
    wait_for_copies<0>();
    __syncthreads();
    build_system(shared, factors);
    __syncthreads();
    if (threadIdx.x < CHUNK) solve_column(shared, threadIdx.x);
    __syncthreads();

    for (int column = 0; column <= row; column++) {
        auto pair = [&](int e) {
            return *reinterpret_cast<const uint32_t *>(
                &shared
                     .t[row * BLOCK + block_sums::row(e)][column * BLOCK + block_sums::column(e)]);
        };
        factors.t[triangle_index(row, column)][lane_index()] = {
            {pair(0), pair(4), pair(2), pair(6)}};
    }
}

} // namespace

cudaError_t solve_chunks(const chunked_call &c, cudaStream_t stream) {
    return launch(solve_kernel, {dim3(c.chunks(), c.mixer.value_heads), THREADS, 0, stream}, c);
}

} // namespace gdn
