#include "backend/cpu/sampler.h"

#include <stdbool.h>

static bool outranks(sl_candidate a, sl_candidate b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

static void swap(sl_candidate *a, sl_candidate *b) {
    sl_candidate held = *a;
    *a = *b;
    *b = held;
}

/* Moves the fewest best candidates that weigh `wanted` to the front, with the worst of them last,
 * and counts them. It is a quickselect by weight. At least one is kept. */
static int keep_best(sl_candidate *list, int count, double wanted) {
    int low = 0, high = count; /* the last one to keep is in [low, high) */
    while (high - low > 1) {
        swap(&list[low + sl_scramble(low + high) % (high - low)], &list[high - 1]);
        int pivot = low;
        double ahead = 0;
        for (int i = low; i < high - 1; i++)
            if (outranks(list[i], list[high - 1])) {
                ahead += list[i].weight;
                swap(&list[i], &list[pivot++]);
            }
        swap(&list[pivot], &list[high - 1]);
        if (pivot > low && ahead >= wanted) {
            high = pivot;
            continue;
        }
        wanted -= ahead + list[pivot].weight;
        if (wanted <= 0) return pivot + 1;
        low = pivot + 1;
    }
    return high;
}

/* Lists the k best allowed tokens and counts them, or returns 0 if any logit is not finite.
 * Whenever the list has doubled it is cut back, and from then on most tokens fail a single
 * comparison. */
static int list_best(const sl_sampling *sampling, const float *logits, const uint32_t *seen,
                     const uint32_t *mask, int tokens, int k, sl_candidate *list) {
    int count = 0;
    float bar = NAN; /* no score is at or below it */
    for (int token = 0; token < tokens; token++) {
        if (!isfinite(logits[token])) return 0;
        float score = sl_penalized(sampling, logits[token], seen[token]);
        if (score <= bar || (mask && !sl_mask_allows(mask, token))) continue;
        list[count++] = (sl_candidate){.score = score, .weight = 1, .token = token};
        if (count - k < k) continue;
        count = keep_best(list, count, k);
        bar = list[count - 1].score;
    }
    return count > k ? keep_best(list, count, k) : count;
}

static float log_weight(const sl_sampling *sampling, float score, float best) {
    return score == best ? 0 : (score - best) / sampling->temperature; /* best may be infinite */
}

static int32_t draw(const sl_sampling *sampling, int position, const sl_candidate *list, int count,
                    float best) {
    sl_candidate winner = {.score = -INFINITY, .token = SL_NO_TOKEN};
    for (int i = 0; i < count; i++) {
        sl_candidate rival = list[i];
        if (rival.weight < sampling->min_p) continue;
        rival.score = log_weight(sampling, rival.score, best) +
                      sl_gumbel_noise(sampling->seed, position, rival.token);
        if (outranks(rival, winner)) winner = rival;
    }
    return winner.token;
}

int32_t sl_sample(const sl_sampling *sampling, int position, const float *logits,
                  const uint32_t *seen, const uint32_t *mask, int tokens, sl_candidate *scratch) {
    int k = sampling->temperature == 0 ? 1 : sampling->top_k > 0 ? sampling->top_k : tokens;
    int count = list_best(sampling, logits, seen, mask, tokens, k, scratch);
    if (count <= 1) return count ? scratch[0].token : SL_NO_TOKEN;

    float best = -INFINITY;
    for (int i = 0; i < count; i++)
        if (scratch[i].score > best) best = scratch[i].score;
    double total = 0;
    for (int i = 0; i < count; i++) {
        scratch[i].weight = expf(log_weight(sampling, scratch[i].score, best));
        total += scratch[i].weight;
    }
    if (sampling->top_p < 1) count = keep_best(scratch, count, sampling->top_p * total);
    return draw(sampling, position, scratch, count, best);
}
