#include "backend/cpu/routing.h"

/* An insertion sort, whose strict comparison leaves the earlier of equal scores ahead. */
static void find_best(const float *scores, int count, int used, int32_t *best) {
    for (int expert = 0; expert < count; expert++) {
        int rank = SL_MIN(expert, used);
        for (; rank > 0 && scores[expert] > scores[best[rank - 1]]; rank--)
            if (rank < used) best[rank] = best[rank - 1];
        if (rank < used) best[rank] = expert;
    }
}

static bool all_finite(const float *scores, int count) {
    for (int i = 0; i < count; i++)
        if (!isfinite(scores[i])) return false;
    return true;
}

sl_mixture sl_choose_experts(const sl_shape *shape, const float *scores, int32_t *experts) {
    int count = shape->experts.count, used = shape->experts.used;
    find_best(scores, count, used, experts);
    sl_mixture mixture = {.shared = shape->ffn ? 1 / (1 + expf(-scores[count])) : 0};
    float total = all_finite(scores, sl_router_outputs(shape)) ? 0 : NAN;
    for (int rank = 0; rank < used; rank++)
        total += mixture.routed[rank] = expf(scores[experts[rank]] - scores[experts[0]]);
    for (int rank = 0; rank < used; rank++) mixture.routed[rank] /= total;
    return mixture;
}

int sl_line_up(const sl_shape *shape, const int32_t *experts, int choices, int *places,
               sl_row_group *groups) {
    int rows[SL_MAX_EXPERTS] = {0}, next[SL_MAX_EXPERTS] = {0}, group_count = 0;
    for (int i = 0; i < choices; i++) rows[experts[i]]++;
    for (int expert = 0, first = 0; expert < shape->experts.count; first += rows[expert++]) {
        next[expert] = first;
        for (int done = 0; done < rows[expert]; done += SL_PRODUCT_ROWS)
            groups[group_count++] =
                (sl_row_group){expert, first + done, SL_MIN(SL_PRODUCT_ROWS, rows[expert] - done)};
    }
    for (int i = 0; i < choices; i++) places[i] = next[experts[i]]++;
    return group_count;
}
