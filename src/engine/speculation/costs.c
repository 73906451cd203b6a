#include "engine/speculation/costs.h"

#include "base/sizes.h"

/* In rounds. */
enum {
    PLAIN_LASTS = 8,  /* as a measure for others */
    DUE_AFTER = 256,  /* a cost that is in use is then measured again */
    LOST_AFTER = 2048 /* one that is not may have been unlucky, and gets another chance */
};

static const float GUESSED_PASS = 0.1f;
static const float GUESSED_GROWTH = 0.125f; /* the cost goes as this power of the rows */

static bool is_known(const sl_costs *costs, const sl_samples *samples, uint64_t lasts) {
    return samples->count > 1 && costs->round - samples->taken <= lasts;
}

/* The lower of two, or the median of three: one outlier has no effect. */
static float typical(const sl_samples *samples) {
    const float *values = samples->values;
    float low = SL_MIN(values[0], values[1]), high = SL_MAX(values[0], values[1]);
    return samples->count < SL_KEPT_SAMPLES ? low : SL_MAX(low, SL_MIN(high, values[2]));
}

static void add_sample(const sl_costs *costs, sl_samples *samples, double value, uint64_t lasts) {
    if (costs->round - samples->taken > lasts) samples->count = 0;
    memmove(samples->values + 1, samples->values, sizeof samples->values - sizeof(float));
    samples->values[0] = (float)value;
    samples->count = SL_MIN(samples->count + 1, SL_KEPT_SAMPLES);
    samples->taken = costs->round;
}

float sl_pass_cost(const sl_costs *costs, int runs) {
    const sl_samples *pass = &costs->by_runs[runs].pass;
    return is_known(costs, pass, LOST_AFTER) ? typical(pass) : GUESSED_PASS;
}

float sl_rung_cost(const sl_costs *costs, int runs, int rung) {
    const sl_samples *rungs = costs->by_runs[runs].rungs;
    int known = rung;
    while (known >= 0 && !is_known(costs, &rungs[known], LOST_AFTER)) known--;
    float cost = known < 0 ? 1 : SL_MAX(typical(&rungs[known]), 1);
    if (known == rung) return cost;
    int known_rows = known < 0 ? runs : sl_rung_rows(known);
    return cost * powf((float)sl_rung_rows(rung) / (float)known_rows, GUESSED_GROWTH);
}

/* Of a verifying round, or else SL_RUNGS. */
static int rung_of(sl_round round) {
    int rung = round.rows > round.runs ? 0 : SL_RUNGS;
    while (rung < SL_RUNGS && sl_rung_rows(rung) != round.rows) rung++;
    return rung;
}

static bool has_plain(const sl_costs *costs, int runs) {
    return costs->plain_runs == runs && is_known(costs, &costs->plain, PLAIN_LASTS);
}

bool sl_costs_need_plain(const sl_costs *costs, sl_round round) {
    if (has_plain(costs, round.runs)) return false;
    int rung = rung_of(round);
    if (round.passes && !is_known(costs, &costs->by_runs[round.runs].pass, DUE_AFTER)) return true;
    return rung < SL_RUNGS && !is_known(costs, &costs->by_runs[round.runs].rungs[rung], DUE_AFTER);
}

static void learn_plain(sl_costs *costs, int runs, double seconds) {
    if (costs->plain_runs != runs) costs->plain.count = 0;
    costs->plain_runs = runs;
    add_sample(costs, &costs->plain, seconds, PLAIN_LASTS);
}

static void learn_ratios(sl_costs *costs, sl_round round, double draft_seconds,
                         double step_seconds) {
    double plain = typical(&costs->plain);
    int rung = rung_of(round);
    if (round.passes)
        add_sample(costs, &costs->by_runs[round.runs].pass, draft_seconds / round.passes / plain,
                   LOST_AFTER);
    if (rung < SL_RUNGS)
        add_sample(costs, &costs->by_runs[round.runs].rungs[rung], step_seconds / plain,
                   LOST_AFTER);
}

/* In a series of verifying rounds each pays for settling the one before, which comes to the same as
 * paying for its own. A plain step that does so is no measure. */
void sl_costs_learn(sl_costs *costs, sl_round round, double draft_seconds, double step_seconds) {
    bool verified = round.rows > round.runs;
    if (!verified && !costs->settling && step_seconds > 0)
        learn_plain(costs, round.runs, step_seconds);
    if (has_plain(costs, round.runs)) learn_ratios(costs, round, draft_seconds, step_seconds);
    costs->settling = verified;
    costs->round++;
}
