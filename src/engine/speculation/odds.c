#include "engine/speculation/odds.h"

#include "base/sizes.h"

/* What is left of a trial's weight after a further token of its sequence, and in the pool after a
 * further draft. So they remember about 20 tokens and 500 drafts. */
static const float OWN_MEMORY = 0.95f, POOLED_MEMORY = 0.998f;
static const float OWN_PRIOR = 2, POOLED_PRIOR = 3; /* in trials */
static const float LASTING_MISSES = 6, RECENT_HIT = 0.25f;
static const float FORGOTTEN = 1e-4f; /* left to fade, a weight would become a slow denormal */

static int grade_of(int strength) {
    static const int LEAST_STRENGTH[SL_GRADES] = {0, 1, 2, 3, 4, 6, 8, 16, 30};
    int grade = SL_GRADES - 1;
    while (strength < LEAST_STRENGTH[grade]) grade--;
    return grade;
}

/* Corrects `rates` by the odds. Where those have few trials, a grade moves as the one below did. */
static void correct(float *rates, const sl_odds *odds, float weight) {
    float shift = 0;
    for (int grade = 0; grade < SL_GRADES; grade++) {
        float prior = SL_MIN(SL_MAX(rates[grade] + shift, 0), 1);
        float rate = (odds->hits[grade] + weight * prior) / (odds->trials[grade] + weight);
        shift = rate - rates[grade];
        rates[grade] = rate;
    }
}

sl_promise sl_promise_of(const sl_odds *own, const sl_odds *pooled, int strength, int reach) {
    sl_promise promise = {.reach = reach};
    if (!reach) return promise;
    float rates[SL_GRADES] = {0}, all_right = 1;
    correct(rates, pooled, POOLED_PRIOR);
    correct(rates, own, OWN_PRIOR);
    for (int i = 0; i < reach; i++) {
        all_right *= rates[grade_of(strength + i)];
        if (all_right < FORGOTTEN) all_right = 0;
        promise.accepted[i + 1] = promise.accepted[i] + all_right;
    }
    return promise;
}

static float faded(float weight, float memory) {
    return weight > FORGOTTEN ? weight * memory : 0;
}

static void fade(sl_odds *odds, int first_grade, float memory) {
    for (int grade = first_grade; grade < SL_GRADES; grade++) {
        odds->hits[grade] = faded(odds->hits[grade], memory);
        odds->trials[grade] = faded(odds->trials[grade], memory);
    }
}

static void add_trials(sl_odds *odds, int strength, int judged, int hits) {
    for (int i = 0; i < judged; i++) {
        int grade = grade_of(strength + i);
        odds->trials[grade]++;
        if (i < hits) odds->hits[grade]++;
    }
}

void sl_odds_learn(sl_odds *own, sl_odds *pooled, int strength, int judged, int hits) {
    fade(pooled, 0, POOLED_MEMORY);
    add_trials(pooled, strength, judged, hits);
    add_trials(own, strength, judged, hits);
}

/* A few misses of the first grade last until it has a hit, or a sequence whose drafts keep failing
 * would forget that between probes, and trust the pool again. */
void sl_odds_age(sl_odds *own, int tokens) {
    bool lasts = own->trials[0] < LASTING_MISSES && own->hits[0] < RECENT_HIT;
    fade(own, lasts ? 1 : 0, powf(OWN_MEMORY, (float)tokens));
}
