/* Everything about a chunk that does not involve the state (see chunks.cuh).
 *
 * Mapping:  a block per chunk and key head. Each warp takes 16 rows of K K^T and Q K^T, and keeps
 *           them for all the value heads that share them. For each head it then solves for 16 rows
 *           of T^T in its registers, and from them finds those of M^T and W.
 * Numerics: T's diagonal blocks come from forward substitution in fp32, and the others from block
 *           substitution on tensor cores, with every operand in two fp16 terms. That stays accurate
 *           when keys repeat, as a series in powers of the system would not. Only differences
 *           G[i] - G[j] with j <= i reach a result through exp. */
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
    float carry[CHUNK]; /* exp(G[last] - G) * f / kappa */
};

/* A block in two fp16 terms, as each lane needs it on the right of a product. */
struct shared_block {
    right_operand high[WARP], low[WARP];

    __device__ void put(const block_sums &block) {
        high[lane_index()] = block.as_right();
        low[lane_index()] = block.remainder().as_right();
    }
};

struct lower_triangle {
    shared_block blocks[CHUNK_BLOCKS * (CHUNK_BLOCKS + 1) / 2];

    __device__ shared_block &at(int row, int column) {
        return blocks[row * (row + 1) / 2 + column];
    }
};

using diagonal_block = float[BLOCK][BLOCK + 4]; /* transposed, and padded for the banks */

struct solve_memory {
    key_rows k;
    key_rows k_low; /* what fp16 leaves of fp32 keys: nearly equal keys differ mostly there */
    union {
        key_rows q;
        struct {
            lower_triangle system; /* negated, and with inverses on its diagonal */
            lower_triangle scores; /* Q K^T . D */
        };
    };
    union {
        diagonal_block diagonal;
        half_tile<BLOCK, CHUNK> outgoing;
    } warps[WARPS];
    float factor[2][CHUNK]; /* of the stored rows of Q and K */
    head_gates gates[WARPS];
};

static_assert(sizeof(solve_memory) <= PORTABLE_SHARED_BYTES, "it runs on every card");

/* Eight lanes to a token. */
template <gdn_type TYPE>
__device__ void load_rows(const window &w, const block_chunk &mine, int kind,
                          solve_memory &shared) {
    const gdn_rows &rows = kind == QUERY ? w.c.rule.q : w.c.rule.k;
    key_rows &to = kind == QUERY ? shared.q : shared.k;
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
    for (float &each : unit) each = 1;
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
        if (lane == 0) shared.factor[kind][token] = inverse_power_of_two(scale) * unit[round];
        if (!mine.place.has(token)) scale = 0;
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            auto place = [&](key_rows &in) {
                return reinterpret_cast<uint2 *>(&in[i / 2].cell(token, i % 2 * 4 + lane / 2)) +
                       lane % 2;
            };
            float4 exact = x(round, i) * scale;
            uint2 high = *place(to) = pack_halves(exact);
            if (TYPE != GDN_F32 || kind != KEY) continue;
            float2 first_two = unpack_halves(high.x), last_two = unpack_halves(high.y);
            *place(shared.k_low) = pack_halves({exact.x - first_two.x, exact.y - first_two.y,
                                                exact.z - last_two.x, exact.w - last_two.y});
        }
    }
}

__device__ void load_keys(const window &w, const block_chunk &mine, solve_memory &shared) {
    if (int token = threadIdx.x / 2; mine.place.has(token))
        prefetch_to_l2(address_of(w.c.rule.k, w.data_row(mine.number, mine.place) + token,
                                  blockIdx.y, threadIdx.x % 2 * WIDTH / 2));
#pragma unroll 1
    for (int kind = QUERY; kind <= KEY; kind++) {
        gdn_type type = (kind == QUERY ? w.c.rule.q : w.c.rule.k).type;
        if (type == GDN_F32) load_rows<GDN_F32>(w, mine, kind, shared);
        if (type == GDN_F16) load_rows<GDN_F16>(w, mine, kind, shared);
        if (type == GDN_BF16) load_rows<GDN_BF16>(w, mine, kind, shared);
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
            shared.gates[warp_index()].carry[token] = exp2f(total - sums[i]) * __fdividef(f, kappa);
            factors.output[token] = c.rule.scale * shared.factor[QUERY][token];
        }
    }
};

/* A row of blocks of -K K^T and of Q K^T / kappa, with the factors of K's rows applied. */
struct gram_rows {
    block_sums kk[CHUNK_BLOCKS] = {}, qk[CHUNK_BLOCKS] = {};

    __device__ gram_rows(int row, solve_memory &shared, float kappa, bool low_keys) {
#pragma unroll 2
        for (int d = 0; d < HEAD_BLOCKS; d++) {
            int half = d / CHUNK_BLOCKS, n = d % CHUNK_BLOCKS;
            left_operand q = shared.q[half].left(row, n), k = shared.k[half].left(row, n);
#pragma unroll
            for (int column = 0; column < CHUNK_BLOCKS; column++) {
                if (column > row) break;
                right_operand keys = shared.k[half].right(column, n);
                multiply(qk[column], q, keys);
                multiply(kk[column], k, keys);
                if (!low_keys) continue;
                right_operand low = shared.k_low[half].right(column, n);
                multiply(qk[column], q, low);
                multiply(kk[column], k, low);
                multiply(kk[column], shared.k_low[half].left(row, n), keys);
            }
        }
        float inverse_kappa = __fdividef(1, kappa);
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

    two_terms() = default;
    __device__ explicit two_terms(const block_sums &block)
        : high(block.as_left()), low(block.remainder().as_left()) {}

    /* sums += this * right^T. The product of the low terms is too small to matter. */
    __device__ void multiply_into(block_sums &sums, const shared_block &right) const {
        multiply(sums, low, right.high[lane_index()]);
        multiply(sums, high, right.low[lane_index()]);
        multiply(sums, high, right.high[lane_index()]);
    }
};

/* Stores the warp's rows of the scores and of the system; its diagonal block is yet to be inverted.
 */
__device__ void apply_gates(int row, const gram_rows &gram, const head_gates &gates,
                            solve_memory &shared) {
    const int rows[] = {row * BLOCK + block_sums::row(0), row * BLOCK + block_sums::row(2)};
    const float sums[] = {gates.log2_decay_sum[rows[0]], gates.log2_decay_sum[rows[1]]};
    const float betas[] = {gates.beta[rows[0]], gates.beta[rows[1]]};
#pragma unroll
    for (int column = 0; column < CHUNK_BLOCKS; column++) {
        if (column > row) break;
        block_sums scores, system;
#pragma unroll
        for (int e = 0; e < HELD; e++) {
            int half = block_sums::half(e), j = column * BLOCK + block_sums::column(e);
            float decay = quick_exp2(sums[half] - gates.log2_decay_sum[j]);
            if (j > rows[half]) decay = 0;
            scores.v[e] = gram.qk[column].v[e] * decay;
            system.v[e] = gram.kk[column].v[e] * decay * betas[half];
        }
        shared.scores.at(row, column).put(scores);
        if (column < row) {
            shared.system.at(row, column).put(system);
            continue;
        }
#pragma unroll
        for (int e = 0; e < HELD; e++)
            shared.warps[row].diagonal[block_sums::column(e)][block_sums::row(e)] = system.v[e];
    }
}

/* A lane solves for one column. Stores the inverse in `to`, and returns its transpose. */
__device__ block_sums invert(diagonal_block &block, shared_block &to) {
    int column = lane_index() % BLOCK;
    float x[BLOCK];
#pragma unroll
    for (int i = 0; i < BLOCK; i++) x[i] = i == column;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < BLOCK; j++)
#pragma unroll
        for (int i = j + 1; i < BLOCK; i++) x[i] = fmaf(block[j][i], x[j], x[i]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < BLOCK && lane_index() < BLOCK; i += 4)
        store4(&block[column][i], {x[i], x[i + 1], x[i + 2], x[i + 3]});
    __syncwarp();
    block_sums inverse, transposed;
#pragma unroll
    for (int e = 0; e < HELD; e++) {
        inverse.v[e] = block[block_sums::column(e)][block_sums::row(e)];
        transposed.v[e] = block[block_sums::row(e)][block_sums::column(e)];
    }
    to.put(inverse);
    return transposed;
}

/* Sends the warp's 16 rows of a square, whose blocks are block_at(column), to the workspace. */
template <typename BlockAt>
__device__ void send_rows(int row, square &to, solve_memory &shared, BlockAt block_at) {
    auto &outgoing = shared.warps[row].outgoing;
    __syncwarp();
#pragma unroll
    for (int column = 0; column < CHUNK_BLOCKS; column++)
        outgoing.put(0, column, block_at(column).as_left());
    __syncwarp();
    copy_out<WARP, sizeof outgoing>(to.panels[0][row * BLOCK], &outgoing);
}

/* Works along the warp's row of Y = T^T, from the diagonal block on. With N the negated system,
 * Y[m] = (sum over n < m of Y[n] N[m][n]^T) * (inverse of diagonal block m)^T. */
__device__ void solve_rows(int row, bool low_keys, const block_sums &diagonal,
                           const head_gates &gates, solve_memory &shared, chunk_factors &out) {
    block_sums gathered[CHUNK_BLOCKS] = {}, mixed[CHUNK_BLOCKS] = {};
    two_terms carried[CHUNK_BLOCKS];
#pragma unroll
    for (int m = 0; m < CHUNK_BLOCKS; m++) {
        if (m < row) continue;
        block_sums y = m == row ? diagonal : block_sums{};
        if (m > row) two_terms(gathered[m]).multiply_into(y, shared.system.at(m, m));
        two_terms terms(y);
#pragma unroll
        for (int later = m; later < CHUNK_BLOCKS; later++) {
            if (later > m) terms.multiply_into(gathered[later], shared.system.at(later, m));
            terms.multiply_into(mixed[later], shared.scores.at(later, m));
        }
#pragma unroll
        for (int e = 0; e < HELD; e++) y.v[e] *= gates.carry[m * BLOCK + block_sums::column(e)];
        carried[m] = two_terms(y);
    }
    send_rows(row, out.m_transposed, shared, [&](int column) { return mixed[column]; });

#pragma unroll 1
    for (int half = 0; half < WIDTH / CHUNK; half++) {
        block_sums w[CHUNK_BLOCKS] = {};
#pragma unroll
        for (int m = 0; m < CHUNK_BLOCKS; m++) {
            if (m < row) continue;
#pragma unroll
            for (int d = 0; d < CHUNK_BLOCKS; d++) {
                right_operand keys = shared.k[half].right_transposed(m, d);
                multiply(w[d], carried[m].low, keys);
                multiply(w[d], carried[m].high, keys);
            }
            if (!low_keys) continue;
#pragma unroll
            for (int d = 0; d < CHUNK_BLOCKS; d++)
                multiply(w[d], carried[m].high, shared.k_low[half].right_transposed(m, d));
        }
        send_rows(row, out.w[half], shared, [&](int column) { return w[column]; });
    }
}

/* `count` value heads, from the key head's sibling `first` on, whose gates are ready. */
__device__ void solve_heads(int row, const window &w, int number, int first, int count, float kappa,
                            solve_memory &shared) {
    bool low_keys = w.c.rule.k.type == GDN_F32;
    gram_rows gram(row, shared, kappa, low_keys);
    for (int n = 0; n < count; n++) {
        __syncthreads(); /* Q, or the last head's triangles, have been read */
        apply_gates(row, gram, shared.gates[n], shared);
        block_sums diagonal = invert(shared.warps[row].diagonal, shared.system.at(row, row));
        __syncthreads();
        solve_rows(row, low_keys, diagonal, shared.gates[n], shared,
                   w.factors_of(number, gdn_sibling(&w.c.shape, blockIdx.y, first + n)));
    }
}

/* A block takes up to WARPS of a key head's value heads. */
__global__ void __launch_bounds__(THREADS, 3) solve_kernel(const __grid_constant__ window w) {
    solve_memory &shared = shared_memory<solve_memory>();
    const gdn_call &c = w.c;
    block_chunk mine(w);
    if (mine.place.is_empty() || mine.sequence.padding) return;
    int warp = uniform_warp_index(), first = blockIdx.z * WARPS,
        count = min(WARPS, gdn_siblings(&c.shape) - first);
    int head = gdn_sibling(&c.shape, blockIdx.y, first + warp);

    pending_gates pending;
    if (warp < count) pending.fetch(c, mine.place, head);
    load_keys(w, mine, shared);
    __syncthreads();
    float kappa = fminf(1, lane_max(fmaxf(shared.factor[KEY][lane_index()],
                                          shared.factor[KEY][WARP + lane_index()])));
    if (warp < count)
        pending.finish(c, mine.place, kappa, shared, w.factors_of(mine.number, head).tokens);
    if (first == 0) {
        chunk_keys &keys = w.keys_of(mine.number, blockIdx.y);
        copy_out<THREADS, sizeof keys.q>(keys.q, shared.q);
        copy_out<THREADS, sizeof keys.k>(keys.k, shared.k);
    }
    /* Rows differ in work; taking turns spreads it over the warp schedulers. */
    solve_heads((warp + blockIdx.x + blockIdx.y) % WARPS, w, mine.number, first, count, kappa,
                shared);
}

} // namespace

cudaError_t solve_chunks(const window &w, cudaStream_t stream) {
    dim3 blocks(w.end - w.first, w.c.shape.key_heads,
                (gdn_siblings(&w.c.shape) + WARPS - 1) / WARPS);
    return launch(solve_kernel, {blocks, THREADS, sizeof(solve_memory), stream}, w);
}

} // namespace gdn
