#include "engine/speculation/costs.h"

#include "base/sizes.h"

/* In rounds. */
enum {
    SHORTEST_RUN = 16, /* that an engine is expected to have left */
    PLAIN_LASTS = 8,   /* as a measure for others */
    DUE_AFTER = 256,   /* a cost that is in use is then measured again */
    LOST_AFTER = 2048  /* one that is not may have been unlucky, and gets another chance */
};

static const float GUESSED_PASS = 0.1f;
static const float JUMP = 2;               /* times a known cost */
static const float LEAST_POWER = 0.125f;   /* of the rows, that a guess grows with */
static const float LONGEST_RECORDING = 16; /* the first step can be slow for other reasons too */

static bool is_known(const sl_costs *costs, const sl_samples *samples, uint64_t lasts) {
    return samples->count > 1 && costs->round - samples->taken <= lasts;
}

/* Whatever disturbs a step only makes it slower. */
static float least(const sl_samples *samples) {
    float value = samples->values[0];
    for (int i = 1; i < samples->count; i++) value = SL_MIN(value, samples->values[i]);
    return value;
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
    return is_known(costs, pass, LOST_AFTER) ? least(pass) : GUESSED_PASS;
}

/* Goes on from the nearest known rung below, at half the power of the rows that it has reached. */
static float guessed_cost(const sl_costs *costs, int runs, int rung) {
    const sl_samples *rungs = costs->by_runs[runs].rungs;
    int known = rung - 1;
    while (known >= 0 && !is_known(costs, &rungs[known], LOST_AFTER)) known--;
    float rows = (float)sl_rung_rows(rung);
    if (known < 0) return powf(rows / (float)runs, LEAST_POWER);
    float cost = SL_MAX(least(&rungs[known]), 1), known_rows = (float)sl_rung_rows(known);
    float power = logf(cost) / logf(known_rows / (float)runs) / 2;
    return cost * powf(rows / known_rows, SL_MAX(power, LEAST_POWER));
}

float sl_rung_cost(const sl_costs *costs, int runs, int rung) {
    const sl_samples *samples = &costs->by_runs[runs].rungs[rung];
    if (is_known(costs, samples, LOST_AFTER)) return SL_MAX(least(samples), 1);
    /* An engine is likely to run for about as long again. */
    float share = samples->count ? 0 : 1 / (float)(costs->round + SHORTEST_RUN);
    return guessed_cost(costs, runs, rung) + share * costs->recording;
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

static bool is_due(const sl_costs *costs, const sl_samples *samples) {
    return samples->doubted || !is_known(costs, samples, DUE_AFTER);
}

bool sl_costs_need_plain(const sl_costs *costs, sl_round round) {
    if (has_plain(costs, round.runs)) return false;
    int rung = rung_of(round);
    if (round.passes && is_due(costs, &costs->by_runs[round.runs].pass)) return true;
    return rung < SL_RUNGS && is_due(costs, &costs->by_runs[round.runs].rungs[rung]);
}

static void learn_plain(sl_costs *costs, int runs, double seconds) {
    if (costs->plain_runs != runs) costs->plain.count = 0;
    costs->plain_runs = runs;
    add_sample(costs, &costs->plain, seconds, PLAIN_LASTS);
    if (costs->round != 1 || !has_plain(costs, runs)) return;
    float excess = costs->plain.values[1] / least(&costs->plain) - 1;
    costs->recording = SL_MIN(excess, LONGEST_RECORDING);
}

/* A cost that looks too high is no longer tried, and so would stay. Before a jump is believed,
 * plain steps must show that it was not the whole device that slowed down. */
static void learn_ratio(sl_costs *costs, int runs, sl_samples *samples, double seconds) {
    if (!has_plain(costs, runs)) return;
    double ratio = seconds / least(&costs->plain);
    bool jumped = is_known(costs, samples, LOST_AFTER) && ratio > JUMP * least(samples);
    if (jumped && !samples->doubted)
        costs->plain.count = 0;
    else
        add_sample(costs, samples, ratio, LOST_AFTER);
    samples->doubted = jumped;
}

/* In a series of verifying rounds each pays for settling the one before, which comes to the same as
 * paying for its own. A plain step that does so is no measure. */
void sl_costs_learn(sl_costs *costs, sl_round round, double draft_seconds, double step_seconds) {
    bool verified = round.rows > round.runs;
    if (!verified && !costs->settling && step_seconds > 0)
        learn_plain(costs, round.runs, step_seconds);
    int rung = rung_of(round);
    if (rung < SL_RUNGS)
        learn_ratio(costs, round.runs, &costs->by_runs[round.runs].rungs[rung], step_seconds);
    if (round.passes)
        learn_ratio(costs, round.runs, &costs->by_runs[round.runs].pass,
                    draft_seconds / round.passes);
    costs->settling = verified;
    costs->round++;
}
