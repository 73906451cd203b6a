/* Single elements of gdn_rows in host memory, and the gates made of them. */
#ifndef GDN_ELEMENTS_H
#define GDN_ELEMENTS_H

#include "base/half.h"
#include "gdn/call.h"

#include <math.h>

static inline size_t gdn_element_bytes(gdn_type type) {
    return type == GDN_F32 ? sizeof(float) : sizeof(uint16_t);
}

static inline int64_t gdn_head_start(const gdn_rows *rows, int row, int head) {
    return row * rows->row_stride + head * rows->head_stride;
}

static inline void *gdn_element_address(const gdn_rows *rows, int64_t index) {
    return (char *)rows->data + index * gdn_element_bytes(rows->type);
}

static inline float gdn_element(const gdn_rows *rows, int64_t index) {
    if (rows->type == GDN_F32) return ((const float *)rows->data)[index];
    uint16_t half = ((const uint16_t *)rows->data)[index];
    return rows->type == GDN_F16 ? sl_f16_to_f32(half) : sl_bf16_to_f32(half);
}

static inline void gdn_set_element(const gdn_rows *rows, int64_t index, float value) {
    if (rows->type == GDN_F32)
        ((float *)rows->data)[index] = value;
    else
        ((uint16_t *)rows->data)[index] =
            rows->type == GDN_F16 ? sl_f32_to_f16(value) : sl_f32_to_bf16(value);
}

static inline float gdn_g_at(const gdn_rule *rule, int row, int head) {
    if (!rule->g.data) return 0;
    float g = gdn_element(&rule->g, gdn_head_start(&rule->g, row, head));
    if (!rule->decay_rate) return g;
    g += rule->dt_bias[head];
    return rule->decay_rate[head] * (g > GDN_SOFTPLUS_LINEAR_FROM ? g : log1pf(expf(g)));
}

static inline float gdn_beta_at(const gdn_rule *rule, int row, int head) {
    float beta = 1;
    if (rule->beta.data) beta = gdn_element(&rule->beta, gdn_head_start(&rule->beta, row, head));
    if (rule->flags & GDN_BETA_IS_LOGIT) beta = 1 / (1 + expf(-beta));
    return rule->flags & GDN_DOUBLE_BETA ? 2 * beta : beta;
}

#endif
