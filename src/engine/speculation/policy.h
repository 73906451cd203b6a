/* Chooses whose drafts a round verifies, and how many, for the most tokens a second. */
#ifndef SL_ENGINE_SPECULATION_POLICY_H
#define SL_ENGINE_SPECULATION_POLICY_H

#include "engine/speculation/costs.h"
#include "engine/speculation/odds.h"

/* The network (MTP or DFlash) costs time, and drafts for all sequences at once. Lookup is free. */
typedef enum { SL_NETWORK, SL_LOOKUP, SL_DRAFTERS } sl_drafter_role;

/* What a sequence could verify, and what it is to. */
typedef struct {
    sl_promise promises[SL_DRAFTERS];
    int length;
    sl_drafter_role drafter;
} sl_bid;

/* Set the first three members, and zero the rest. */
typedef struct {
    int fixed_length; /* or 0 */
    int most_rows;    /* in a round, unless the length is fixed */
    bool in_one_pass; /* the network drafts any length at once, and not a token at a time */

    sl_costs costs;
    float probe_debt; /* in plain steps */
    bool probe_hit;
} sl_policy;

/* Whether so many sequences leave room for any draft. */
bool sl_policy_has_room(const sl_policy *policy, int runs);

/* Sets each bid's `length` and `drafter`, and returns how many tokens the network is to draft. That
 * can be a probe: one token that nobody verifies, and that the draw shows right or wrong. */
int sl_policy_choose(const sl_policy *policy, sl_bid *bids, int runs);

typedef struct {
    int runs, rows, network_length;
    bool probed, probe_hit; /* none of the network's drafts was verified; most were right */
    double draft_seconds, step_seconds;
} sl_round_report;

void sl_policy_learn(sl_policy *policy, const sl_round_report *report);

#endif
