/* The tile of each weight type: exactly the file's bits, moved to where lanes want them.
 *
 * fill(place, row, column, columns) takes the share that begins at `column` from a file's row of
 * `columns` values, and read(lane, shares) gives a lane's two shares back. */
#pragma once

#include "backend/cuda/tile_parts.cuh"
#include "base/cuda/mma.cuh"

namespace sluice {

/* A quantized tile is one span wide. Value i of a share is scale * code - min, with the scale and
 * min of group i / GROUP. */
template <typename Codes, int GROUP_VALUES, bool MIN>
struct quant_tile {
    static constexpr int COLUMNS = SL_SPAN_COLUMNS, GROUP = GROUP_VALUES;
    static constexpr int GROUPS = QUANT_SHARE / GROUP;
    static constexpr bool QUANTIZED = true, SIGNED = Codes::SIGNED, HAS_MIN = MIN;

    struct share {
        uint32_t words[Codes::WORDS + 1]; /* see grid_codes */
        float scale[GROUPS], min[GROUPS];

        __device__ uint32_t codes(int n) const { return Codes::get(words, n); }
    };

    share_words<Codes::WORDS> packed;

    /* After read(lane, shares): makes codes(4c) give quad 4c + t instead. Other quads are lost. */
    __device__ void read_across(int lane, int t, share (&shares)[2]) const {
#pragma unroll
        for (int i = 0; i < Codes::WORDS; i++) {
            word_source from = Codes::across(i, t);
            uint2 pair =
                packed.pair(lane, from.index); /* those that no quad 4c uses are not loaded */
            shares[0].words[i] = pair.x >> from.shift, shares[1].words[i] = pair.y >> from.shift;
        }
        for (share &half : shares) half.words[Codes::WORDS] >>= t;
    }

  protected:
    /* Returns the word that follows the packed ones. */
    template <typename CodeOf>
    __device__ uint32_t put_codes(share_place at, CodeOf code_of) {
        uint32_t words[Codes::WORDS + 1] = {};
#pragma unroll
        for (int i = 0; i < QUANT_SHARE; i++) Codes::put(words, i, code_of(i));
        packed.put(at, words);
        return words[Codes::WORDS];
    }

    /* factors_of(half, group) gives a scale and a min. */
    template <typename FactorsOf>
    __device__ void get(int lane, share (&shares)[2], FactorsOf factors_of) const {
        packed.get(lane, shares[0].words, shares[1].words);
        shares[0].words[Codes::WORDS] = shares[1].words[Codes::WORDS] = 0;
#pragma unroll
        for (int half = 0; half < 2; half++)
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                float2 factors = factors_of(half, group);
                shares[half].scale[group] = factors.x * Codes::unit(group * GROUP);
                shares[half].min[group] = factors.y;
            }
    }
};

template <typename Block>
__device__ const Block &k_block(const void *row, int column) {
    return static_cast<const Block *>(row)[column / SL_K_VALUES];
}

__device__ inline float half_value(uint32_t bits, int index = 0) {
    return index ? unpack_halves(bits).y : unpack_halves(bits).x;
}

/* The factors of scale * (code - CENTRE). */
template <int CENTRE>
__device__ float2 centred(float scale) {
    return {scale, scale * CENTRE};
}

/* Q4_K and Q5_K */
template <int BITS>
struct k_tile : quant_tile<nibble_codes<BITS>, 32, true> {
    using block = std::conditional_t<BITS == 4, sl_block_q4_k, sl_block_q5_k>;
    six_bit_fields fields; /* two scales, then two minimums */
    row_field<uint32_t> d_dmin;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const block &from = k_block<block>(row, column);
        int first = 2 * at.quarter();
        this->put_codes(at, [&](int i) {
            int code = from.low[at.quarter() * 32 + i % 32] >> i / 32 * 4 & 15;
            if constexpr (BITS == 5) code |= (from.high[i % 32] >> (first + i / 32) & 1) << 4;
            return code;
        });
        fields.put(at, sl_k_scale(from.scales, first), sl_k_scale(from.scales, first + 1),
                   sl_k_min(from.scales, first), sl_k_min(from.scales, first + 1));
        d_dmin.put(at, from.d | uint32_t(from.dmin) << 16);
    }

    __device__ void read(int lane, typename k_tile::share (&shares)[2]) const {
        auto factors = d_dmin.get(lane);
        this->get(lane, shares, [&](int half, int group) {
            float2 d = unpack_halves(factors.of[half]);
            return float2{d.x * float(fields.get(lane, half, group)),
                          d.y * float(fields.get(lane, half, 2 + group))};
        });
    }
};

struct q6_k_tile : quant_tile<six_bit_codes, 16, false> {
    share_field<uint32_t> scales;
    row_field<uint16_t> d;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const auto &from = k_block<sl_block_q6_k>(row, column);
        put_codes(at, [&](int i) { return sl_q6_k_code(&from, at.quarter() * QUANT_SHARE + i); });
        uint32_t bytes;
        memcpy(&bytes, from.scales + at.quarter() * GROUPS, sizeof bytes);
        scales.put(at, bytes);
        d.put(at, from.d);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto bytes = scales.get(lane);
        auto factors = d.get(lane);
        get(lane, shares, [&](int half, int group) {
            return float2{half_value(factors.of[half]) * int8_t(bytes.of[half] >> 8 * group), 0};
        });
    }
};

struct q3_k_tile : quant_tile<short_codes<3>, 16, false> {
    static constexpr int SCALE_BIAS = 32;
    six_bit_fields scales;
    row_field<uint16_t> d;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const auto &from = k_block<sl_block_q3_k>(row, column);
        put_codes(at, [&](int i) { return sl_q3_k_code(&from, at.quarter() * QUANT_SHARE + i); });
        auto scale = [&](int n) {
            return sl_q3_k_scale(&from, at.quarter() * GROUPS + n) + SCALE_BIAS;
        };
        scales.put(at, scale(0), scale(1), scale(2), scale(3));
        d.put(at, from.d);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto factors = d.get(lane);
        get(lane, shares, [&](int half, int group) {
            int scale = int(scales.get(lane, half, group)) - SCALE_BIAS;
            return float2{half_value(factors.of[half]) * scale, 0};
        });
    }
};

struct q2_k_tile : quant_tile<short_codes<2>, 16, true> {
    share_field<uint32_t> scales;
    row_field<uint32_t> d_dmin;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const auto &from = k_block<sl_block_q2_k>(row, column);
        put_codes(at, [&](int i) { return sl_two_bits(from.low, at.quarter() * QUANT_SHARE + i); });
        uint32_t bytes;
        memcpy(&bytes, from.scales + at.quarter() * GROUPS, sizeof bytes);
        scales.put(at, bytes);
        d_dmin.put(at, from.d | uint32_t(from.dmin) << 16);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto bytes = scales.get(lane);
        auto factors = d_dmin.get(lane);
        get(lane, shares, [&](int half, int group) {
            float2 d = unpack_halves(factors.of[half]);
            uint32_t both = bytes.of[half] >> 8 * group;
            return float2{d.x * float(both & 15), d.y * float(both >> 4 & 15)};
        });
    }
};

struct iq4_xs_tile : quant_tile<level_codes<SL_IQ4_NL>, 32, true> {
    static constexpr int SCALE_BITS = 6, FIRST_SCALE_BIT = 16;
    row_field<uint64_t> d_scales;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const auto &from = k_block<sl_block_iq4_xs>(row, column);
        put_codes(at,
                  [&](int i) { return sl_nibble(from.low[2 * at.quarter() + i / 32], i % 32); });
        uint64_t bits = from.d;
        for (int n = 0; n < QUARTERS * GROUPS; n++)
            bits |= uint64_t(sl_iq4_xs_scale(&from, n) & 63) << (FIRST_SCALE_BIT + n * SCALE_BITS);
        d_scales.put(at, bits);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto bits = d_scales.get(lane);
        int first = FIRST_SCALE_BIT + lane % QUARTERS * GROUPS * SCALE_BITS;
        get(lane, shares, [&](int half, int group) {
            uint32_t own = uint32_t(bits.of[half] >> first);
            int scale = int(own << (32 - (group + 1) * SCALE_BITS)) >> (32 - SCALE_BITS);
            return centred<LEVEL_CENTRE>(half_value(uint32_t(bits.of[half])) * scale);
        });
    }
};

struct iq3_s_tile : quant_tile<grid_codes, 32, false> {
    share_field<uint16_t> ninth_bits;
    share_field<uint8_t> scales;
    row_field<uint16_t> d;

    __device__ void fill(share_place at, const void *row, int column, int) {
        const auto &from = k_block<sl_block_iq3_s>(row, column);
        uint32_t rest = put_codes(at, [&](int i) {
            int index = at.quarter() * QUANT_SHARE + i, sign = from.signs[index / 8] >> i % 8 & 1;
            return sl_iq3_s_point(&from, index / 4) | sign << grid_codes::SIGN_BIT;
        });
        ninth_bits.put(at, uint16_t(rest));
        scales.put(at, from.scales[at.quarter()]);
        d.put(at, from.d);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto rest = ninth_bits.get(lane);
        auto nibbles = scales.get(lane);
        auto factors = d.get(lane);
        get(lane, shares, [&](int half, int group) {
            shares[half].words[grid_codes::NINTH_BITS] = rest.of[half];
            int scale = 2 * (nibbles.of[half] >> 4 * group & 15) + 1;
            return float2{half_value(factors.of[half]) * scale, 0};
        });
    }
};

/* A share of the types with blocks of 32 is two blocks, and a row can end after the first. */
template <typename Block>
struct block_pair {
    Block of[2] = {};

    __device__ block_pair(const void *row, int column, int columns) {
        const Block *from = static_cast<const Block *>(row) + column / SL_SMALL_VALUES;
        of[0] = from[0];
        if (column + SL_SMALL_VALUES < columns) of[1] = from[1];
    }

    __device__ int code(int i) const {
        const Block &block = of[i / SL_SMALL_VALUES];
        int at = i % SL_SMALL_VALUES;
        if constexpr (std::is_same_v<Block, sl_block_q8_0>)
            return block.codes[at];
        else if constexpr (std::is_same_v<Block, sl_block_q5_0> ||
                           std::is_same_v<Block, sl_block_q5_1>)
            return sl_nibble(block.low, at) | (block.high >> at & 1) << 4;
        else
            return sl_nibble(block.low, at);
    }
};

/* Q8_0, Q4_0, Q5_0 and IQ4_NL: value = d * (code - CENTRE) */
template <typename Block, typename Codes, int CENTRE = 0>
struct scaled_tile : quant_tile<Codes, SL_SMALL_VALUES, CENTRE != 0> {
    share_field<uint32_t> d;

    __device__ void fill(share_place at, const void *row, int column, int columns) {
        block_pair<Block> from(row, column, columns);
        this->put_codes(at, [&](int i) { return from.code(i); });
        d.put(at, from.of[0].d | uint32_t(from.of[1].d) << 16);
    }

    __device__ void read(int lane, typename scaled_tile::share (&shares)[2]) const {
        auto factors = d.get(lane);
        this->get(lane, shares, [&](int half, int group) {
            return centred<CENTRE>(half_value(factors.of[half], group));
        });
    }
};

/* Q4_1 and Q5_1 */
template <typename Block, int BITS>
struct offset_tile : quant_tile<nibble_codes<BITS>, SL_SMALL_VALUES, true> {
    share_field<uint32_t> d, offset;

    __device__ void fill(share_place at, const void *row, int column, int columns) {
        block_pair<Block> from(row, column, columns);
        this->put_codes(at, [&](int i) { return from.code(i); });
        d.put(at, from.of[0].d | uint32_t(from.of[1].d) << 16);
        offset.put(at, from.of[0].offset | uint32_t(from.of[1].offset) << 16);
    }

    __device__ void read(int lane, typename offset_tile::share (&shares)[2]) const {
        auto scales = d.get(lane), offsets = offset.get(lane);
        this->get(lane, shares, [&](int half, int group) {
            return float2{half_value(scales.of[half], group), -half_value(offsets.of[half], group)};
        });
    }
};

struct mxfp4_tile : quant_tile<level_codes<SL_MXFP4>, SL_SMALL_VALUES, true> {
    share_field<uint16_t> exponents;

    __device__ void fill(share_place at, const void *row, int column, int columns) {
        block_pair<sl_block_mxfp4> from(row, column, columns);
        put_codes(at, [&](int i) { return from.code(i); });
        exponents.put(at, uint16_t(from.of[0].exponent | from.of[1].exponent << 8));
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        auto bytes = exponents.get(lane);
        get(lane, shares, [&](int half, int group) {
            return centred<LEVEL_CENTRE>(
                __uint_as_float(sl_mxfp4_scale_bits(bytes.of[half] >> 8 * group & 255)));
        });
    }
};

/* Four of these make a span: the n-th has the n-th 16 values of each quarter. */
template <sl_type TYPE>
struct float_tile {
    static constexpr int COLUMNS = SL_STEP_COLUMNS, VALUE_BYTES = TYPE == SL_F32 ? 4 : 2;
    static constexpr int WORDS = COLUMNS / QUARTERS * VALUE_BYTES / 4;
    static constexpr bool QUANTIZED = false;

    struct share {
        uint32_t words[WORDS];

        __device__ float value(int i) const {
            if (TYPE == SL_F32) return __uint_as_float(words[i]);
            uint32_t pair = words[i / 2];
            if (TYPE == SL_BF16) return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
            return half_value(pair, i % 2);
        }
    };

    share_words<WORDS> packed;

    __device__ void fill(share_place at, const void *row, int column, int) {
        packed.put(at, static_cast<const uint32_t *>(row) + column * VALUE_BYTES / 4);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        packed.get(lane, shares[0].words, shares[1].words);
    }
};

template <typename Tile>
constexpr int SHARE_VALUES = Tile::COLUMNS / QUARTERS;

/* Where a share of the n-th tile of a row begins. */
template <typename Tile>
__device__ int first_column(int n, int quarter) {
    constexpr int SPAN_TILES = SL_SPAN_COLUMNS / Tile::COLUMNS;
    return n / SPAN_TILES * SL_SPAN_COLUMNS + quarter * QUANT_SHARE +
           n % SPAN_TILES * SHARE_VALUES<Tile>;
}

/* Values 4n to 4n + 3 of a share, exactly. */
template <typename Tile>
__device__ float4 share_values(const typename Tile::share &share, int n) {
    float v[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (Tile::QUANTIZED) {
            /* As the low byte of 2^23, a code becomes a float without a slow conversion. */
            constexpr uint32_t BIAS = Tile::SIGNED ? 128 : 0;
            uint32_t codes = share.codes(n) ^ EACH_BYTE * BIAS;
            float code =
                __uint_as_float(__byte_perm(codes, 0x4b000000, 0x7440 + i)) - (0x1p23f + BIAS);
            int group = 4 * n / Tile::GROUP;
            float scale = share.scale[group];
            v[i] = Tile::HAS_MIN ? fmaf(scale, code, -share.min[group]) : scale * code;
        } else {
            v[i] = share.value(4 * n + i);
        }
    }
    return {v[0], v[1], v[2], v[3]};
}

/* The same values times a power of two, rounded once to fp16. For speed a code is read as a
 * subnormal half, so that one permute serves two. */
template <typename Tile>
__device__ uint2 share_halves(const typename Tile::share &share, int n, float factor) {
    if constexpr (Tile::QUANTIZED) {
        constexpr uint32_t BIAS = Tile::SIGNED ? 128 : 0;
        static_assert(!Tile::SIGNED || !Tile::HAS_MIN, "the offset must be exact");
        int group = 4 * n / Tile::GROUP;
        float scale = share.scale[group] * (factor * 0x1p24f);
        float offset =
            Tile::SIGNED ? share.scale[group] * (factor * BIAS) : share.min[group] * factor;
        uint32_t codes = share.codes(n) ^ EACH_BYTE * BIAS;
        auto pair = [&](int selectors) {
            float2 code = unpack_halves(__byte_perm(codes, 0, selectors));
            return pack_halves(fmaf(scale, code.x, -offset), fmaf(scale, code.y, -offset));
        };
        return {pair(0x4140), pair(0x4342)};
    } else {
        return pack_halves(share_values<Tile>(share, n) * factor);
    }
}

/* The tile's n-th 16 columns in operand order (see layout.h), times `factor` and in fp16. */
template <typename Tile>
__device__ left_operand as_operand(const typename Tile::share (&shares)[2], int n, float factor) {
    uint2 upper = share_halves<Tile>(shares[0], n, factor);
    uint2 lower = share_halves<Tile>(shares[1], n, factor);
    return {{upper.x, lower.x, upper.y, lower.y}};
}

/* `Block` is how the file stores `VALUES` of the tile's weights. */
template <typename Tile, typename Block, int VALUES>
__host__ __device__ Tile *checked_tiles(void *tiles) {
    static_assert(sizeof(Tile) == SL_TILE_ROWS * Tile::COLUMNS / VALUES * sizeof(Block),
                  "a tile is as large as its weights are in the file");
    return static_cast<Tile *>(tiles);
}

/* Calls use(tiles), with `tiles` as an array of the type's tile. */
#pragma nv_exec_check_disable
template <typename Use>
__host__ __device__ __forceinline__ auto with_tiles(sl_type type, void *tiles, Use use) {
#define SL_CASE(TYPE, BLOCK, VALUES, ...)                                                          \
    case TYPE:                                                                                     \
        return use(checked_tiles<__VA_ARGS__, BLOCK, VALUES>(tiles))
#define SL_LARGE(TYPE, BLOCK, ...) SL_CASE(TYPE, BLOCK, SL_K_VALUES, __VA_ARGS__)
#define SL_SMALL(TYPE, BLOCK, ...) SL_CASE(TYPE, BLOCK, SL_SMALL_VALUES, __VA_ARGS__)
    switch (type) {
        SL_LARGE(SL_Q2_K, sl_block_q2_k, q2_k_tile);
        SL_LARGE(SL_Q3_K, sl_block_q3_k, q3_k_tile);
        SL_LARGE(SL_Q4_K, sl_block_q4_k, k_tile<4>);
        SL_LARGE(SL_Q5_K, sl_block_q5_k, k_tile<5>);
        SL_LARGE(SL_Q6_K, sl_block_q6_k, q6_k_tile);
        SL_LARGE(SL_IQ3_S, sl_block_iq3_s, iq3_s_tile);
        SL_LARGE(SL_IQ4_XS, sl_block_iq4_xs, iq4_xs_tile);
        SL_SMALL(SL_Q4_0, sl_block_q4_0, scaled_tile<sl_block_q4_0, nibble_codes<4>, 8>);
        SL_SMALL(SL_Q5_0, sl_block_q5_0, scaled_tile<sl_block_q5_0, nibble_codes<5>, 16>);
        SL_SMALL(SL_Q8_0, sl_block_q8_0, scaled_tile<sl_block_q8_0, byte_codes>);
        SL_SMALL(SL_IQ4_NL, sl_block_q4_0,
                 scaled_tile<sl_block_q4_0, level_codes<SL_IQ4_NL>, LEVEL_CENTRE>);
        SL_SMALL(SL_Q4_1, sl_block_q4_1, offset_tile<sl_block_q4_1, 4>);
        SL_SMALL(SL_Q5_1, sl_block_q5_1, offset_tile<sl_block_q5_1, 5>);
        SL_SMALL(SL_MXFP4, sl_block_mxfp4, mxfp4_tile);
        SL_CASE(SL_F16, uint16_t, 1, float_tile<SL_F16>);
        SL_CASE(SL_BF16, uint16_t, 1, float_tile<SL_BF16>);
    default:
        return use(checked_tiles<float_tile<SL_F32>, float, 1>(tiles));
    }
#undef SL_SMALL
#undef SL_LARGE
#undef SL_CASE
}

template <typename Pointer>
using tile_of = std::remove_pointer_t<Pointer>;

} // namespace sluice
