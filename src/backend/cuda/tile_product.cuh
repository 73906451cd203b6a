/* One tile times a row of inputs, and the form that inputs take in shared memory for it.
 *
 * Quantized weights meet 16-bit fixed-point inputs on the integer tensor cores, as a high and a low
 * plane of signed bytes, so the sums are exact. The product's eight columns are not spent on
 * tokens: columns 2t and 2t + 1 hold the two planes of quarter t and zeros elsewhere. Lane 4g + t
 * thus receives the dot products of its own two shares, and applies only their scales. */
#pragma once

#include "backend/cuda/plan.h"
#include "backend/cuda/tiles.cuh"

namespace sluice {

/* The inputs under one quantized tile. */
struct fixed_inputs {
    static constexpr int GROUP = 32, CELL = 16;
    uint4 planes[QUANT_SHARE / CELL][2 * QUARTERS];
    float2 groups[SL_SPAN_COLUMNS / GROUP]; /* the value of one step, and the group's sum */

    /* Sixteen bytes of the product's column `plane`, permuted against bank conflicts. */
    __device__ uint4 &cell(int index, int plane) {
        return planes[index][plane ^ (index & 1) ^ (index & 2) << 1];
    }

    /* Called by a whole warp, with four neighbouring values in each lane. A value that is not
     * finite makes the step so, and with it every output. */
    __device__ void put(unsigned column, float4 x, bool wanted) {
        constexpr float STEPS = 127 * 256;
        /* Adding 1.5 * 2^23 rounds to an integer; 128 more lets the low byte be signed. */
        constexpr float ROUNDER = 0x1.8p23f + 128;
        uint32_t bits = lane_max<GROUP / 4>(largest_magnitude(x));
        float step = __uint_as_float(max(bits, magnitude_bits(1e-30f))) * (1 / STEPS);
        float4 fixed = multiply_add(x, __fdividef(1, step), {ROUNDER, ROUNDER, ROUNDER, ROUNDER});
        uint32_t first = __byte_perm(__float_as_uint(fixed.x), __float_as_uint(fixed.y), 0x5140);
        uint32_t second = __byte_perm(__float_as_uint(fixed.z), __float_as_uint(fixed.w), 0x5140);
        /* Of the rounded values, so that a weight's minimum cancels their error as its code adds
         * it. */
        float sum = step * lane_sum<GROUP / 4>((fixed.x - ROUNDER) + (fixed.y - ROUNDER) +
                                               (fixed.z - ROUNDER) + (fixed.w - ROUNDER));
        if (!wanted) return;
        int index = column % QUANT_SHARE / CELL, plane = column / QUANT_SHARE * 2;
        int word = column % CELL / 4;
        reinterpret_cast<uint32_t *>(&cell(index, plane))[word] =
            __byte_perm(first, second, 0x7632);
        reinterpret_cast<uint32_t *>(&cell(index, plane + 1))[word] =
            __byte_perm(first, second, 0x5410) ^ EACH_BYTE * 0x80;
        if (column % GROUP == 0) groups[column / GROUP] = {step, sum};
    }
};

static_assert(sizeof(fixed_inputs) == SL_MATVEC_INPUT_BYTES, "the plan must know its size");

/* The inputs under one unquantized tile. */
struct float_inputs {
    float4 quads[SL_STEP_COLUMNS / QUARTERS / 4][QUARTERS];
};

/* Calls read(put), where put(column, four values, wanted) fills the inputs under a row of the
 * part's tiles, and is called by whole warps. */
template <typename Read>
__device__ void with_input_writer(const sl_tiled_part &part, void *inputs, Read read) {
    if (part.tile_columns == SL_SPAN_COLUMNS)
        read([&](unsigned column, float4 x, bool wanted) {
            static_cast<fixed_inputs *>(inputs)[column / SL_SPAN_COLUMNS].put(
                column % SL_SPAN_COLUMNS, x, wanted);
        });
    else
        read([&](unsigned column, float4 x, bool wanted) {
            unsigned quad = column / SL_SPAN_COLUMNS * (QUANT_SHARE / 4) + column % QUANT_SHARE / 4;
            if (wanted)
                static_cast<float4 *>(inputs)[quad * QUARTERS + column / QUANT_SHARE % QUARTERS] =
                    x;
        });
}

template <typename Tile>
using inputs_for = std::conditional_t<Tile::QUANTIZED, fixed_inputs, float_inputs>;

template <bool SIGNED>
__device__ void multiply_bytes(int (&sums)[4], uint4 codes, uint32_t x0, uint32_t x1) {
#define SL_MULTIPLY_BYTES(TYPE)                                                                    \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." TYPE ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7},"      \
        "{%8,%9}, {%0,%1,%2,%3};"                                                                  \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(codes.x), "r"(codes.y), "r"(codes.z), "r"(codes.w), "r"(x0), "r"(x1))
    if (SIGNED)
        SL_MULTIPLY_BYTES("s8");
    else
        SL_MULTIPLY_BYTES("u8");
#undef SL_MULTIPLY_BYTES
}

/* Adds the products of the lane's upper and lower shares to `sums`. */
template <typename Tile>
__device__ void add_product(float (&sums)[2], const typename Tile::share (&shares)[2],
                            fixed_inputs &inputs) {
    constexpr int GROUP_CELLS = Tile::GROUP / fixed_inputs::CELL;
    /* Minimums for groups smaller than the inputs' need sums of their own. */
    constexpr bool OWN_TOTALS = Tile::HAS_MIN && Tile::GROUP < fixed_inputs::GROUP;
    constexpr uint4 ONES = {EACH_BYTE, EACH_BYTE, EACH_BYTE, EACH_BYTE};
    int quarter = lane_index() % QUARTERS, plane = lane_index() / QUARTERS;
    float4 groups = reinterpret_cast<const float4 *>(inputs.groups)[quarter];
    auto codes = [&](int n) {
        return uint4{shares[0].codes(n), shares[1].codes(n), shares[0].codes(n + 1),
                     shares[1].codes(n + 1)};
    };
#pragma unroll
    for (int group = 0; group < Tile::GROUPS; group++) {
        int dots[4] = {}, totals[4] = {};
#pragma unroll
        for (int cell = group * GROUP_CELLS; cell < (group + 1) * GROUP_CELLS; cell++) {
            uint4 x = plane / 2 == quarter ? inputs.cell(cell, plane) : uint4{};
            multiply_bytes<Tile::SIGNED>(dots, codes(4 * cell), x.x, x.y);
            multiply_bytes<Tile::SIGNED>(dots, codes(4 * cell + 2), x.z, x.w);
            if (!OWN_TOTALS) continue;
            multiply_bytes<true>(totals, ONES, x.x, x.y);
            multiply_bytes<true>(totals, ONES, x.z, x.w);
        }
        bool second = group * Tile::GROUP >= fixed_inputs::GROUP;
        float step = second ? groups.z : groups.x, total = second ? groups.w : groups.y;
        if (OWN_TOTALS) total = step * float(totals[0] * 256 + totals[1]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float dot = float(dots[2 * half] * 256 + dots[2 * half + 1]);
            sums[half] = fmaf(shares[half].scale[group] * step, dot, sums[half]);
            if (Tile::HAS_MIN) sums[half] = fmaf(-shares[half].min[group], total, sums[half]);
        }
    }
}

template <typename Tile>
__device__ void add_product(float (&sums)[2], const typename Tile::share (&shares)[2],
                            float_inputs &inputs) {
    constexpr int QUADS = SHARE_VALUES<Tile> / 4;
#pragma unroll
    for (int n = 0; n < QUADS; n++) {
        float4 x = inputs.quads[n][lane_index() % QUARTERS];
#pragma unroll
        for (int half = 0; half < 2; half++)
            sums[half] = dot(share_values<Tile>(shares[half], n), x, sums[half]);
    }
}

template <typename Tile, typename Ring>
__device__ void add_next_tile(float (&sums)[2], Ring &ring, inputs_for<Tile> &inputs) {
    typename Tile::share shares[2];
    ring.wait();
    ring.template front<Tile>().read(lane_index(), shares);
    ring.pop();
    add_product<Tile>(sums, shares, inputs);
}

/* Joins the lanes' sums into one for each of the tile's rows. */
__device__ inline void put_row_sums(float *rows, float upper, float lower) {
    upper = lane_sum<QUARTERS>(upper), lower = lane_sum<QUARTERS>(lower);
    rows += lane_index() / QUARTERS;
    if (lane_index() % QUARTERS == 0) rows[0] = upper, rows[HALF_ROWS] = lower;
}

} // namespace sluice
