/* A warp's products of tiles with rows of inputs.
 *
 * Quantized tiles go through the integer tensor cores, so a group's dot product is exact however it
 * is arranged. Each quarter of a row of weights then has its own fp32 sum over groups and tiles,
 * and the four meet at the end as (first + third) + (second + fourth). That is why a row of inputs
 * gets the same bits from each class here. */
#pragma once

#include "backend/cuda/tile_inputs.cuh"

namespace sluice {

/* sums += codes * x, over the 16 values of one cell, or the 32 of two. */
#define SL_MULTIPLY(SHAPE, TYPE, OPERANDS, ...)                                                    \
    asm("mma.sync.aligned.m16n8" SHAPE ".row.col.s32." TYPE ".s8.s32 {%0,%1,%2,%3}," OPERANDS      \
        ", {%0,%1,%2,%3};"                                                                         \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : __VA_ARGS__)
#define SL_MULTIPLY_EITHER(SHAPE, OPERANDS, ...)                                                   \
    if (SIGNED)                                                                                    \
        SL_MULTIPLY(SHAPE, "s8", OPERANDS, __VA_ARGS__);                                           \
    else                                                                                           \
        SL_MULTIPLY(SHAPE, "u8", OPERANDS, __VA_ARGS__)

template <bool SIGNED>
__device__ void multiply_bytes(int (&sums)[4], uint2 codes, uint32_t x) {
    SL_MULTIPLY_EITHER("k16", "{%4,%5}, {%6}", "r"(codes.x), "r"(codes.y), "r"(x));
}

template <bool SIGNED>
__device__ void multiply_bytes(int (&sums)[4], uint2 first, uint2 second, uint32_t x0,
                               uint32_t x1) {
    SL_MULTIPLY_EITHER("k32", "{%4,%5,%6,%7}, {%8,%9}", "r"(first.x), "r"(first.y), "r"(second.x),
                       "r"(second.y), "r"(x0), "r"(x1));
}

#undef SL_MULTIPLY_EITHER
#undef SL_MULTIPLY

constexpr uint2 ONES = {EACH_BYTE, EACH_BYTE};

/* What the tensor cores found for one group of a lane's two shares and one row of inputs. */
template <typename Tile>
struct group_dots {
    /* Minimums for groups smaller than the inputs' need sums of their own. */
    static constexpr bool OWN_TOTALS = Tile::HAS_MIN && Tile::GROUP < fixed_quad::GROUP;
    int dots[4] = {}, totals[4] = {};

    /* `groups` is the steps and sums of the inputs under the shares. */
    __device__ void add_to(float (&sums)[2], const typename Tile::share (&shares)[2], int group,
                           float4 groups) const {
        bool second = group * Tile::GROUP >= fixed_quad::GROUP;
        float step = second ? groups.z : groups.x, total = second ? groups.w : groups.y;
        if (OWN_TOTALS) total = step * float(totals[0] * 256 + totals[1]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float dot = float(dots[2 * half] * 256 + dots[2 * half + 1]);
            sums[half] = fmaf(shares[half].scale[group] * step, dot, sums[half]);
            if (Tile::HAS_MIN) sums[half] = fmaf(-shares[half].min[group], total, sums[half]);
        }
    }
};

template <typename Share>
__device__ uint2 both_codes(const Share (&shares)[2], int n) {
    return {shares[0].codes(n), shares[1].codes(n)};
}

/* Each lane works on its own shares. For quantized tiles that takes one row of inputs: of the eight
 * columns, two have quarter t's planes in lane t's places and zeros elsewhere. */
template <typename Tile, int WIDTH>
class own_products {
  public:
    template <typename Ring>
    __device__ void add_next(Ring &ring, inputs_for<Tile, WIDTH> &inputs) {
        typename Tile::share shares[2];
        ring.wait();
        ring.template front<Tile>().read(lane_index(), shares);
        ring.pop();
#pragma unroll
        for (int row = 0; row < WIDTH; row++) add(sums[row], shares, inputs[row]);
    }

    /* Calls put(row of inputs, row of the tile, sum) once in the warp for each, and starts afresh.
     */
    template <typename Put>
    __device__ void finish(Put put) {
        bool lower = lane_index() & 2; /* lanes swap halves, so that one exchange serves both */
#pragma unroll
        for (int row = 0; row < WIDTH; row++) {
            float own = lower ? sums[row][1] : sums[row][0],
                  other = lower ? sums[row][0] : sums[row][1];
            float sum = lane_sum<2>(own + __shfl_xor_sync(ALL_LANES, other, 2));
            if (lane_index() % 2 == 0) put(row, lane_index() / QUARTERS + lower * HALF_ROWS, sum);
            sums[row][0] = sums[row][1] = 0;
        }
    }

  private:
    float sums[WIDTH][2] = {};

    static __device__ void add(float (&sums)[2], const typename Tile::share (&shares)[2],
                               one_row &inputs) {
        constexpr int GROUP_CELLS = Tile::GROUP / fixed_quad::CELL;
        int quarter = lane_index() % QUARTERS, plane = lane_index() / QUARTERS;
        float4 groups = inputs.groups[quarter];
#pragma unroll
        for (int group = 0; group < Tile::GROUPS; group++) {
            group_dots<Tile> found;
#pragma unroll
            for (int cell = group * GROUP_CELLS; cell < (group + 1) * GROUP_CELLS; cell++) {
                uint4 x = plane / 2 == quarter ? inputs.cell(cell, plane) : uint4{};
                auto codes = [&](int n) { return both_codes(shares, 4 * cell + n); };
                multiply_bytes<Tile::SIGNED>(found.dots, codes(0), codes(1), x.x, x.y);
                multiply_bytes<Tile::SIGNED>(found.dots, codes(2), codes(3), x.z, x.w);
                if (!found.OWN_TOTALS) continue;
                multiply_bytes<true>(found.totals, ONES, ONES, x.x, x.y);
                multiply_bytes<true>(found.totals, ONES, ONES, x.z, x.w);
            }
            found.add_to(sums, shares, group, groups);
        }
    }

    static __device__ void add(float (&sums)[2], const typename Tile::share (&shares)[2],
                               float_row &inputs) {
#pragma unroll
        for (int n = 0; n < SHARE_VALUES<Tile> / 4; n++) {
            float4 x = inputs.quads[n][lane_index() % QUARTERS];
#pragma unroll
            for (int half = 0; half < 2; half++)
                sums[half] = dot(share_values<Tile>(shares[half], n), x, sums[half]);
        }
    }
};

/* Four lanes divide each of their shares among them, so the eight columns are free for four rows of
 * inputs, and lane t gets the dot products of row t. It needs the scales of all four quarters. */
template <typename Tile, int WIDTH>
class wide_products {
  public:
    template <typename Ring>
    __device__ void add_next(Ring &ring, fixed_inputs<WIDTH> &inputs) {
        typename Tile::share own[2], shares[2];
        int t = lane_index() % QUARTERS;
        ring.wait();
        const Tile &tile = ring.template front<Tile>();
        tile.read(lane_index(), own);
#pragma unroll
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            tile.read(lane_index() - t + quarter, shares);
            tile.read_across(lane_index() - t + quarter, t, shares);
            if (quarter == QUARTERS - 1) ring.pop();
            borrow_factors(shares, own, quarter);
#pragma unroll
            for (int set = 0; set < SETS; set++)
                add(sums[set][quarter], shares, inputs[set].planes[quarter][lane_index()],
                    inputs[set].groups[quarter][t]);
        }
    }

    /* Calls use(set of four rows, half of the tile, the lane's sum), and starts afresh. */
    template <typename Use>
    __device__ void take(Use use) {
#pragma unroll
        for (int set = 0; set < SETS; set++)
#pragma unroll
            for (int half = 0; half < 2; half++) {
                auto &of = sums[set];
                use(set, half, (of[0][half] + of[2][half]) + (of[1][half] + of[3][half]));
                of[0][half] = of[1][half] = of[2][half] = of[3][half] = 0;
            }
    }

    /* As in own_products. */
    template <typename Put>
    __device__ void finish(Put put) {
        take([&](int set, int half, float sum) {
            put(set * four_rows::ROWS + lane_index() % QUARTERS,
                lane_index() / QUARTERS + half * HALF_ROWS, sum);
        });
    }

  private:
    static constexpr int SETS = WIDTH / four_rows::ROWS;
    float sums[SETS][QUARTERS][2] = {};

    /* From the quarter's owner, which is cheaper than decoding them in every lane. */
    static __device__ void borrow_factors(typename Tile::share (&to)[2],
                                          const typename Tile::share (&own)[2], int quarter) {
#pragma unroll
        for (int half = 0; half < 2; half++)
#pragma unroll
            for (int group = 0; group < Tile::GROUPS; group++) {
                auto borrow = [&](float value) {
                    return __shfl_sync(ALL_LANES, value, quarter, QUARTERS);
                };
                to[half].scale[group] = borrow(own[half].scale[group]);
                if (Tile::HAS_MIN) to[half].min[group] = borrow(own[half].min[group]);
            }
    }

    static __device__ void add(float (&sums)[2], const typename Tile::share (&shares)[2],
                               uint4 cells, float4 groups) {
        const uint32_t x[] = {cells.x, cells.y, cells.z, cells.w};
        auto codes = [&](int cell) { return both_codes(shares, 4 * cell); };
#pragma unroll
        for (int group = 0; group < Tile::GROUPS; group++) {
            group_dots<Tile> found;
            if constexpr (Tile::GROUP == fixed_quad::CELL)
                multiply_bytes<Tile::SIGNED>(found.dots, codes(group), x[group]);
            else
                multiply_bytes<Tile::SIGNED>(found.dots, codes(2 * group), codes(2 * group + 1),
                                             x[2 * group], x[2 * group + 1]);
            if (found.OWN_TOTALS) multiply_bytes<true>(found.totals, ONES, x[group]);
            found.add_to(sums, shares, group, groups);
        }
    }
};

template <typename Tile, int WIDTH>
using tile_products = std::conditional_t<(Tile::QUANTIZED && WIDTH > 1), wide_products<Tile, WIDTH>,
                                         own_products<Tile, WIDTH>>;

} // namespace sluice
