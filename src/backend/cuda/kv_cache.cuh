/* The rows of the KV cache, in 16 or 8 bits, and their way into the fp16 tiles of attention.
 *
 * Eight-bit rows are widened where they land: of each two cells of a tile's row, the first receives
 * 16 codes and the second the row's scales, so one thread can turn the two into 16 halves. */
#pragma once

#include "backend/cuda/attention.cuh"

namespace sluice {

template <int WIDTH, sl_kv_type KV>
struct cache_rows {
    static constexpr bool BYTES = KV == SL_KV_8;
    static constexpr int TILE_CELLS = WIDTH / 8, CODE_CELLS = WIDTH / 16;
    static constexpr int CELLS = BYTES ? CODE_CELLS + 1 : TILE_CELLS, GROUP = WIDTH / SL_KV_GROUPS;
    static_assert(SL_KV_GROUPS * sizeof(__half) == sizeof(uint4), "a row's scales are one cell");

    using row = uint4[CELLS];

    /* The keys or values of a sequence's n-th page. */
    static __device__ row *page(const sl_attention &call, int slot, int n, int kind, int kv_head) {
        int64_t index = call.page_tables[int64_t(slot) * call.table_stride + n];
        return reinterpret_cast<row *>(call.cache) +
               ((index * call.kv_heads + kv_head) * 2 + kind - KEY) * PAGE;
    }

    /* By a whole warp. A value that is not finite makes its group's scale so. */
    static __device__ void write(row &to, const head_values<WIDTH> &head, float factor) {
        constexpr float LARGEST_CODE = 127;
#pragma unroll
        for (int i = 0; i < head.HELD; i++) {
            int dimension = i * WARP + lane_index();
            float value = head.v[i] * factor;
            if constexpr (BYTES) {
                float largest = __uint_as_float(lane_max<GROUP>(magnitude_bits(value)));
                __half scale = __float2half_ru(largest / LARGEST_CODE);
                reinterpret_cast<int8_t *>(to)[dimension] =
                    int8_t(largest > 0 ? __float2int_rn(value / __half2float(scale)) : 0);
                if (dimension % GROUP == 0)
                    reinterpret_cast<__half *>(to + CODE_CELLS)[dimension / GROUP] = scale;
            } else {
                reinterpret_cast<__half *>(to)[dimension] = __float2half(value);
            }
        }
    }

    /* The cell of a row that a tile's cell receives. */
    static __device__ int source_of(int cell) {
        return !BYTES ? cell : cell % 2 ? CODE_CELLS : cell / 2;
    }

    template <int THREADS, int ROWS>
    static __device__ void request(half_tile<ROWS, WIDTH> &tile, const row *from, int rows = ROWS) {
        tile.template request_column<THREADS, CELLS>(*from + source_of(threadIdx.x % TILE_CELLS),
                                                     rows);
    }

    /* By THREADS threads that have met since the tile arrived. */
    template <int THREADS, int ROWS>
    static __device__ void widen(half_tile<ROWS, WIDTH> &tile) {
        if constexpr (BYTES) {
            int pair = threadIdx.x % CODE_CELLS, first = threadIdx.x % THREADS / CODE_CELLS;
#pragma unroll 4
            for (int step = 0; step < ROWS; step += THREADS / CODE_CELLS) {
                uint4 &low = tile.cell(first + step, 2 * pair),
                      &high = tile.cell(first + step, 2 * pair + 1);
                int group = pair * 16 / GROUP;
                uint32_t scales = reinterpret_cast<uint32_t *>(&high)[group / 2];
                __half2 scale = __half2half2(__ushort_as_half(scales >> group % 2 * 16));
                uint4 codes = low;
                low = halves_of(codes.x, codes.y, scale);
                high = halves_of(codes.z, codes.w, scale);
            }
            if (THREADS == WARP)
                __syncwarp();
            else
                __syncthreads();
        }
    }

  private:
    /* As the low byte of 1024, a code becomes a half without a conversion. */
    static __device__ uint4 halves_of(uint32_t first, uint32_t second, __half2 scale) {
        auto two = [&](uint32_t codes, int selector) {
            uint32_t bits = __byte_perm(codes ^ 0x80808080, 0x64, selector);
            __half2 values =
                (reinterpret_cast<__half2 &>(bits) - __float2half2_rn(1024 + 128)) * scale;
            return reinterpret_cast<uint32_t &>(values);
        };
        return {two(first, 0x4140), two(first, 0x4342), two(second, 0x4140), two(second, 0x4342)};
    }
};

/* Calls use(cache_rows<...>{}) for the call's width and type. */
template <typename Use>
cudaError_t with_cache_rows(const sl_attention &call, Use use) {
    if (call.kv == SL_KV_8)
        return call.width == 256 ? use(cache_rows<256, SL_KV_8>{})
                                 : use(cache_rows<128, SL_KV_8>{});
    return call.width == 256 ? use(cache_rows<256, SL_KV_16>{}) : use(cache_rows<128, SL_KV_16>{});
}

} // namespace sluice
