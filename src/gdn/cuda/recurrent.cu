/* The delta rule or the whole mixer, token by token, for short inputs and for drafts.
 *
 * Cost:     the state is read once and written at most once; a token is about 200 instructions.
 * Mapping:  see state_rows.cuh. Tokens go in tiles of 16: the warps prepare a tile's inputs in
 *           shared memory, walk it, and then normalize its outputs.
 * Numerics: those of the decode step, operation for operation. */
#include "gdn/cuda/state_rows.cuh"

namespace gdn {
namespace {

constexpr int TILE = 16;

/* A slice has twice its share of threads, since a small batch waits on each warp's instructions. */
template <int SLICES>
struct block_shape {
    static constexpr int ROWS = SLICES == 1 ? 2 : 1, THREADS = WIDTH / SLICES / ROWS * ROW_LANES;
    static constexpr int GROUPS = THREADS / (ROLES * WARP);  /* of warps, one in each role */
    static constexpr int AT_ONCE = TILE / (SLICES * GROUPS); /* tokens that a warp takes together */
};

struct tile_memory {
    token_inputs tokens[TILE];
    __align__(16) float outputs[TILE][WIDTH];
};

/* Up to TILE rows of a sequence. */
struct tile {
    const gdn_sequence &sequence;
    int first_row, end_row;
};

/* A warp prepares q, k or v for AT_ONCE tokens from `first` on, and logs what drafts need. */
template <bool MIXER, int AT_ONCE>
__device__ void prepare_heads(const gdn_call &c, const tile &rows, int first, int kind,
                              tile_memory &shared) {
    int head = kind == VALUE ? blockIdx.y : gdn_key_head(&c.shape, blockIdx.y);
    int channel = first_channel(c.shape, kind, head) + lane_index() * 4,
        row = rows.first_row + first;
    bool logs =
        c.batch.log && blockIdx.z == 0 && (kind == VALUE || is_first_sibling(c.shape, blockIdx.y));
    float4 x[AT_ONCE];
    if (MIXER) {
        convolution conv;
        conv.load(c, channel);
        raw_window<AT_ONCE> raw(c, rows.sequence, row, channel);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            x[i] = raw.convolved(conv, i);
            if (logs && row + i < rows.end_row)
                store4(gdn_log_at(&c, row + i).raw + channel, raw.newest(i));
        }
    } else {
        const gdn_rows &given = kind == QUERY ? c.rule.q : kind == KEY ? c.rule.k : c.rule.v;
        fetched_quad got[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            got[i] = fetch_quad(given, min(row + i, rows.end_row - 1), head, lane_index() * 4);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) x[i] = got[i].widen(given.type);
    }
    if (kind != VALUE && c.rule.flags & GDN_NORMALIZE_QK) {
#pragma unroll
        for (float4 &quad : x) quad = unit_length(quad);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
        shared.tokens[first + i].qkv[kind][lane_index()] = x[i];
        if (logs && kind == KEY && row + i < rows.end_row)
            store4(gdn_log_at(&c, row + i).k + head * WIDTH + lane_index() * 4, x[i]);
    }
}

/* Brings q, k and v for up to two tiles into L2, so that only the first load waits for memory. */
__device__ void prefetch_rows(const gdn_call &c, int first_row, int end_row) {
    int row = first_row + threadIdx.x / 4, i = threadIdx.x % 4 * WIDTH / 4,
        key_head = gdn_key_head(&c.shape, blockIdx.y);
    if (row >= end_row) return;
    prefetch_to_l2(address_of(c.rule.q, row, key_head, i));
    prefetch_to_l2(address_of(c.rule.k, row, key_head, i));
    prefetch_to_l2(address_of(c.rule.v, row, blockIdx.y, i));
}

/* The same for what the convolution needs first, while the position is on its way. */
__device__ void prefetch_start(const gdn_call &c, int slot, int first_row) {
    int kind = warp_index() % ROLES, step = lane_index() / 4,
        quarter = lane_index() % 4 * WIDTH / 4;
    if (kind == GATES || slot < 0 || slot >= c.pool.slots || first_row + step >= c.batch.rows)
        return;
    int channel = first_channel(c.shape, kind,
                                kind == VALUE ? blockIdx.y : gdn_key_head(&c.shape, blockIdx.y));
    prefetch_to_l2(address_of(c.qkv, first_row + step, 0, channel + quarter));
    prefetch_to_l2(gdn_history_row(&c, slot, step) + channel + quarter);
    prefetch_to_l2(c.conv + (channel + lane_index() * 4) * GDN_CONV_TAPS);
}

/* A lane for each token. */
__device__ void prepare_gates(const gdn_call &c, const tile &rows, tile_memory &shared) {
    int row = rows.first_row + lane_index();
    if (row >= rows.end_row) return;
    gates given(c.rule, row, blockIdx.y);
    float decay = shared.tokens[lane_index()].decay = given.decay(c.rule);
    shared.tokens[lane_index()].beta = given.beta(c.rule);
    if (c.batch.log && blockIdx.z == 0) gdn_log_at(&c, row).decay[blockIdx.y] = decay;
}

/* Each of a head's GATES warps, in whichever block, normalizes AT_ONCE tokens of a tile. */
template <int AT_ONCE>
class output_share {
  public:
    __device__ void fetch(const gdn_call &c, const tile &rows) {
        norm = load4(c.norm + lane_index() * 4);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            z[i] = fetch_quad(c.z, min(rows.first_row + first() + i, rows.end_row - 1), blockIdx.y,
                              lane_index() * 4);
    }

    __device__ void write_out(const gdn_call &c, const tile &rows,
                              const tile_memory &shared) const {
        float4 out[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            bool present = rows.first_row + first() + i < rows.end_row;
            float4 o =
                present
                    ? reinterpret_cast<const float4 *>(shared.outputs[first() + i])[lane_index()]
                    : float4{};
            out[i] = normalized_output(o, norm * silu(z[i].widen(c.z.type)), c.norm_epsilon);
        }
#pragma unroll
        for (int i = 0, row = rows.first_row + first(); i < AT_ONCE; i++, row++)
            if (row < rows.end_row) write(c.rule.out, row, blockIdx.y, lane_index() * 4, out[i]);
    }

  private:
    static __device__ int first() {
        return (blockIdx.z * blockDim.x + threadIdx.x) / (ROLES * WARP) * AT_ONCE;
    }

    float4 norm;
    fetched_quad z[AT_ONCE];
};

/* Without a norm, each block writes the outputs of its own rows of S. */
template <int SLICES>
__device__ void write_slice(const gdn_call &c, const tile &rows, const tile_memory &shared) {
    constexpr int SLICE_QUADS = QUADS / SLICES;
    int token = threadIdx.x / SLICE_QUADS,
        quad = blockIdx.z * SLICE_QUADS + threadIdx.x % SLICE_QUADS;
    if (rows.first_row + token < rows.end_row)
        write(c.rule.out, rows.first_row + token, blockIdx.y, 4 * quad,
              reinterpret_cast<const float4 *>(shared.outputs[token])[quad]);
}

/* The rows that a block advances a state over. When `quiet`, it writes no outputs or snapshots. */
struct stretch {
    int first_row, end_row;
    bool quiet;
};

template <bool MIXER, int SLICES, int ROWS>
__device__ void walk(const gdn_call &c, const gdn_sequence &sequence, const stretch &whole,
                     state_rows<ROWS> &state) {
    using shape = block_shape<SLICES>;
    constexpr int OWNED = TILE / SLICES; /* tokens of a tile whose outputs a block normalizes */
    __shared__ tile_memory shared;
    __shared__ mailbox<SLICES> mail;
    int head = blockIdx.y, warp = uniform_warp_index(), role = warp % ROLES;
    int snapshot = whole.quiet ? c.batch.snapshots : gdn_first_snapshot(&c.batch, whole.first_row);
    for (int start = whole.first_row, round = 0; start < whole.end_row; start += TILE, round++) {
        tile rows{sequence, start, min(start + TILE, whole.end_row)};
        output_share<shape::AT_ONCE> share;
        prefetch_rows(c, start + shape::GROUPS * shape::AT_ONCE,
                      min(start + 2 * TILE, whole.end_row));
        if (MIXER) mail.open(round);
        if (role == GATES) {
            if (MIXER) share.fetch(c, rows);
            if (warp == GATES) prepare_gates(c, rows, shared);
        } else {
#pragma unroll 1
            for (int first = warp / ROLES * shape::AT_ONCE; start + first < rows.end_row;
                 first += shape::GROUPS * shape::AT_ONCE)
                prepare_heads<MIXER, shape::AT_ONCE>(c, rows, first, role, shared);
        }
        __syncthreads();
        let_next_launch_start();
        if (MIXER)
            mail.expect(max(0, min(OWNED, rows.end_row - start - int(blockIdx.z) * OWNED)) * WIDTH);
        if (round == 0) state.settle(c.pool.layout, sequence.fresh && !whole.quiet);

        float *logged =
            c.batch.log ? gdn_log_at(&c, start).u + head * WIDTH + state.first_value : nullptr;
        for (int row = start; row < rows.end_row;) {
            int pause = snapshot < c.batch.snapshots
                            ? min(rows.end_row, c.batch.snapshot_rows[snapshot] + 1)
                            : rows.end_row;
#pragma unroll 2
            for (int token = row - start; row < pause; row++, token++) {
                auto step = state.advance(shared.tokens[token], c.rule.scale);
#pragma unroll
                for (int r = 0, value = state.first_value; r < ROWS; r++, value++) {
                    if (state.is_leader() && MIXER)
                        mail.send(token / OWNED, shared.outputs[token] + value, step.out[r]);
                    if (state.is_leader() && !MIXER) shared.outputs[token][value] = step.out[r];
                    if (state.is_leader() && logged)
                        logged[token * gdn_log_stride(&c.shape) + r] = step.u[r];
                }
            }
            if (snapshot < c.batch.snapshots && c.batch.snapshot_rows[snapshot] < row)
                state.store(final_state(c, c.batch.snapshot_slots[snapshot++], head),
                            c.pool.layout);
        }
        if (MIXER) mail.receive(round);
        if (!MIXER || rows.end_row < whole.end_row) __syncthreads();
        if (whole.quiet) continue;
        if (MIXER && role == GATES) share.write_out(c, rows, shared);
        if (!MIXER) write_slice<SLICES>(c, rows, shared);
    }
}

/* A head of a sequence, or when `finishing` of a snapshot. */
template <bool MIXER, int SLICES>
__global__ void __launch_bounds__(block_shape<SLICES>::THREADS, SLICES == 1 ? 1 : 2)
    recurrent_kernel(const __grid_constant__ gdn_call c, bool finishing) {
    int head = blockIdx.y,
        index = finishing ? gdn_owner_of(&c.batch, c.batch.snapshot_rows[blockIdx.x]) : blockIdx.x;
    int slot = finishing       ? c.batch.snapshot_slots[blockIdx.x]
               : c.batch.slots ? c.batch.slots[index]
                               : index;
    state_rows<block_shape<SLICES>::ROWS> state(blockIdx.z);
    const float *pool = finishing ? c.pool.final : c.pool.initial;
    if (pool && slot >= 0 && slot < c.pool.slots)
        state.fetch(pool + gdn_state_offset(&c, slot, head), c.pool.layout);
    if (MIXER && !finishing) prefetch_start(c, slot, gdn_first_row(&c.batch, index));

    gdn_sequence sequence = gdn_sequence_at(&c, index);
    stretch whole{sequence.first_row, sequence.end_row, finishing};
    wait_for_inputs();
    if (sequence.padding) {
        for (int row = whole.first_row; row < whole.end_row && threadIdx.x < WIDTH && !finishing;
             row++)
            write(c.rule.out, row, head, threadIdx.x, 0.f);
        return;
    }
    if (finishing) {
        whole.end_row = c.batch.snapshot_rows[blockIdx.x] + 1;
        int into_chunk = (sequence.position + whole.end_row - sequence.first_row) % GDN_CHUNK;
        whole.first_row = max(whole.first_row, whole.end_row - into_chunk);
    }
    if (whole.first_row == whole.end_row) state.settle(c.pool.layout, sequence.fresh && !finishing);
    walk<MIXER, SLICES>(c, sequence, whole, state);
    state.store(final_state(c, slot, head), c.pool.layout);
    if (MIXER) mailbox<SLICES>::close();
}

cudaError_t launch_recurrent(const gdn_call &c, int count, bool finishing, bool overlap,
                             cudaStream_t stream) {
    auto sliced =
        c.conv ? recurrent_kernel<true, MOST_SLICES> : recurrent_kernel<false, MOST_SLICES>;
    auto whole = c.conv ? recurrent_kernel<true, 1> : recurrent_kernel<false, 1>;
    bool slice = should_slice(sliced, c, count);
    int slices = slice ? MOST_SLICES : 1,
        threads = slice ? block_shape<MOST_SLICES>::THREADS : block_shape<1>::THREADS;
    launch_shape shape{
        dim3(count, c.shape.value_heads, slices), threads, 0, stream, overlap, c.conv ? slices : 1};
    return launch(slice ? sliced : whole, shape, c, finishing);
}

} // namespace

cudaError_t recurrent(const gdn_call &c, bool overlap, cudaStream_t stream) {
    return launch_recurrent(c, c.batch.sequences, false, overlap, stream);
}

cudaError_t finish_snapshots(const gdn_call &c, cudaStream_t stream) {
    return launch_recurrent(c, c.batch.snapshots, true, false, stream);
}

} // namespace gdn
