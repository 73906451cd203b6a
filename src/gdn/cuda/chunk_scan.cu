/* Carries the state through a sequence's chunks, and writes o (see chunks.cuh).
 *
 * Cost:     the chain of chunks: three dependent products for each, and the arithmetic between
 * them. Mapping:  rows of S never interact, so a block takes 64 of them, and a warp keeps its 16 in
 *           registers from the first chunk to the last. Everything is computed transposed, values
 * by tokens: each product's sums are then the next one's left operand. Numerics: sums and S are
 * fp32. The rule is linear in a row of S and its values, so each row is held times a power of two
 * that suits fp16, chosen anew for every chunk. When keys repeat, a chunk's updates nearly cancel
 * and their rounding errors would not, so they reach S in two fp16 terms. */
#include "gdn/cuda/scan_engines.cuh"

#include <type_traits>

namespace gdn {
namespace {

constexpr int SLICE = SCAN_WARPS * BLOCK, SLICES = WIDTH / SLICE, HELD = block_sums::HELD;

/* Scaled entries of S and v stay under 2^4. Updates can be 2^8 times that, and their factors 2^3.
 */
constexpr int SCALED_EXPONENT = 3;

/* A lane's upper and lower rows are neighbouring value channels, so it moves both as a pair. */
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

__device__ void scale_tokens(token_sums &sums, const float (&factor)[CHUNK]) {
    for_each_token([&](int n, int e, int token) {
        sums[n].v[e] *= factor[token];
        sums[n].v[e + 2] *= factor[token];
    });
}

template <int BLOCKS>
__device__ void narrow(const block_sums (&sums)[BLOCKS], left_operand (&operands)[BLOCKS]) {
#pragma unroll
    for (int n = 0; n < BLOCKS; n++) operands[n] = sums[n].as_left();
}

/* Of the lane's upper (x) and lower (y) entries. */
template <int BLOCKS>
__device__ float2 largest_entries(const block_sums (&blocks)[BLOCKS]) {
    float largest[4] = {}; /* two chains for each row, to halve the latency */
#pragma unroll
    for (const block_sums &block : blocks)
#pragma unroll
        for (int e = 0; e < HELD; e++) largest[e % 4] = fmaxf(largest[e % 4], fabsf(block.v[e]));
    return {fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])};
}

/* The warp's rows of S, each times its scale. */
struct scaled_state {
    key_sums s = {};
    float2 scale = {1, 1};

    __device__ float2 unscale() const {
        return {inverse_power_of_two(scale.x), inverse_power_of_two(scale.y)};
    }

    /* Calls visit(offset, first, second) for each pair that lies together in memory. */
    template <typename Visit>
    __device__ void for_each_pair(gdn_state_layout layout, Visit visit) {
        int key = block_sums::column(0);
        auto corner = [&](int step) -> float * { return s[step / 2].v + step % 2 * 4; };
        if (layout == GDN_STATE_VALUE_KEY) {
#pragma unroll
            for (int step = 0, at = first_value() * WIDTH + key; step < WIDTH / 8;
                 step++, at += 8) {
                visit(at, corner(step)[0], corner(step)[1]);
                visit(at + WIDTH, corner(step)[2], corner(step)[3]);
            }
        } else {
#pragma unroll
            for (int step = 0, at = key * WIDTH + first_value(); step < WIDTH / 8;
                 step++, at += 8 * WIDTH) {
                visit(at, corner(step)[0], corner(step)[2]);
                visit(at + WIDTH, corner(step)[1], corner(step)[3]);
            }
        }
    }

    __device__ void load(const float *state, gdn_state_layout layout) {
        for_each_pair(layout, [&](int at, float &first, float &second) {
            float2 pair = *reinterpret_cast<const float2 *>(state + at);
            first = pair.x, second = pair.y;
        });
    }

    __device__ void store(float *state, gdn_state_layout layout) {
        multiply_rows(unscale());
        scale = {1, 1};
        for_each_pair(layout, [&](int at, float &first, float &second) {
            *reinterpret_cast<float2 *>(state + at) = {first, second};
        });
    }

    __device__ void multiply_rows(float2 factor) {
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++) s[d].scale_rows(factor.x, factor.y);
    }

    /* Chooses the scales that suit the state and the coming values. */
    __device__ void rescale(float2 largest_value) {
        float2 largest = largest_entries(s), up = unscale();
        scale.x = scale_to_exponent(lane_max<4>(fmaxf(largest.x * up.x, largest_value.x)),
                                    SCALED_EXPONENT);
        scale.y = scale_to_exponent(lane_max<4>(fmaxf(largest.y * up.y, largest_value.y)),
                                    SCALED_EXPONENT);
        multiply_rows({scale.x * up.x, scale.y * up.y});
    }
};

/* The compiler would branch around a store and the arithmetic before it. */
__device__ void store_if(bool wanted, uint32_t *at, uint32_t bits) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int(wanted)), "l"(at), "r"(bits));
}

__device__ void store_if(bool wanted, float2 *at, float2 pair) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(int(wanted)), "l"(at), "f"(pair.x), "f"(pair.y));
}

/* The lane's share of a chunk's rows of v and of out. */
template <gdn_type TYPE>
class value_rows {
  public:
    __device__ value_rows(const window &w, const gdn_sequence &sequence, int first_number)
        : w(w), sequence(sequence), first_number(first_number) {}

    __device__ void fetch(int number) {
        for_each_row(w.c.rule.v, number, [&](int n, int e, int, const pair *at, bool present) {
            got[n][e] = present ? __ldcs(at) : pair{};
        });
    }

    __device__ void prefetch(int number) const {
        chunk place(sequence, number - first_number);
        int token = threadIdx.x / 2, value = blockIdx.z * SLICE + threadIdx.x % 2 * SLICE / 2;
        if (place.has(token))
            prefetch_to_l2(
                address_of(w.c.rule.v, w.data_row(number, place) + token, blockIdx.y, value));
    }

    __device__ void widen(token_sums &v, const float (&gain)[CHUNK]) const {
        for_each_token([&](int n, int e, int token) {
            float2 wide;
            if constexpr (TYPE == GDN_F32)
                wide = got[n][e];
            else
                wide = widen_pair(TYPE, got[n][e]);
            v[n].v[e] = wide.x * gain[token];
            v[n].v[e + 2] = wide.y * gain[token];
        });
    }

    __device__ void write_outputs(int number, const token_sums &o, float2 unscale,
                                  const float (&factor)[CHUNK]) const {
        for_each_row(w.c.rule.out, number, [&](int n, int e, int token, pair *at, bool present) {
            float2 out = {o[n].v[e] * factor[token] * unscale.x,
                          o[n].v[e + 2] * factor[token] * unscale.y};
            if constexpr (TYPE == GDN_F32)
                store_if(present, at, out);
            else
                store_if(present, at, narrow_pair(TYPE, out.x, out.y));
        });
    }

    __device__ void write_zeros(int number) const {
        for_each_row(w.c.rule.out, number, [&](int, int, int, pair *at, bool present) {
            if (present) *at = pair{};
        });
    }

  private:
    using pair = std::conditional_t<TYPE == GDN_F32, float2, uint32_t>;

    template <typename Visit>
    __device__ void for_each_row(const gdn_rows &rows, int number, Visit visit) const {
        chunk place(sequence, number - first_number);
        int first = block_sums::column(0);
        pair *base =
            static_cast<pair *>(rows.data) +
            index_of(rows, w.data_row(number, place) + first, blockIdx.y, first_value()) / 2;
        int64_t stride = rows.row_stride / 2;
        uint64_t present = (~0ull >> (CHUNK - place.end) & ~0ull << place.begin) >> first;
        for_each_token([&](int n, int e, int token) {
            int offset = n * BLOCK + e / 4 * 8 + e % 2;
            visit(n, e, token, base + offset * stride, present >> offset & 1);
        });
    }

    const window &w;
    const gdn_sequence &sequence;
    int first_number;
    pair got[CHUNK_BLOCKS][HELD];
};

/* Stores the state into the snapshots whose last whole chunk it has just passed. */
class snapshot_cursor {
  public:
    __device__ snapshot_cursor(const gdn_call &c, int first_row)
        : c(c), next(gdn_first_snapshot(&c.batch, first_row)) {}

    __device__ void store_before(int end_row, scaled_state &state) {
        for (; next < c.batch.snapshots && c.batch.snapshot_rows[next] < end_row; next++)
            state.store(final_state(c, c.batch.snapshot_slots[next], blockIdx.y), c.pool.layout);
    }

  private:
    const gdn_call &c;
    int next;
};

template <typename Engine, gdn_type TYPE>
__device__ void walk(const scan_source &source, const gdn_sequence &sequence, int first_number,
                     value_rows<TYPE> &rows, scaled_state &state, snapshot_cursor &snapshots) {
    Engine engine(source);
    rows.fetch(source.first);
    if (source.first + 1 < source.end) rows.prefetch(source.first + 1);
    const token_factors *factors = &engine.receive(source.first);
    token_sums v;
    rows.widen(v, factors->gain);
    float2 largest_value = largest_entries(v);

    for (int number = source.first; number < source.end; number++) {
        bool more = number + 1 < source.end;
        snapshots.store_before(
            min(chunk(sequence, number - first_number).row + CHUNK - 1, sequence.end_row), state);
        state.rescale(largest_value);
        key_operands s;
        token_sums recalled, o, u;
        narrow(state.s, s);
        engine.start_reads(s, recalled, o);
        state.multiply_rows({factors->read[CHUNK - 1], factors->read[CHUNK - 1]});
        if (number + 2 < source.end) rows.prefetch(number + 2);

        engine.template wait<1>(recalled);
        for_each_token([&](int n, int e, int token) {
            v[n].v[e] = fmaf(-factors->recall[token], recalled[n].v[e], v[n].v[e] * state.scale.x);
            v[n].v[e + 2] =
                fmaf(-factors->recall[token], recalled[n].v[e + 2], v[n].v[e + 2] * state.scale.y);
        });
        token_operands surprise, updates, carried[2];
        narrow(v, surprise);
        engine.start_solve(surprise, u);
        if (more) rows.fetch(number + 1);

        engine.template wait<0>(o, u);
        scale_tokens(o, factors->read);
        narrow(u, updates);
        scale_tokens(u, factors->carry);
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++)
            carried[0][n] = u[n].as_left(), carried[1][n] = u[n].remainder().as_left();
        engine.start_writes(updates, o, carried, state.s);

        engine.template wait<1>(o);
        rows.write_outputs(number, o, state.unscale(), factors->output);
        if (more) factors = &engine.receive(number + 1);
        rows.widen(v, factors->gain);
        largest_value = largest_entries(v);
        engine.template wait<0>(state.s);
        engine.release(number);
    }
}

template <typename Engine, gdn_type TYPE>
__device__ void scan(const window &w) {
    const gdn_call &c = w.c;
    int index = w.owner_of(w.first) + blockIdx.x, head = blockIdx.y;
    if (index >= c.batch.sequences) return;
    gdn_sequence sequence = gdn_sequence_at(&c, index);
    int first_number = first_chunk(index, sequence.first_row);
    int chunks = sequence.end_row > sequence.first_row
                     ? (sequence.end_row - chunk(sequence, 0).row + CHUNK - 1) / CHUNK
                     : 0;
    bool begins = first_number >= w.first, ends = first_number + chunks <= w.end;
    if (first_number >= w.end || (!begins && first_number + chunks <= w.first)) return;
    scan_source source{w, head, gdn_key_head(&c.shape, head), max(first_number, w.first),
                       min(first_number + chunks, w.end)};
    value_rows<TYPE> rows(w, sequence, first_number);
    if (sequence.padding) {
        for (int number = source.first; number < source.end; number++) rows.write_zeros(number);
        return;
    }

    scaled_state state;
    if (const float *from =
            begins ? initial_state(c, sequence, head) : w.carried_in + head * WIDTH * WIDTH)
        state.load(from, c.pool.layout);
    snapshot_cursor snapshots(
        c, max(sequence.first_row, chunk(sequence, source.first - first_number).row - 1));
    if (chunks) walk<Engine>(source, sequence, first_number, rows, state, snapshots);
    if (ends) snapshots.store_before(sequence.end_row, state);
    if (float *to =
            ends ? final_state(c, sequence.slot, head) : w.carried_out + head * WIDTH * WIDTH)
        state.store(to, c.pool.layout);
}

template <gdn_type TYPE>
__global__ void __launch_bounds__(SCAN_THREADS) portable_kernel(const __grid_constant__ window w) {
    scan<portable_engine, TYPE>(w);
}

/* Built for any other target it is empty, and tells the host so by its limit of one thread. */
template <gdn_type TYPE>
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(SCAN_THREADS) hopper_kernel(const __grid_constant__ window w) {
    scan<hopper_engine, TYPE>(w);
}
#else
__global__ void __launch_bounds__(1) hopper_kernel(const __grid_constant__ window) {
}
#endif

template <gdn_type TYPE>
cudaError_t launch_scan(const window &w, cudaStream_t stream) {
    cudaFuncAttributes built;
    if (cudaError_t error = cudaFuncGetAttributes(&built, hopper_kernel<TYPE>)) return error;
    int sequences = min(w.c.batch.sequences, (w.end - w.first) / SPARE_CHUNKS + 1);
    dim3 blocks(sequences, w.c.shape.value_heads, SLICES);
    if (w.c.kernel == GDN_KERNEL_CHUNKED && built.maxThreadsPerBlock == SCAN_THREADS)
        return launch(hopper_kernel<TYPE>,
                      {blocks, SCAN_THREADS, sizeof(hopper_engine::memory), stream}, w);
    return launch(portable_kernel<TYPE>,
                  {blocks, SCAN_THREADS, sizeof(portable_engine::memory), stream}, w);
}

} // namespace

cudaError_t scan_chunks(const window &w, cudaStream_t stream) {
    gdn_type type = w.c.rule.v.type;
    return (type == GDN_F32   ? launch_scan<GDN_F32>
            : type == GDN_F16 ? launch_scan<GDN_F16>
                              : launch_scan<GDN_BF16>)(w, stream);
}

} // namespace gdn
