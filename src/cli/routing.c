#include "cli/routing.h"

#include "base/sizes.h"
#include "cli/load.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const sl_shape *shape;
    int32_t *text; /* a copy, since the sequence is emptied */
    bool *occurs;  /* [vocabulary] */
    int *loads;    /* [layers][experts]: how many tokens chose each */
} tally;

static int *loads_of(const tally *counts, int layer) {
    return counts->loads + (size_t)layer * (size_t)counts->shape->experts.count;
}

static void count_choice(void *user, int index, int layer, const int32_t *experts) {
    const tally *counts = user;
    (void)index;
    for (int i = 0; i < counts->shape->experts.used; i++) loads_of(counts, layer)[experts[i]]++;
}

static sluice_status read_again(sluice_sequence *sequence, sl_row_kind kind, int first, int count,
                                tally *counts, sluice_error *error) {
    memcpy(counts->text, sequence->tokens, (size_t)(first + count) * sizeof *counts->text);
    sl_sequence_clear(sequence);
    SL_TRY(sl_feed_tokens(sequence, counts->text, first, (sl_span){.kind = SL_PROMPT}, error));
    sl_span watched = {.kind = kind, .routing_sink = count_choice, .user = counts};
    return sl_feed_tokens(sequence, counts->text + first, count, watched, error);
}

static sl_routing_stats summarize(const tally *counts, int first, int count) {
    sl_routing_stats routing = {0};
    for (const int32_t *token = counts->text + first; token < counts->text + first + count;
         token++) {
        routing.distinct_tokens += !counts->occurs[*token];
        counts->occurs[*token] = true;
    }
    int layers = sl_layer_count(counts->shape);
    for (int layer = 0; layer < layers; layer++) {
        const int *loads = loads_of(counts, layer);
        int touched = 0, busiest = 0;
        for (int expert = 0; expert < counts->shape->experts.count; expert++) {
            touched += loads[expert] > 0;
            busiest = SL_MAX(busiest, loads[expert]);
        }
        routing.experts_touched += (double)touched / layers;
        routing.busiest_share += (double)busiest / count / layers;
    }
    return routing;
}

sluice_status sl_measure_routing(sluice_sequence *sequence, sl_row_kind kind, int first, int count,
                                 sl_routing_stats *routing, sluice_error *error) {
    const sl_shape *shape = &sequence->engine->checkpoint.weights.shape;
    size_t experts = (size_t)sl_layer_count(shape) * (size_t)shape->experts.count;
    tally counts = {.shape = shape,
                    .text = calloc((size_t)first + (size_t)count, sizeof *counts.text),
                    .occurs = calloc((size_t)shape->vocabulary, sizeof *counts.occurs),
                    .loads = calloc(experts, sizeof *counts.loads)};
    sluice_status status = counts.text && counts.occurs && counts.loads
                               ? read_again(sequence, kind, first, count, &counts, error)
                               : sl_out_of_memory(error);
    if (status == SLUICE_OK) *routing = summarize(&counts, first, count);
    free(counts.loads);
    free(counts.occurs);
    free(counts.text);
    return status;
}
