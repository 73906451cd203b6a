/* What tiles are made of: ways to pack a share's codes, and places for its scales.
 *
 * A tile has 16 rows. Lane 4g + t of a warp owns quarter t of rows g and g + 8: two "shares". */
#pragma once

#include "backend/cuda/layout.h"
#include "base/cuda/warp.cuh"
#include "weights/blocks.h"
#include "weights/iq3_grid.h"

#include <type_traits>

namespace sluice {

using namespace gpu;

constexpr int QUARTERS = 4, HALF_ROWS = SL_TILE_ROWS / 2;
constexpr int QUANT_SHARE = SL_SPAN_COLUMNS / QUARTERS;
constexpr uint32_t EACH_BYTE = 0x01010101;

/* Which share: the lane, and 0 for its upper row or 1 for its lower. */
struct share_place {
    int lane, half;

    __device__ int quarter() const { return lane % QUARTERS; }
};

/* WORDS words for each share, in the register order of a tensor-core operand. Cells are permuted so
 * that a warp meets no bank conflict, whether it reads its own shares or reads across. */
template <int WORDS>
struct share_words {
    uint4 cells[WORDS / 2][WARP];

    /* Words 2n and 2n + 1, each of the lane's upper share and then of its lower. */
    __device__ const uint4 &cell(int lane, unsigned n) const { return cells[n][place(lane, n)]; }

    /* Word i of the lane's upper share, and of its lower. */
    __device__ const uint2 &pair(int lane, unsigned i) const {
        return reinterpret_cast<const uint2 *>(&cell(lane, i / 2))[i % 2];
    }

    __device__ void put(share_place at, const uint32_t *words) {
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            reinterpret_cast<uint32_t *>(
                &cells[i / 2][place(at.lane, i / 2)])[i % 2 * 2 + at.half] = words[i];
    }

    __device__ void get(int lane, uint32_t *upper, uint32_t *lower) const {
#pragma unroll
        for (int i = 0; i < WORDS; i += 2) {
            uint4 both = cell(lane, i / 2);
            upper[i] = both.x, lower[i] = both.y, upper[i + 1] = both.z, lower[i + 1] = both.w;
        }
    }

  private:
    static __device__ int place(int lane, int cell) {
        return lane ^ (lane >> 2 & 2) ^ (cell & 1);
    }
};

/* A T for each share, or with LANES of 4 for each row. A lane's two come in one load. */
template <typename T, int LANES = 1>
struct share_field {
    struct alignas(2 * sizeof(T)) pair {
        T of[2];
    };
    pair pairs[WARP / LANES];

    __device__ void put(share_place at, T value) {
        if (at.lane % LANES == 0) pairs[at.lane / LANES].of[at.half] = value;
    }

    __device__ pair get(int lane) const { return pairs[lane / LANES]; }
};

template <typename T>
using row_field = share_field<T, QUARTERS>;

/* Four numbers of six bits for each share. */
struct six_bit_fields {
    share_field<uint16_t> low;
    share_field<uint8_t> high;

    __device__ void put(share_place at, int a, int b, int c, int d) {
        uint32_t fields = a | b << 6 | c << 12 | d << 18;
        low.put(at, uint16_t(fields));
        high.put(at, uint8_t(fields >> 16));
    }

    __device__ uint32_t get(int lane, int half, int n) const {
        uint32_t fields = __byte_perm(reinterpret_cast<const uint32_t &>(low.pairs[lane]),
                                      reinterpret_cast<const uint16_t &>(high.pairs[lane]),
                                      half ? 0x7532 : 0x7410);
        return n == 3 ? fields >> 18 : fields >> 6 * n & 63;
    }
};

/* A packing holds a share's 64 codes in WORDS words. put(words, i, code) adds one, and
 * get(words, n) gives codes 4n to 4n + 3 as bytes. A code may sit high in its byte, which saves a
 * shift; unit(i) is then what one step of code i's byte is worth.
 *
 * across(i, t) says what to put in place of word i so that get(words, 4c) gives quad 4c + t. That
 * lets four lanes divide one share among them. */
struct word_source {
    unsigned index, shift;
};

__device__ inline uint32_t move_bit(uint32_t word, int from, int to) {
    return from > to ? word >> (from - to) : word << (to - from);
}

/* Codes of four or five bits. A word has four codes of the first 32 in its low nibbles, and the top
 * four bits of four of the second 32 in its high nibbles. Each 32's remaining bits fill a word. */
template <int BITS>
struct nibble_codes {
    static constexpr int WORDS = 2 * BITS, NIBBLE_WORDS = 8;
    static constexpr bool SIGNED = false;

    static constexpr __device__ float unit(int i) { return i < 32 ? 1 : 1.f / (1 << (8 - BITS)); }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        int second = i / 32, n = i % 32 / 4, byte = i % 4 * 8;
        words[n] |= (second ? code >> (BITS - 4) << 4 : code & 15) << byte;
        if constexpr (BITS == 5)
            words[NIBBLE_WORDS + second] |= (second ? code & 1 : code >> 4) << (byte + n);
    }

    static __device__ word_source across(unsigned i, unsigned t) {
        return i < NIBBLE_WORDS ? word_source{i + t, 0} : word_source{i, t};
    }

    static __device__ uint32_t get(const uint32_t *words, int n) {
        int second = n / NIBBLE_WORDS, i = n % NIBBLE_WORDS, bit = second ? 3 : 4;
        uint32_t codes = words[i] & EACH_BYTE * (second ? 0xf0 : 0x0f);
        if constexpr (BITS == 5)
            codes |= move_bit(words[NIBBLE_WORDS + second], i, bit) & EACH_BYTE << bit;
        return codes;
    }
};

/* Nibbles that stand for the levels of IQ4_NL or MXFP4, as codes with LEVEL_CENTRE added. A byte
 * permute looks up four nibbles in a table of eight magnitudes, and gives zero for those whose top
 * bit is set. So each sign has a table, and one of the two lookups is zero. */
constexpr int LEVEL_CENTRE = 128;

template <sl_type TYPE>
struct level_codes {
    static constexpr int WORDS = 8;
    static constexpr bool SIGNED = false;

    static constexpr __device__ float unit(int) { return 1; }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        words[i / 8] |= code << i % 8 * 4;
    }

    static __device__ word_source across(unsigned i, unsigned t) { return {i + t / 2, t % 2 * 16}; }

    static __device__ uint32_t get(const uint32_t *words, int n) {
        uint32_t nibbles = words[n / 2] >> n % 2 * 16;
        uint32_t first = look_up<0>(nibbles), last = look_up<8>(nibbles ^ 0x8888);
        return EACH_BYTE * LEVEL_CENTRE + (TYPE == SL_MXFP4 ? first - last : last - first);
    }

  private:
    static constexpr __device__ uint32_t magnitudes(int first) {
        constexpr int IQ4[] = SL_IQ4_LEVELS, MXFP4[] = SL_MXFP4_LEVELS;
        uint32_t word = 0;
        for (int i = 0; i < 4; i++) {
            int level = (TYPE == SL_MXFP4 ? MXFP4 : IQ4)[first + i];
            word |= (level < 0 ? -level : level) << 8 * i;
        }
        return word;
    }

    template <int FIRST>
    static __device__ uint32_t look_up(uint32_t nibbles) {
        /* threadIdx.y is 0. It keeps the word in a register; a constant is set up for every use. */
        return permute_bytes(magnitudes(FIRST) + threadIdx.y, magnitudes(FIRST + 4), nibbles);
    }

    /* __byte_perm would clear the top bit of each selector. */
    static __device__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
        uint32_t bytes;
        asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
        return bytes;
    }
};

/* Codes of two bits, or signed codes of three. A word has the low bits of 16, and each 32's signs
 * fill a further word. */
template <int BITS>
struct short_codes {
    static constexpr int WORDS = 2 * BITS, LOW_WORDS = 4, LOWEST_BIT = BITS == 3 ? 5 : 0;
    static constexpr bool SIGNED = BITS == 3;

    static constexpr __device__ float unit(int) { return 1.f / (1 << LOWEST_BIT); }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        int n = i / 4, byte = i % 4 * 8;
        words[n / 4] |= (code & 3) << (byte + n % 4 * 2);
        if constexpr (SIGNED) words[LOW_WORDS + n / 8] |= (code >> 2 & 1) << (byte + n % 8);
    }

    static __device__ word_source across(unsigned i, unsigned t) {
        return {i, i < LOW_WORDS ? 2 * t : t};
    }

    static __device__ uint32_t get(const uint32_t *words, int n) {
        uint32_t codes = move_bit(words[n / 4], n % 4 * 2, LOWEST_BIT) & EACH_BYTE * 3
                                                                             << LOWEST_BIT;
        if constexpr (SIGNED)
            codes |= move_bit(words[LOW_WORDS + n / 8], n % 8, 7) & EACH_BYTE << 7;
        return codes;
    }
};

/* Signed codes of six bits, high in their bytes. Their top four bits lie as in nibble_codes, and
 * each 16's remaining bits fill a word. */
struct six_bit_codes {
    static constexpr int WORDS = 12, NIBBLE_WORDS = 8;
    static constexpr bool SIGNED = true;

    static constexpr __device__ float unit(int) { return 0.25f; }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        int n = i / 4, byte = i % 4 * 8;
        words[n % NIBBLE_WORDS] |= (code >> 2 & 15) << (byte + n / NIBBLE_WORDS * 4);
        words[NIBBLE_WORDS + n / 4] |= (code & 3) << (byte + n % 4 * 2);
    }

    static __device__ word_source across(unsigned i, unsigned t) {
        return i < NIBBLE_WORDS ? word_source{i + t, 0} : word_source{i, 2 * t};
    }

    static __device__ uint32_t get(const uint32_t *words, int n) {
        return (move_bit(words[n % NIBBLE_WORDS], n / NIBBLE_WORDS * 4, 4) & EACH_BYTE * 0xf0) |
               (move_bit(words[NIBBLE_WORDS + n / 4], n % 4 * 2, 2) & EACH_BYTE * 0x0c);
    }
};

struct byte_codes {
    static constexpr int WORDS = 16;
    static constexpr bool SIGNED = true;

    static constexpr __device__ float unit(int) { return 1; }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        words[i / 4] |= (code & 255) << i % 4 * 8;
    }

    static __device__ word_source across(unsigned i, unsigned t) { return {i + t, 0}; }

    static __device__ uint32_t get(const uint32_t *words, int n) { return words[n]; }
};

static __device__ const uint32_t IQ3_GRID[SL_IQ3_POINTS] = SL_IQ3_GRID;

/* IQ3_S, whose code is its quad's point with its own sign above. Four words have the points' low
 * bytes and two the signs. The points' ninth bits are half a word, which the tile keeps apart. */
struct grid_codes {
    static constexpr int WORDS = 6, SIGNS = 4, NINTH_BITS = 6, SIGN_BIT = 9;
    static constexpr bool SIGNED = true;

    static constexpr __device__ float unit(int) { return 1; }

    static __device__ void put(uint32_t *words, int i, uint32_t code) {
        int n = i / 4;
        words[n / 4] |= (code & 255) << n % 4 * 8;
        words[SIGNS + n / 8] |= code >> SIGN_BIT << (i % 4 * 8 + n % 8);
        words[NINTH_BITS] |= (code >> 8 & 1) << n;
    }

    static __device__ word_source across(unsigned i, unsigned t) {
        return {i, i < SIGNS ? 8 * t : t};
    }

    static __device__ uint32_t get(const uint32_t *words, int n) {
        uint32_t point =
            (words[n / 4] >> n % 4 * 8 & 255) | (move_bit(words[NINTH_BITS], n, 8) & 256);
        /* An odd byte is negated by flipping its other seven bits. */
        return __ldg(IQ3_GRID + point) ^ (words[SIGNS + n / 8] >> n % 8 & EACH_BYTE) * 0xfe;
    }
};

} // namespace sluice
