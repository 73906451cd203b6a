/* What both forms of the scan are made of. It carries the state through a sequence's chunks, and
 * writes o (see chunks.cuh).
 *
 * Cost:     the chain of chunks: two dependent products each, and the arithmetic between them.
 * Mapping:  rows of S never interact, so a block takes 64 of them, and a warp keeps its 16 in
 *           registers from the first chunk to the last. Everything is computed transposed, values
 *           by tokens: each product's sums are then the next one's left operand.
 * Numerics: sums and S are fp32. The rule is linear in a row of S and its values, so each row is
 *           held times a power of two that suits fp16, chosen anew for every chunk. */
#pragma once

#include "gdn/cuda/chunks.cuh"

#include <type_traits>

namespace gdn {

constexpr int SCAN_WARPS = 4, SCAN_THREADS = SCAN_WARPS * WARP, SLICE = SCAN_WARPS * BLOCK;
constexpr int HELD = block_sums::HELD;

/* Values by tokens, and values by keys. */
using token_sums = block_sums[CHUNK_BLOCKS];
using token_operands = left_operand[CHUNK_BLOCKS];
using key_sums = block_sums[HEAD_BLOCKS];
using key_operands = left_operand[HEAD_BLOCKS];

/* Scaled entries of S and v stay under 2^7, and those of R under 2^8 times that. */
constexpr int SCALED_EXPONENT = 6;

/* A lane's upper and lower rows are neighbouring value channels, so it moves both as a pair. */
__device__ inline int first_value() {
    return blockIdx.z * SLICE + warp_index() % SCAN_WARPS * BLOCK + lane_index() / 4 * 2;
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

__device__ inline void scale_tokens(token_sums &sums, const float (&factor)[CHUNK]) {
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

/* Turns a chunk's values, times their gain, into R. */
__device__ inline void subtract_recalled(token_sums &v, const token_sums &recalled, float2 scale,
                                         const token_factors &factors) {
    for_each_token([&](int n, int e, int token) {
        v[n].v[e] = fmaf(-factors.recall[token], recalled[n].v[e], v[n].v[e] * scale.x);
        v[n].v[e + 2] = fmaf(-factors.recall[token], recalled[n].v[e + 2], v[n].v[e + 2] * scale.y);
    });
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

    __device__ void decay(const token_factors &factors) {
        multiply_rows({factors.read[CHUNK - 1], factors.read[CHUNK - 1]});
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
__device__ inline void store_if(bool wanted, uint32_t *at, uint32_t bits) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int(wanted)),
        "l"(at), "r"(bits));
}

__device__ inline void store_if(bool wanted, float2 *at, float2 pair) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(
            int(wanted)),
        "l"(at), "f"(pair.x), "f"(pair.y));
}

/* A block's share of a window: a slice of one head of one sequence, over some of its chunks. */
struct scan_task {
    const window &w;
    gdn_sequence sequence;
    int origin;        /* the number of the sequence's first chunk */
    int first, end;    /* the block's chunks */
    bool begins, ends; /* whether the sequence does, in this window */
    bool idle;

    __device__ explicit scan_task(const window &w) : w(w) {
        int index = w.owner_of(w.first) + blockIdx.x;
        sequence = gdn_sequence_at(&w.c, min(index, w.c.batch.sequences - 1));
        origin = first_chunk(index, sequence.first_row);
        bool empty = sequence.end_row == sequence.first_row;
        int past =
            origin + (empty ? 0 : (sequence.end_row - place(origin).row + CHUNK - 1) / CHUNK);
        first = max(origin, w.first), end = min(past, w.end);
        begins = origin >= w.first, ends = past <= w.end;
        idle = index >= w.c.batch.sequences || origin >= w.end || (!begins && past <= w.first);
    }

    __device__ chunk place(int number) const { return chunk(sequence, number - origin); }
    __device__ const chunk_keys &keys(int number) const {
        return w.keys_of(number, gdn_key_head(&w.c.shape, blockIdx.y));
    }
    __device__ const chunk_factors &factors(int number) const {
        return w.factors_of(number, blockIdx.y);
    }
};

/* The lane's share of a chunk's rows of v and of out. */
template <gdn_type TYPE>
class value_rows {
  public:
    __device__ explicit value_rows(const scan_task &task) : task(task), w(task.w) {}

    __device__ void fetch(int number) {
        for_each_row(w.c.rule.v, number, [&](int n, int e, int, const pair *at, bool present) {
            got[n][e] = present ? __ldcs(at) : pair{};
        });
    }

    __device__ void prefetch(int number) const {
        if (number >= task.end) return;
        chunk place = task.place(number);
        int token = threadIdx.x % SCAN_THREADS / 2,
            value = blockIdx.z * SLICE + threadIdx.x % 2 * SLICE / 2;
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

    __device__ void write_zeros() const {
        for (int number = task.first; number < task.end; number++)
            for_each_row(w.c.rule.out, number, [&](int, int, int, pair *at, bool present) {
                if (present) *at = pair{};
            });
    }

  private:
    using pair = std::conditional_t<TYPE == GDN_F32, float2, uint32_t>;

    template <typename Visit>
    __device__ void for_each_row(const gdn_rows &rows, int number, Visit visit) const {
        chunk place = task.place(number);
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

    const scan_task &task;
    const window &w;
    pair got[CHUNK_BLOCKS][HELD];
};

/* Brings a task's state in, and takes it to snapshots and to where it ends up. */
class state_keeper {
  public:
    __device__ state_keeper(const scan_task &task, scaled_state &state)
        : task(task), c(task.w.c), state(state),
          snapshot(gdn_first_snapshot(
              &c.batch, max(task.sequence.first_row, task.place(task.first).row - 1))) {
        const float *from = task.begins ? initial_state(c, task.sequence, blockIdx.y)
                                        : task.w.carried_in + blockIdx.y * WIDTH * WIDTH;
        if (from) state.load(from, c.pool.layout);
    }

    /* A snapshot gets the state after the last whole chunk before it. */
    __device__ void before_chunk(int number) {
        if (snapshot == c.batch.snapshots) return;
        store_snapshots(min(task.place(number).row + CHUNK - 1, task.sequence.end_row));
    }

    __device__ void finish() {
        if (task.ends) store_snapshots(task.sequence.end_row);
        float *to = task.ends ? final_state(c, task.sequence.slot, blockIdx.y)
                              : task.w.carried_out + blockIdx.y * WIDTH * WIDTH;
        if (to) state.store(to, c.pool.layout);
    }

  private:
    __device__ void store_snapshots(int end_row) {
        for (; snapshot < c.batch.snapshots && c.batch.snapshot_rows[snapshot] < end_row;
             snapshot++)
            state.store(final_state(c, c.batch.snapshot_slots[snapshot], blockIdx.y),
                        c.pool.layout);
    }

    const scan_task &task;
    const gdn_call &c;
    scaled_state &state;
    int snapshot;
};

inline dim3 scan_blocks(const window &w) {
    return dim3(min(w.c.batch.sequences, (w.end - w.first) / SPARE_CHUNKS + 1),
                w.c.shape.value_heads, WIDTH / SLICE);
}

} // namespace gdn
