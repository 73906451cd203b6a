/* A speculator without a model: replies are written in advance, its network is right by chance, and
 * time passes as it would on an invented device. The unit of time is a plain step of one reply. */
#ifndef TESTS_ENGINE_INVENTED_H
#define TESTS_ENGINE_INVENTED_H

#include "engine/speculation/speculator.h"
#include "support/check.h"

enum { MOST_RUNS = 32, PROMPT_TOKENS = 2000, MOST_TOKENS = 16384 };

typedef struct {
    double steps[6]; /* of 1 row, of up to 2, 4, 8, 16 and 32 */
    double pass;     /* of the network; 0 for none */
    bool in_one_pass;
    double recording; /* of a step, the first time for its runs and rows; a pass takes a tenth */
} invented_device;

typedef struct {
    int32_t tokens[MOST_TOKENS]; /* all different, unless a test repeats some */
    int count;
    double chance; /* that the network gets a token right */
    sl_speculation speculation;
} invented_reply;

typedef struct {
    invented_device device;
    double slowdown; /* of everything; it starts at 1 */
    double stalls;   /* the share of steps that take five times as long */
    sl_speculator speculator;
    sl_draft_counts counts[SL_DRAFT_SOURCES];
    invented_reply replies[MOST_RUNS];

    uint64_t seed;
    double now, unsettled;
    bool recorded[MOST_RUNS + 1][MOST_RUNS + 1], pass_recorded[MOST_RUNS + 1];
    int recordings; /* of steps */
} invented_engine;

/* There is only one, which this starts afresh. */
invented_engine *invent(invented_device device, double chance, uint64_t seed);

/* Steps the first `runs` replies until the first has at least `tokens` more. Returns their speed
 * over that of plain decode on the same device. */
double speedup_over(int runs, int tokens);

/* The speedup of the best fixed length for the network, had it been known from the start. */
double best_speedup(invented_device device, double chance, int runs);

#endif
