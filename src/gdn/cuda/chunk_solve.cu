/* Everything about a chunk that does not involve the state (see chunks.cuh).
 *
 * Mapping:  a block per chunk and key head. Each warp takes 16 rows of K K^T and Q K^T, and keeps
 *           them for all the value heads that share them.
 * Numerics: T's diagonal blocks come from forward substitution in fp32, and the others from block
 *           substitution on tensor cores, with every operand in two fp16 terms. That stays accurate
 *           when keys repeat, as a series in powers of the system would not. Only differences
 *           G[i] - G[j] with j <= i reach a result through exp. */
#include "base/cuda/barrier.cuh"
#include "gdn/cuda/chunks.cuh"

#include <type_traits>

namespace gdn {
namespace {

constexpr int WARPS = CHUNK_BLOCKS, THREADS = WARPS * WARP, HELD = block_sums::HELD;

/* A stored row's largest entry is in [1/8, 1/4), which makes its length 1/8 to 3. */
constexpr int KEY_EXPONENT = -3;

/* exp() of this is already 0 beside anything that matters. Without a floor, one huge gate would
 * swallow the later ones in the running sum. */
constexpr float LEAST_LOG_DECAY = -40;

struct alignas(16) head_gates {
    float log2_decay_sum[CHUNK], beta[CHUNK];
};

struct solve_memory {
    union {
        chunk_keys keys;
        struct {
            chunk_triangles triangles;
            square system[2]; /* two terms of: the negated system, with inverses on its diagonal */
        };
    };
    float diagonal[WARPS][BLOCK][BLOCK + 4]; /* transposed, and padded for the banks */
    float factor[2][CHUNK];                  /* of the stored rows of Q and K */
    head_gates gates[WARPS];
};

/* Eight lanes to a token. */
template <gdn_type TYPE>
__device__ void load_rows(const window &w, const block_chunk &mine, const gdn_rows &rows,
                          key_rows &to, float (&factor)[CHUNK]) {
    constexpr int LANES = 8, QUADS = WIDTH / 4 / LANES, AT_ONCE = THREADS / LANES,
                  ROUNDS = CHUNK / AT_ONCE;
    using element = std::conditional_t<TYPE == GDN_F32, float, uint16_t>;
    int first = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    fetched_quad got[ROUNDS * QUADS];
    fetch_quads(got, TYPE, [&](int n) {
        int row =
            w.data_row(mine.number, mine.place) + mine.place.nearest(first + n / QUADS * AT_ONCE);
        return static_cast<const element *>(rows.data) + index_of(rows, row, blockIdx.y, 4 * lane) +
               4 * LANES * (n % QUADS);
    });
    auto x = [&](int round, int i) { return got[round * QUADS + i].widen(TYPE); };
    float unit[ROUNDS];
#pragma unroll
    for (float &each : unit) each = w.key_unit;
    if (w.c.rule.flags & GDN_NORMALIZE_QK) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            float squares = 0;
#pragma unroll
            for (int i = 0; i < QUADS; i++) squares = dot(x(round, i), x(round, i), squares);
            unit[round] = inverse_length(lane_sum<LANES>(squares));
        }
    }
#pragma unroll
    for (int round = 0, token = first; round < ROUNDS; round++, token += AT_ONCE) {
        float largest = 0;
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float4 quad = x(round, i);
            largest = fmaxf(largest, fmaxf(fmaxf(fabsf(quad.x), fabsf(quad.y)),
                                           fmaxf(fabsf(quad.z), fabsf(quad.w))));
        }
        float scale = scale_to_exponent(lane_max<LANES>(largest), KEY_EXPONENT);
        if (lane == 0) factor[token] = inverse_power_of_two(scale) * unit[round];
        if (!mine.place.has(token)) scale = 0;
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            reinterpret_cast<uint2 *>(&to[i / 2].cell(token, i % 2 * 4 + lane / 2))[lane % 2] =
                pack_halves(x(round, i) * scale);
    }
}

__device__ void load_keys(const window &w, const block_chunk &mine, solve_memory &shared) {
    if (int token = threadIdx.x / 2; mine.place.has(token))
        prefetch_to_l2(address_of(w.c.rule.k, w.data_row(mine.number, mine.place) + token,
                                  blockIdx.y, threadIdx.x % 2 * WIDTH / 2));
#pragma unroll 1
    for (int kind = QUERY; kind <= KEY; kind++) {
        const gdn_rows &rows = kind == QUERY ? w.c.rule.q : w.c.rule.k;
        key_rows &to = kind == QUERY ? shared.keys.q : shared.keys.k;
        if (rows.type == GDN_F32) load_rows<GDN_F32>(w, mine, rows, to, shared.factor[kind]);
        if (rows.type == GDN_F16) load_rows<GDN_F16>(w, mine, rows, to, shared.factor[kind]);
        if (rows.type == GDN_BF16) load_rows<GDN_BF16>(w, mine, rows, to, shared.factor[kind]);
    }
}

template <int COPIERS, int BYTES>
__device__ void copy_out(void *to, const void *from) {
    constexpr int EACH = BYTES / sizeof(uint4) / COPIERS;
    uint4 cells[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++)
        cells[i] = static_cast<const uint4 *>(from)[i * COPIERS + threadIdx.x % COPIERS];
#pragma unroll
    for (int i = 0; i < EACH; i++)
        static_cast<uint4 *>(to)[i * COPIERS + threadIdx.x % COPIERS] = cells[i];
}

/* One warp, two tokens to a lane. */
struct pending_gates {
    gates given[2];

    __device__ void fetch(const gdn_call &c, const chunk &place, int head) {
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (place.has(2 * lane_index() + i))
                given[i] = gates(c.rule, place.row + 2 * lane_index() + i, head);
    }

    __device__ void finish(const gdn_call &c, const chunk &place, float kappa, solve_memory &shared,
                           token_factors &factors) const {
        int first = 2 * lane_index();
        float g[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            g[i] = place.has(first + i) ? given[i].log_decay(c.rule) : 0;
            g[i] = (g[i] < LEAST_LOG_DECAY ? LEAST_LOG_DECAY : g[i]) * float(M_LOG2E);
        }
        float through = g[0] + g[1];
#pragma unroll
        for (int step = 1; step < WARP; step *= 2) {
            float earlier = __shfl_up_sync(ALL_LANES, through, step);
            if (lane_index() >= step) through += earlier;
        }
        float before = __shfl_up_sync(ALL_LANES, through, 1),
              total = __shfl_sync(ALL_LANES, through, WARP - 1);
        float sums[2] = {(lane_index() ? before : 0) + g[0], through};
#pragma unroll
        for (int i = 0, token = first; i < 2; i++, token++) {
            float beta = place.has(token) ? given[i].beta(c.rule) : 0,
                  f = shared.factor[KEY][token];
            shared.gates[warp_index()].log2_decay_sum[token] = sums[i];
            shared.gates[warp_index()].beta[token] = beta;
            factors.gain[token] = kappa * beta;
            factors.recall[token] = kappa * beta * f * exp2f(sums[i]);
            factors.read[token] = exp2f(sums[i]);
            factors.carry[token] = exp2f(total - sums[i]) * (f / kappa);
            factors.output[token] = c.rule.scale * shared.factor[QUERY][token];
        }
    }
};

/* A row of blocks of -K K^T and of Q K^T / kappa, with the factors of K's rows applied. */
struct gram_rows {
    block_sums kk[CHUNK_BLOCKS] = {}, qk[CHUNK_BLOCKS] = {};

    __device__ gram_rows(solve_memory &shared, int row, float kappa) {
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++) {
            square &q_half = shared.keys.q[d / CHUNK_BLOCKS],
                   &k_half = shared.keys.k[d / CHUNK_BLOCKS];
            left_operand q = q_half.left(row, d % CHUNK_BLOCKS),
                         k = k_half.left(row, d % CHUNK_BLOCKS);
#pragma unroll
            for (int column = 0; column < CHUNK_BLOCKS; column++) {
                if (column > row) continue;
                right_operand keys = k_half.right(column, d % CHUNK_BLOCKS);
                multiply(qk[column], q, keys);
                multiply(kk[column], k, keys);
            }
        }
        float inverse_kappa = 1 / kappa;
#pragma unroll
        for (int column = 0; column < CHUNK_BLOCKS; column++)
#pragma unroll
            for (int e = 0; e < HELD; e++) {
                float f = shared.factor[KEY][column * BLOCK + block_sums::column(e)];
                kk[column].v[e] *= -f * shared.factor[KEY][row * BLOCK + block_sums::row(e)];
                qk[column].v[e] *= f * inverse_kappa;
            }
    }
};

struct two_terms {
    left_operand high, low;

    __device__ two_terms(const block_sums &block)
        : high(block.as_left()), low(block.remainder().as_left()) {}
    __device__ two_terms(square (&terms)[2], int row, int column)
        : high(terms[0].left(row, column)), low(terms[1].left(row, column)) {}

    /* sums += this * a block of `terms`. The product of the low terms is too small to matter. */
    __device__ void multiply_into(block_sums &sums, square (&terms)[2], int row, int column) const {
        right_operand right = terms[0].right_transposed(row, column);
        multiply(sums, low, right);
        multiply(sums, high, terms[1].right_transposed(row, column));
        multiply(sums, high, right);
    }
};

/* Stores the warp's rows of P and of the system. */
__device__ void apply_gates(const gram_rows &gram, const head_gates &gates, int row,
                            solve_memory &shared) {
    const int rows[] = {row * BLOCK + block_sums::row(0), row * BLOCK + block_sums::row(2)};
    const float sums[] = {gates.log2_decay_sum[rows[0]], gates.log2_decay_sum[rows[1]]};
    const float betas[] = {gates.beta[rows[0]], gates.beta[rows[1]]};
#pragma unroll
    for (int column = 0; column < CHUNK_BLOCKS; column++) {
        if (column > row) {
            shared.triangles.p.put(row, column, {});
            shared.triangles.t.put(row, column, {});
            continue;
        }
        block_sums p, system;
#pragma unroll
        for (int e = 0; e < HELD; e++) {
            int half = block_sums::half(e), j = column * BLOCK + block_sums::column(e);
            float decay = quick_exp2(sums[half] - gates.log2_decay_sum[j]);
            if (j > rows[half]) decay = 0;
            p.v[e] = gram.qk[column].v[e] * decay;
            system.v[e] = gram.kk[column].v[e] * decay * betas[half];
        }
        shared.triangles.p.put(row, column, p.as_left());
        if (column < row) {
            two_terms terms(system);
            shared.system[0].put(row, column, terms.high);
            shared.system[1].put(row, column, terms.low);
            continue;
        }
#pragma unroll
        for (int e = 0; e < HELD; e++)
            shared.diagonal[row][block_sums::column(e)][block_sums::row(e)] = system.v[e];
    }
}

/* A lane solves for one column. The warp's second half repeats the first, and stores low terms. */
__device__ void invert_diagonal(int row, solve_memory &shared) {
    int column = lane_index() % BLOCK, term = lane_index() / BLOCK;
    float x[BLOCK];
#pragma unroll
    for (int i = 0; i < BLOCK; i++) x[i] = i == column;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < BLOCK; j++)
#pragma unroll
        for (int i = j + 1; i < BLOCK; i++) x[i] = fmaf(shared.diagonal[row][j][i], x[j], x[i]);
#pragma unroll
    for (int i = 0; i < BLOCK; i++) {
        float part = term ? x[i] - __half2float(__float2half(x[i])) : x[i];
        uint4 &cell = shared.system[term].cell(row * BLOCK + i, 2 * row + column / 8);
        reinterpret_cast<__half *>(&cell)[column % 8] = __float2half(part);
    }
}

/* The warp's row of T, from the diagonal leftwards: with N the negated system,
 * T[row][m] = (sum over n > m of T[row][n] N[n][m]) * inverse of diagonal block m. */
__device__ void substitute(int row, solve_memory &shared) {
    block_sums gathered[CHUNK_BLOCKS] = {};
#pragma unroll
    for (int m = CHUNK_BLOCKS - 1; m >= 0; m--) {
        if (m > row) continue;
        block_sums solved{};
        if (m < row) two_terms(gathered[m]).multiply_into(solved, shared.system, m, m);
        two_terms t = m < row ? two_terms(solved) : two_terms(shared.system, m, m);
        shared.triangles.t.put(row, m, t.high);
#pragma unroll
        for (int n = m - 1; n >= 0; n--) t.multiply_into(gathered[n], shared.system, m, n);
    }
}

__global__ void __launch_bounds__(THREADS, 4) solve_kernel(const __grid_constant__ window w) {
    __shared__ solve_memory shared;
    const gdn_call &c = w.c;
    block_chunk mine(w);
    if (mine.place.is_empty() || mine.sequence.padding) return;
    int siblings = gdn_siblings(&c.shape);
    auto head_of = [&](int n) { return gdn_sibling(&c.shape, blockIdx.y, n); };
    /* The last row has the most work; taking turns spreads it over the warp schedulers. */
    int row = (uniform_warp_index() + blockIdx.x + blockIdx.y) % WARPS;

    pending_gates pending;
    if (warp_index() < siblings) pending.fetch(c, mine.place, head_of(warp_index()));
    load_keys(w, mine, shared);
    __syncthreads();
    float kappa = fminf(1, lane_max(fmaxf(shared.factor[KEY][lane_index()],
                                          shared.factor[KEY][WARP + lane_index()])));
    auto finish_gates = [&](int n) {
        pending.finish(c, mine.place, kappa, shared, w.factors_of(mine.number, head_of(n)).tokens);
    };
    if (warp_index() < siblings) finish_gates(warp_index());
    copy_out<THREADS, sizeof(chunk_keys)>(&w.keys_of(mine.number, blockIdx.y), &shared.keys);
    gram_rows gram(shared, row, kappa);

    for (int n = 0; n < siblings; n++) {
        if (n > 0 && n % WARPS == 0 && n + warp_index() < siblings) {
            pending.fetch(c, mine.place, head_of(n + warp_index()));
            finish_gates(n + warp_index());
        }
        __syncthreads(); /* the keys, or the last head's system, have been read */
        apply_gates(gram, shared.gates[n % WARPS], row, shared);
        invert_diagonal(row, shared);
        __syncthreads();
        substitute(row, shared);
        __syncwarp();
        chunk_triangles &out = w.factors_of(mine.number, head_of(n)).triangles;
        copy_out<WARP, sizeof(square) / WARPS>(out.t.cells[row * BLOCK],
                                               shared.triangles.t.cells[row * BLOCK]);
        copy_out<WARP, sizeof(square) / WARPS>(out.p.cells[row * BLOCK],
                                               shared.triangles.p.cells[row * BLOCK]);
    }
}

} // namespace

cudaError_t solve_chunks(const window &w, cudaStream_t stream) {
    return launch(solve_kernel, {dim3(w.end - w.first, w.c.shape.key_heads), THREADS, 0, stream},
                  w);
}

} // namespace gdn
