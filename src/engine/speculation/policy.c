#include "engine/speculation/policy.h"

#include "base/sizes.h"

/* The estimates are rough, so a round must promise this much of plain decode's speed. */
static const float LEAST_SPEEDUP = 1.05f;

/* Probes run up a debt, which every round pays off a little: it is the share of the time that they
 * can take in the long run. They stop at a limit, which is higher while they are hitting. */
static const float REPAID = 1.0f / 128, DEBT_LIMIT = 1, DEBT_LIMIT_AFTER_HIT = 2;

typedef struct {
    int network_length, drafts;
    float speedup;
} choice;

static int passes_for(const sl_policy *policy, int network_length) {
    return policy->in_one_pass ? network_length > 0 : network_length;
}

static int reach_of(const sl_bid *bid, sl_drafter_role drafter, int network_length) {
    int reach = bid->promises[drafter].reach;
    return drafter == SL_NETWORK ? SL_MIN(reach, network_length) : reach;
}

/* The drafter that promises the most with exactly `length` tokens, or SL_DRAFTERS. */
static sl_drafter_role best_at(const sl_bid *bid, int length, int network_length) {
    bool by_network = length <= reach_of(bid, SL_NETWORK, network_length);
    if (length > reach_of(bid, SL_LOOKUP, network_length))
        return by_network ? SL_NETWORK : SL_DRAFTERS;
    return by_network && bid->promises[SL_NETWORK].accepted[length] >
                             bid->promises[SL_LOOKUP].accepted[length]
               ? SL_NETWORK
               : SL_LOOKUP;
}

static float worth_of(const sl_bid *bid) {
    return bid->promises[bid->drafter].accepted[bid->length];
}

/* Gives one more row to the bid that gains most by it. False if none can use one. */
static bool deal_row(sl_bid *bids, int runs, int network_length, float *tokens) {
    sl_bid *winner = NULL;
    float most = -INFINITY;
    for (sl_bid *bid = bids; bid < bids + runs; bid++) {
        sl_drafter_role drafter = best_at(bid, bid->length + 1, network_length);
        if (drafter == SL_DRAFTERS) continue;
        float gain = bid->promises[drafter].accepted[bid->length + 1] - worth_of(bid);
        if (gain > most) most = gain, winner = bid;
    }
    if (!winner) return false;
    winner->drafter = best_at(winner, ++winner->length, network_length);
    *tokens += most;
    return true;
}

static void clear(sl_bid *bids, int runs) {
    for (int i = 0; i < runs; i++) bids[i].length = 0, bids[i].drafter = SL_LOOKUP;
}

/* Tries each rung that the drafts can fill. */
static choice best_rung(const sl_policy *policy, const float *rung_costs, sl_bid *bids, int runs,
                        int network_length, choice best) {
    float drafting = (float)passes_for(policy, network_length) * sl_pass_cost(&policy->costs, runs);
    float tokens = (float)runs;
    clear(bids, runs);
    for (int rung = 0, rows = runs; rung < SL_RUNGS && sl_rung_rows(rung) <= policy->most_rows;
         rung++) {
        if (sl_rung_rows(rung) <= runs) continue;
        for (; rows < sl_rung_rows(rung); rows++)
            if (!deal_row(bids, runs, network_length, &tokens)) return best;
        float speedup = tokens / (float)runs / (drafting + rung_costs[rung]);
        if (speedup > best.speedup) best = (choice){network_length, rows - runs, speedup};
    }
    return best;
}

/* How far the network's drafts are worth looking: until no further token is likely to count. */
static int useful_length(const sl_bid *bids, int runs) {
    const float unlikely = 0.02f;
    int length = 0;
    for (const sl_bid *bid = bids; bid < bids + runs; bid++) {
        const sl_promise *promise = &bid->promises[SL_NETWORK];
        while (length < promise->reach &&
               promise->accepted[length + 1] - promise->accepted[length] > unlikely)
            length++;
    }
    return length;
}

static choice best_choice(const sl_policy *policy, sl_bid *bids, int runs) {
    float rung_costs[SL_RUNGS] = {0};
    for (int rung = 0; rung < SL_RUNGS && sl_rung_rows(rung) <= policy->most_rows; rung++)
        if (sl_rung_rows(rung) > runs) rung_costs[rung] = sl_rung_cost(&policy->costs, runs, rung);
    choice best = {.speedup = LEAST_SPEEDUP};
    for (int length = 0, most = useful_length(bids, runs); length <= most; length++)
        best = best_rung(policy, rung_costs, bids, runs, length, best);
    return best;
}

static bool may_probe(const sl_policy *policy, const sl_bid *bids, int runs) {
    if (policy->probe_debt >= (policy->probe_hit ? DEBT_LIMIT_AFTER_HIT : DEBT_LIMIT)) return false;
    for (int i = 0; i < runs; i++)
        if (bids[i].promises[SL_NETWORK].reach) return true;
    return false;
}

static int choose_by_speed(const sl_policy *policy, sl_bid *bids, int runs) {
    choice best = best_choice(policy, bids, runs);
    int network_length = best.network_length ? best.network_length : may_probe(policy, bids, runs);
    sl_round round = {runs, runs + best.drafts, passes_for(policy, network_length)};
    clear(bids, runs);
    if (sl_costs_need_plain(&policy->costs, round)) return 0;
    float tokens = 0;
    for (int i = 0; i < best.drafts; i++) deal_row(bids, runs, best.network_length, &tokens);
    return network_length;
}

/* Until either has been right, the network is the better guess. */
static int choose_drafters(const sl_policy *policy, sl_bid *bids, int runs) {
    int network_length = 0;
    for (sl_bid *bid = bids; bid < bids + runs; bid++) {
        const sl_promise *network = &bid->promises[SL_NETWORK], *lookup = &bid->promises[SL_LOOKUP];
        bool by_network =
            network->reach && network->accepted[network->reach] >= lookup->accepted[lookup->reach];
        bid->drafter = by_network ? SL_NETWORK : SL_LOOKUP;
        bid->length = SL_MIN(bid->promises[bid->drafter].reach, policy->fixed_length);
        if (by_network) network_length = SL_MAX(network_length, bid->length);
    }
    return network_length;
}

bool sl_policy_has_room(const sl_policy *policy, int runs) {
    for (int rung = 0; rung < SL_RUNGS; rung++)
        if (sl_rung_rows(rung) > runs && sl_rung_rows(rung) <= policy->most_rows) return true;
    return policy->fixed_length;
}

int sl_policy_choose(const sl_policy *policy, sl_bid *bids, int runs) {
    return policy->fixed_length ? choose_drafters(policy, bids, runs)
                                : choose_by_speed(policy, bids, runs);
}

void sl_policy_learn(sl_policy *policy, const sl_round_report *report) {
    sl_round round = {report->runs, report->rows, passes_for(policy, report->network_length)};
    sl_costs_learn(&policy->costs, round, report->draft_seconds, report->step_seconds);
    policy->probe_debt = SL_MAX(policy->probe_debt - REPAID, 0);
    if (!report->probed) return;
    policy->probe_debt += sl_pass_cost(&policy->costs, report->runs);
    policy->probe_hit = report->probe_hit;
}
