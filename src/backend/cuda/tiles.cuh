/* The tile of each weight type: exactly the file's bits, moved to where lanes want them.
 *
 * A tile has 16 rows. Lane 4g + t of a warp owns quarter t of rows g and g + 8: two "shares". Each
 * tile type says how a share is filled from a file's row, and how it is read back. */
#pragma once

#include "backend/cuda/layout.h"
#include "base/cuda/warp.cuh"
#include "weights/blocks.h"

#include <type_traits>

namespace sluice {

using namespace gpu;

constexpr int QUARTERS = 4, HALF_ROWS = SL_TILE_ROWS / 2;
constexpr int QUANT_SHARE = SL_QUANT_TILE_COLUMNS / QUARTERS;

/* Which share: the lane, and 0 for its upper row or 1 for its lower. */
struct share_place {
    int lane, half;

    __device__ int quarter() const { return lane % QUARTERS; }
    __device__ int row_pair() const { return lane / QUARTERS; }
};

/* WORDS words for each share, in the register order of a tensor-core operand, so that a warp reads
 * them in 16-byte loads without conflicts. */
template <int WORDS>
struct share_words {
    uint4 cells[WORDS / 2][WARP];

    __device__ void put(share_place at, const uint32_t (&words)[WORDS]) {
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            reinterpret_cast<uint32_t *>(&cells[i / 2][at.lane])[i % 2 * 2 + at.half] = words[i];
    }

    __device__ void get(int lane, uint32_t (&upper)[WORDS], uint32_t (&lower)[WORDS]) const {
#pragma unroll
        for (int i = 0; i < WORDS; i += 2) {
            uint4 cell = cells[i / 2][lane];
            upper[i] = cell.x, lower[i] = cell.y, upper[i + 1] = cell.z, lower[i + 1] = cell.w;
        }
    }
};

/* A quantized share in registers. Value i is scale[i / GROUP] * code - min[i / GROUP], and the
 * tile's codes(words, n) gives codes 4n to 4n + 3 as bytes. A code may sit high in its byte, which
 * saves a shift; the scale then makes up for it exactly. */
template <int WORDS, int GROUP_VALUES>
struct quant_share {
    static constexpr int GROUP = GROUP_VALUES, GROUPS = QUANT_SHARE / GROUP;
    uint32_t words[WORDS];
    float scale[GROUPS], min[GROUPS];
};

constexpr uint32_t EACH_BYTE = 0x01010101;

/* Q4_K and Q5_K. A word has four codes of the share's first group in its low nibbles, and the top
 * four bits of four codes of the second in its high nibbles. Q5_K keeps each group's remaining bits
 * in one more word. */
template <int BITS>
struct k_tile {
    static constexpr int COLUMNS = SL_QUANT_TILE_COLUMNS, WORDS = 2 * BITS, NIBBLE_WORDS = 8;
    static constexpr bool QUANTIZED = true, SIGNED = false, HAS_MIN = true;
    using block = std::conditional_t<BITS == 4, sl_block_q4_k, sl_block_q5_k>;
    using share = quant_share<WORDS, 32>;

    share_words<WORDS> packed;
    uint16_t fields_low[WARP][2]; /* 24 bits a share: two scales, then two minimums */
    uint8_t fields_high[WARP][2];
    uint32_t d_dmin[HALF_ROWS][2];

    __device__ void fill(share_place at, const unsigned char *row, int column) {
        const block &from = reinterpret_cast<const block *>(row)[column / SL_K_VALUES];
        int first = 2 * at.quarter();
        uint32_t words[WORDS] = {};
#pragma unroll
        for (int i = 0; i < 32; i++) {
            uint32_t both = from.low[at.quarter() * 32 + i], byte = i % 4 * 8;
            if constexpr (BITS == 5) {
                uint32_t fifth = from.high[i] >> first, second = both >> 4 | (fifth & 2) << 3;
                both = (both & 15) | second >> 1 << 4;
                words[NIBBLE_WORDS] |= (fifth & 1) << (byte + i / 4);
                words[NIBBLE_WORDS + 1] |= (second & 1) << (byte + i / 4);
            }
            words[i / 4] |= both << byte;
        }
        packed.put(at, words);
        uint32_t fields = sl_k_scale(from.scales, first) | sl_k_scale(from.scales, first + 1) << 6 |
                          sl_k_min(from.scales, first) << 12 |
                          sl_k_min(from.scales, first + 1) << 18;
        fields_low[at.lane][at.half] = uint16_t(fields);
        fields_high[at.lane][at.half] = uint8_t(fields >> 16);
        if (at.quarter() == 0) d_dmin[at.row_pair()][at.half] = from.d | uint32_t(from.dmin) << 16;
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        packed.get(lane, shares[0].words, shares[1].words);
        uint32_t low = *reinterpret_cast<const uint32_t *>(fields_low[lane]);
        uint32_t high = *reinterpret_cast<const uint16_t *>(fields_high[lane]);
        uint2 factors = *reinterpret_cast<const uint2 *>(d_dmin[lane / QUARTERS]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t fields = __byte_perm(low, high, half ? 0x7532 : 0x7410);
            float2 d = unpack_halves(half ? factors.y : factors.x);
            shares[half].scale[0] = d.x * float(fields & 63);
            shares[half].scale[1] = d.x * float(fields >> 6 & 63) * (1.f / (1 << (8 - BITS)));
            shares[half].min[0] = d.y * float(fields >> 12 & 63);
            shares[half].min[1] = d.y * float(fields >> 18);
        }
    }

    static __device__ uint32_t codes(const uint32_t (&words)[WORDS], int n) {
        int group = n / NIBBLE_WORDS, i = n % NIBBLE_WORDS;
        uint32_t nibbles = words[i] & EACH_BYTE * (group ? 0xf0 : 0x0f);
        if constexpr (BITS == 5) {
            int bit = group ? 3 : 4;
            uint32_t rest = words[NIBBLE_WORDS + group];
            nibbles |= (i > bit ? rest >> (i - bit) : rest << (bit - i)) & EACH_BYTE << bit;
        }
        return nibbles;
    }
};

/* Q6_K. Three words hold a group of 16: twelve signed codes in the top six bits of their bytes, and
 * the last four in the bits left over. */
struct q6_tile {
    static constexpr int COLUMNS = SL_QUANT_TILE_COLUMNS, WORDS = 12;
    static constexpr bool QUANTIZED = true, SIGNED = true, HAS_MIN = false;
    using share = quant_share<WORDS, 16>;

    share_words<WORDS> packed;
    int8_t scales[WARP][2][share::GROUPS];
    uint16_t d[HALF_ROWS][2];

    __device__ void fill(share_place at, const unsigned char *row, int column) {
        const auto &from = reinterpret_cast<const sl_block_q6_k *>(row)[column / SL_K_VALUES];
        uint32_t words[WORDS] = {};
#pragma unroll
        for (int i = 0; i < QUANT_SHARE; i++) {
            uint32_t code = sl_q6_k_code(&from, at.quarter() * QUANT_SHARE + i) & 63;
            int first = i / 16 * 3, n = i % 16 / 4, byte = i % 4 * 8;
            if (n < 3) {
                words[first + n] |= code << 2 << byte;
                continue;
            }
#pragma unroll
            for (int piece = 0; piece < 3; piece++)
                words[first + piece] |= (code >> 2 * piece & 3) << byte;
        }
        packed.put(at, words);
        for (int group = 0; group < share::GROUPS; group++)
            scales[at.lane][at.half][group] = from.scales[at.quarter() * share::GROUPS + group];
        if (at.quarter() == 0) d[at.row_pair()][at.half] = from.d;
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        packed.get(lane, shares[0].words, shares[1].words);
        uint2 bytes = *reinterpret_cast<const uint2 *>(scales[lane]);
        float2 factors = unpack_halves(*reinterpret_cast<const uint32_t *>(d[lane / QUARTERS]));
#pragma unroll
        for (int group = 0; group < share::GROUPS; group++) {
            shares[0].scale[group] = factors.x * 0.25f * float(int8_t(bytes.x >> 8 * group));
            shares[1].scale[group] = factors.y * 0.25f * float(int8_t(bytes.y >> 8 * group));
        }
    }

    static __device__ uint32_t codes(const uint32_t (&words)[WORDS], int n) {
        const uint32_t *group = words + n / 4 * 3;
        constexpr uint32_t LOW = EACH_BYTE * 3;
        if (n % 4 < 3) return group[n % 4] & ~LOW;
        return (group[0] & LOW) * 4 + (group[1] & LOW) * 16 + (group[2] & LOW) * 64;
    }
};

struct q8_tile {
    static constexpr int COLUMNS = SL_QUANT_TILE_COLUMNS, WORDS = 16;
    static constexpr bool QUANTIZED = true, SIGNED = true, HAS_MIN = false;
    using share = quant_share<WORDS, SL_SMALL_VALUES>;

    share_words<WORDS> packed;
    uint16_t d[WARP][2][share::GROUPS];

    /* Only this type's rows can end inside a share, after `groups` groups. */
    __device__ void fill(share_place at, const unsigned char *row, int column, int groups) {
        const auto *from = reinterpret_cast<const sl_block_q8_0 *>(row) + column / SL_SMALL_VALUES;
        uint32_t words[WORDS] = {};
#pragma unroll
        for (int group = 0; group < share::GROUPS; group++) {
            if (group >= groups) break;
            d[at.lane][at.half][group] = from[group].d;
#pragma unroll
            for (int i = 0; i < SL_SMALL_VALUES; i++)
                words[group * 8 + i / 4] |= uint32_t(uint8_t(from[group].codes[i])) << i % 4 * 8;
        }
        packed.put(at, words);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        packed.get(lane, shares[0].words, shares[1].words);
        uint2 factors = *reinterpret_cast<const uint2 *>(d[lane]);
        float2 upper = unpack_halves(factors.x), lower = unpack_halves(factors.y);
        shares[0].scale[0] = upper.x, shares[0].scale[1] = upper.y;
        shares[1].scale[0] = lower.x, shares[1].scale[1] = lower.y;
    }

    static __device__ uint32_t codes(const uint32_t (&words)[WORDS], int n) {
        return words[n];
    }
};

template <sl_type TYPE>
struct float_tile {
    static constexpr int VALUE_BYTES = TYPE == SL_F32 ? 4 : 2, WORDS = 8;
    static constexpr int COLUMNS = QUARTERS * WORDS * 4 / VALUE_BYTES;
    static constexpr bool QUANTIZED = false;
    struct share {
        uint32_t words[WORDS];
    };

    share_words<WORDS> packed;

    __device__ void fill(share_place at, const unsigned char *row, int column) {
        uint32_t words[WORDS];
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            words[i] = reinterpret_cast<const uint32_t *>(row + column * VALUE_BYTES)[i];
        packed.put(at, words);
    }

    __device__ void read(int lane, share (&shares)[2]) const {
        packed.get(lane, shares[0].words, shares[1].words);
    }

    static __device__ float value(const share &from, int i) {
        if (TYPE == SL_F32) return __uint_as_float(from.words[i]);
        uint32_t pair = from.words[i / 2];
        if (TYPE == SL_BF16) return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
        return i % 2 ? unpack_halves(pair).y : unpack_halves(pair).x;
    }
};

static_assert(sizeof(k_tile<4>) == SL_TILE_ROWS * sizeof(sl_block_q4_k) &&
                  sizeof(k_tile<5>) == SL_TILE_ROWS * sizeof(sl_block_q5_k) &&
                  sizeof(q6_tile) == SL_TILE_ROWS * sizeof(sl_block_q6_k) &&
                  sizeof(q8_tile) == SL_TILE_ROWS * 8 * sizeof(sl_block_q8_0) &&
                  sizeof(float_tile<SL_F16>) == SL_FLOAT_TILE_BYTES,
              "a tile is as large as its weights are in the file");

template <typename Tile>
constexpr int SHARE_VALUES = Tile::COLUMNS / QUARTERS;

/* Values 4n to 4n + 3 of a share, exactly. */
template <typename Tile>
__device__ float4 share_values(const typename Tile::share &share, int n) {
    float v[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (Tile::QUANTIZED) {
            /* As the low byte of 2^23, a code becomes a float without a slow conversion. */
            constexpr uint32_t BIAS = Tile::SIGNED ? 128 : 0;
            uint32_t codes = Tile::codes(share.words, n) ^ EACH_BYTE * BIAS;
            float code =
                __uint_as_float(__byte_perm(codes, 0x4b000000, 0x7440 + i)) - (0x1p23f + BIAS);
            int group = 4 * n / Tile::share::GROUP;
            v[i] = Tile::HAS_MIN ? fmaf(share.scale[group], code, -share.min[group])
                                 : share.scale[group] * code;
        } else {
            v[i] = Tile::value(share, 4 * n + i);
        }
    }
    return {v[0], v[1], v[2], v[3]};
}

/* Calls use(tiles), with the part's tiles as an array of their type. */
#pragma nv_exec_check_disable
template <typename Use>
__host__ __device__ auto with_tiles(const sl_tiled_matrix &matrix, const sl_tiled_part &part,
                                    Use use) {
    void *tiles = matrix.tiles + part.offset;
    switch (part.type) {
    case SL_Q4_K:
        return use(static_cast<k_tile<4> *>(tiles));
    case SL_Q5_K:
        return use(static_cast<k_tile<5> *>(tiles));
    case SL_Q6_K:
        return use(static_cast<q6_tile *>(tiles));
    case SL_Q8_0:
        return use(static_cast<q8_tile *>(tiles));
    case SL_F16:
        return use(static_cast<float_tile<SL_F16> *>(tiles));
    case SL_BF16:
        return use(static_cast<float_tile<SL_BF16> *>(tiles));
    default:
        return use(static_cast<float_tile<SL_F32> *>(tiles));
    }
}

} // namespace sluice
