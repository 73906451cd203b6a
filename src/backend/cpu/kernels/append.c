/* Rounds a token's key and value, and stores them in their page. */
#include "backend/cpu/kernels/pages.h"

#define PEAK_HALF 0x1p15f /* what the largest magnitude of a key or value is scaled to */

/* Fills the padded width of `scaled` with finite values, and returns their scale. */
static float bring_into_range(const float *values, int width, float *scaled) {
    int padded = sl_padded_width(width);
    for (int i = 0; i < padded; i += LANES) v_store(scaled + i, v_load_some(values + i, width - i));
    float peak = peak_of(scaled, padded);
    for (int i = 0; i < padded; i += LANES)
        v_store(scaled + i, isfinite(peak) ? v_load(scaled + i) * (PEAK_HALF / peak) : (vfloat){0});
    return peak / PEAK_HALF;
}

/* These two put a token's items, which are halves or codes, in their tiles. */
SL_INLINE void put_key(void *tiles, int index, const void *items, int padded, size_t item_bytes) {
    char *row = (char *)tiles + (key_tile(padded, index) + index % TILE_ROWS) * item_bytes;
    for (size_t at = 0; at < padded * item_bytes; at += item_bytes)
        memcpy(row + at * TILE_ROWS, (const char *)items + at, item_bytes);
}

SL_INLINE void put_value(void *tiles, size_t index, const void *items, int padded,
                         size_t item_bytes) {
    for (int i = 0; i < padded; i += TILE_ROWS)
        memcpy((char *)tiles + (value_tile(padded, i) + index * TILE_ROWS) * item_bytes,
               (const char *)items + i * item_bytes, TILE_ROWS * item_bytes);
}

static void append_halves(uint16_t *tiles, int index, const float *key, const float *value,
                          int padded) {
    uint16_t halves[SL_MAX_HEAD_WIDTH];
    for (int i = 0; i < padded; i += LANES) v_store_f16(halves + i, v_load(key + i));
    put_key(tiles, index, halves, padded, sizeof halves[0]);
    for (int i = 0; i < padded; i += LANES) v_store_f16(halves + i, v_load(value + i));
    put_value(tiles, index, halves, padded, sizeof halves[0]);
}

/* Returns the step. */
static float round_to_bytes(const float *values, int count, int8_t *codes) {
    vfloat peaks = v_splat(LEAST_PEAK);
    for (int i = 0; i < count; i += LANES)
        peaks = v_max(peaks, v_abs(v_load_some(values + i, count - i)));
    float step = v_largest(peaks) / INT8_MAX;
    for (int i = 0; i < count; i += LANES) /* the next group overwrites any excess */
        v_store_bytes(codes + i, (vint)(v_load_some(values + i, count - i) / step + SL_ROUNDER));
    return step;
}

static void append_bytes(sl_kv_bytes *page, int index, const float *key, const float *value,
                         int padded) {
    int8_t key_codes[SL_MAX_HEAD_WIDTH + LANES], value_codes[SL_MAX_HEAD_WIDTH + LANES];
    int width = step_width(padded);
    for (int group = 0, at = 0; group < SL_KV_GROUPS; group++, at += width) {
        page->key_steps[group][index] = round_to_bytes(key + at, width, key_codes + at);
        page->value_steps[group][index] = round_to_bytes(value + at, width, value_codes + at);
    }
    put_key(page->codes, index, key_codes, padded, 1);
    put_value(page->codes, index, value_codes, padded, 1);
}

void SL_SIMD_NAME(sl_append)(sl_kv_type type, sl_kv_head *head, int index, const float *key,
                             const float *value, int width) {
    float scaled_key[SL_MAX_HEAD_WIDTH], scaled_value[SL_MAX_HEAD_WIDTH];
    head->key_scales[index] = bring_into_range(key, width, scaled_key);
    head->value_scales[index] = bring_into_range(value, width, scaled_value);
    if (type == SL_KV_8)
        append_bytes((void *)head->halves, index, scaled_key, scaled_value, sl_padded_width(width));
    else
        append_halves(head->halves, index, scaled_key, scaled_value, sl_padded_width(width));
}
