/* The forms that a mat-vec's inputs take in shared memory, each for the columns under one tile.
 *
 * Quantized weights meet 16-bit fixed-point inputs, as a high and a low plane of signed bytes, with
 * a step for each 32 values. Unquantized weights meet fp32. */
#pragma once

#include "backend/cuda/plan.h"
#include "backend/cuda/tiles.cuh"

namespace sluice {

/* Four neighbouring inputs in fixed point. A whole warp makes them, from neighbouring quads. A
 * value that is not finite makes the step so, and with it every output. */
struct fixed_quad {
    static constexpr int GROUP = 32, CELL = 16;
    uint32_t high, low;
    float2 group; /* the value of one step, and the group's sum */

    __device__ explicit fixed_quad(float4 x) {
        constexpr float STEPS = 127 * 256;
        /* Adding 1.5 * 2^23 rounds to an integer; 128 more lets the low byte be signed. */
        constexpr float ROUNDER = 0x1.8p23f + 128;
        uint32_t bits = lane_max<GROUP / 4>(largest_magnitude(x));
        float step = __uint_as_float(max(bits, magnitude_bits(1e-30f))) * (1 / STEPS);
        float4 fixed = multiply_add(x, __fdividef(1, step), {ROUNDER, ROUNDER, ROUNDER, ROUNDER});
        uint32_t first = __byte_perm(__float_as_uint(fixed.x), __float_as_uint(fixed.y), 0x5140);
        uint32_t second = __byte_perm(__float_as_uint(fixed.z), __float_as_uint(fixed.w), 0x5140);
        high = __byte_perm(first, second, 0x7632);
        low = __byte_perm(first, second, 0x5410) ^ EACH_BYTE * 0x80;
        /* Of the rounded values, so that a minimum takes back the error that its code adds. */
        float steps =
            (fixed.x - ROUNDER) + (fixed.y - ROUNDER) + (fixed.z - ROUNDER) + (fixed.w - ROUNDER);
        group = {step, step * lane_sum<GROUP / 4>(steps)};
    }
};

/* One row. Column 2q of the tensor cores' operand has quarter q's high plane, and 2q + 1 its low.
 */
struct one_row {
    uint4 planes[QUANT_SHARE / fixed_quad::CELL][2 * QUARTERS];
    float4 groups[QUARTERS];

    /* Sixteen bytes of a column, permuted against bank conflicts. */
    __device__ uint4 &cell(int index, int plane) {
        return planes[index][plane ^ (index & 1) ^ (index & 2) << 1];
    }

    __device__ void put(int, unsigned column, const fixed_quad &quad) {
        int index = column % QUANT_SHARE / fixed_quad::CELL, plane = column / QUANT_SHARE * 2;
        int word = column % fixed_quad::CELL / 4;
        reinterpret_cast<uint32_t *>(&cell(index, plane))[word] = quad.high;
        reinterpret_cast<uint32_t *>(&cell(index, plane + 1))[word] = quad.low;
        if (column % fixed_quad::GROUP == 0)
            reinterpret_cast<float2 *>(groups)[column / fixed_quad::GROUP] = quad.group;
    }
};

/* Four rows. Column 2r has row r's high plane, and 2r + 1 its low. */
struct four_rows {
    static constexpr int ROWS = 4;
    uint4 planes[QUARTERS][WARP]; /* for lane 4g + t, quad t of each cell of column g */
    float4 groups[QUARTERS][ROWS];

    __device__ void put(int row, unsigned column, const fixed_quad &quad) {
        int quarter = column / QUANT_SHARE, within = column % QUANT_SHARE;
        int lane = 2 * row * QUARTERS + within % fixed_quad::CELL / 4;
        int cell = within / fixed_quad::CELL;
        reinterpret_cast<uint32_t *>(&planes[quarter][lane])[cell] = quad.high;
        reinterpret_cast<uint32_t *>(&planes[quarter][lane + QUARTERS])[cell] = quad.low;
        if (column % fixed_quad::GROUP == 0)
            reinterpret_cast<float2 *>(&groups[quarter][row])[within / fixed_quad::GROUP] =
                quad.group;
    }
};

static_assert(sizeof(one_row) == SL_MATVEC_INPUT_BYTES &&
                  sizeof(four_rows) == four_rows::ROWS * SL_MATVEC_INPUT_BYTES,
              "the plan must know their sizes");

struct float_row {
    float4 quads[SL_STEP_COLUMNS / QUARTERS / 4][QUARTERS];
};

/* All WIDTH rows under a tile. */
template <int WIDTH>
using fixed_inputs =
    std::conditional_t<WIDTH == 1, one_row[1], four_rows[SL_DIVIDE_UP(WIDTH, four_rows::ROWS)]>;

template <typename Tile, int WIDTH>
using inputs_for = std::conditional_t<Tile::QUANTIZED, fixed_inputs<WIDTH>, float_row[WIDTH]>;

/* Calls read(put), where put(row, column, four values, wanted) is called by whole warps and fills
 * the inputs under a row of the part's tiles. */
template <int WIDTH, typename Read>
__device__ void with_input_writer(const sl_tiled_part &part, void *inputs, Read read) {
    constexpr int SPAN_TILES = SL_SPAN_COLUMNS / SL_STEP_COLUMNS, SHARE = QUANT_SHARE / SPAN_TILES;
    if (part.tile_columns == SL_SPAN_COLUMNS)
        read([&](int row, unsigned column, float4 x, bool wanted) {
            fixed_quad quad(x);
            auto &to = static_cast<fixed_inputs<WIDTH> *>(inputs)[column / SL_SPAN_COLUMNS];
            if (wanted)
                to[row / four_rows::ROWS].put(row % four_rows::ROWS, column % SL_SPAN_COLUMNS,
                                              quad);
        });
    else
        read([&](int row, unsigned column, float4 x, bool wanted) {
            unsigned tile = column / SL_SPAN_COLUMNS * SPAN_TILES + column % QUANT_SHARE / SHARE;
            float_row &to = static_cast<float_row *>(inputs)[tile * WIDTH + row];
            if (wanted) to.quads[column % SHARE / 4][column / QUANT_SHARE % QUARTERS] = x;
        });
}

} // namespace sluice
