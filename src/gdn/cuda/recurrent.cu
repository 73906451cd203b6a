/* The delta rule or the whole mixer, token by token, for short inputs and for drafts.
 *
 * Cost:     the state is read once and written at most once; a token is about 200 instructions.
 * Mapping:  see state_rows.cuh. Tokens go in tiles of 16: the warps prepare a tile's inputs in
 *           shared memory, walk it, and then normalize its outputs.
 * Numerics: those of the decode step, operation for operation. */
#include "gdn/cuda/state_rows.cuh"

namespace gdn {
namespace {

constexpr int TILE = 16, AT_ONCE = TILE / MOST_SLICES;

struct tile_memory {
    token_inputs tokens[TILE];
    __align__(16) float outputs[AT_ONCE * MOST_SLICES][WIDTH];
};

/* Up to TILE rows of a sequence. */
struct tile {
    const gdn_sequence &sequence;
    int first_row, end_row;
};

/* A warp prepares q, k or v for AT_ONCE tokens from `first` on, and logs what drafts need. */
template <bool MIXER>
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
    int row = first_row + threadIdx.x / 4, i = threadIdx.x % 4 * WIDTH / 4, key_head = gdn_key_head(&c.shape, blockIdx.y);
    if (row >= end_row) return;
    prefetch_to_l2(address_of(c.rule.q, row, key_head, i));
    prefetch_to_l2(address_of(c.rule.k, row, key_head, i));
    prefetch_to_l2(address_of(c.rule.v, row, blockIdx.y, i));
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

/* A head has four GATES warps, in one block or in four. Each normalizes AT_ONCE tokens of a tile.
 */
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
        return (blockIdx.z + warp_index() / ROLES) * AT_ONCE;
    }

    float4 norm;
    fetched_quad z[AT_ONCE];
};

/* Advances `state` over the sequence's rows from `first_row` up to `end_row`. When `quiet`, that is
 * all; otherwise it also writes outputs, snapshots and the log. */
template <bool MIXER, int SLICES>
__device__ void walk(const gdn_call &c, const gdn_sequence &sequence, int first_row, int end_row,
                     bool quiet, state_rows &state) {
    constexpr int GROUPS = MOST_SLICES / SLICES; /* of four warps, one in each role */
    __shared__ tile_memory shared;
    int head = blockIdx.y, role = warp_index() % ROLES, value = state.first_value;
    int snapshot = quiet ? c.batch.snapshots : gdn_first_snapshot(&c.batch, first_row);
    for (int start = first_row; start < end_row; start += TILE) {
        tile rows{sequence, start, min(start + TILE, end_row)};
        output_share share;
        prefetch_rows(c, start, min(start + 2 * TILE, end_row));
        if (MIXER) team<SLICES>::announce();
        if (role == GATES) {
            if (MIXER) share.fetch(c, rows);
            if (warp_index() == GATES) prepare_gates(c, rows, shared);
        } else {
#pragma unroll 1
            for (int first = warp_index() / ROLES * AT_ONCE; start + first < rows.end_row;
                 first += GROUPS * AT_ONCE)
                prepare_heads<MIXER>(c, rows, first, role, shared);
        }
        __syncthreads();
        if (MIXER && SLICES > 1) team<SLICES>::wait();

        if (start == first_row) state.clear_if(sequence.fresh && !quiet);
#pragma unroll 2
        for (int row = start; row < rows.end_row; row++) {
            int token = row - start;
            state_rows::step step = state.advance(shared.tokens[token], c.rule.scale);
            if (state_rows::is_leader() && !quiet) {
                if (MIXER)
                    team<SLICES>::send(token / AT_ONCE, shared.outputs[token] + value, step.out);
                else
                    write(c.rule.out, row, head, value, step.out);
                if (c.batch.log)
                    *reinterpret_cast<float2 *>(gdn_log_at(&c, row).u + head * WIDTH + value) =
                        step.u;
            }
            for (; snapshot < c.batch.snapshots && c.batch.snapshot_rows[snapshot] == row;
                 snapshot++)
                state.store(final_state(c, c.batch.snapshot_slots[snapshot], head), c.pool.layout);
        }
        if (!MIXER) {
            __syncthreads();
            continue;
        }
        team<SLICES>::arrive();
        team<SLICES>::wait();
        if (role == GATES && !quiet) share.write_out(c, rows, shared);
    }
}

/* A head of a sequence, or when `finishing` of a snapshot. */
template <bool MIXER, int SLICES>
__global__ void __launch_bounds__(SLICE_THREADS<SLICES>)
    recurrent_kernel(const __grid_constant__ gdn_call c, bool finishing) {
    int head = blockIdx.y;
    gdn_sequence sequence = gdn_sequence_at(
        &c, finishing ? gdn_owner_of(&c.batch, c.batch.snapshot_rows[blockIdx.x]) : blockIdx.x);
    int first_row = sequence.first_row, end_row = sequence.end_row;
    state_rows state(blockIdx.z);
    if (sequence.padding) {
        for (int row = first_row; row < end_row && state_rows::is_leader() && !finishing; row++)
            write(c.rule.out, row, head, state.first_value, float2{});
        return;
    }
    float *final =
        final_state(c, finishing ? c.batch.snapshot_slots[blockIdx.x] : sequence.slot, head);
    if (finishing) {
        end_row = c.batch.snapshot_rows[blockIdx.x] + 1;
        first_row = max(first_row, end_row - (sequence.position + end_row - first_row) % GDN_CHUNK);
    }
    if (finishing)
        state.load(final, c.pool.layout);
    else
        state.load_initial(c, sequence.slot);
    if (first_row == end_row) state.clear_if(sequence.fresh && !finishing);
    walk<MIXER, SLICES>(c, sequence, first_row, end_row, finishing, state);
    state.store(final, c.pool.layout);
}

cudaError_t launch_recurrent(const gdn_call &c, int count, bool finishing, cudaStream_t stream) {
    auto sliced = c.conv ? recurrent_kernel<true, MOST_SLICES> : recurrent_kernel<false, MOST_SLICES>;
    auto whole = c.conv ? recurrent_kernel<true, 1> : recurrent_kernel<false, 1>;
    int slices = should_slice(sliced, c, count) ? MOST_SLICES : 1;
    return launch(slices > 1 ? sliced : whole, head_blocks(c, count, slices, SLICE_THREADS<1> / slices, stream), c, finishing);
}

} // namespace

cudaError_t recurrent(const gdn_call &c, cudaStream_t stream) {
    return launch_recurrent(c, c.batch.sequences, false, stream);
}

cudaError_t finish_snapshots(const gdn_call &c, cudaStream_t stream) {
    return launch_recurrent(c, c.batch.snapshots, true, stream);
}

} // namespace gdn
