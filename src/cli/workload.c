#include "cli/workload.h"

#include "cli/load.h"

#include <stdlib.h>

enum { SEED = 1 };

/* A presence penalty. A reply that fell into a loop would find its experts in the cache. */
static const float NO_REPEATS = 100;

sluice_status sl_workload_start(sluice_engine *engine, const sl_common *common, size_t tokens,
                                sl_workload *work, sluice_error *error) {
    sl_demand demand = {tokens, tokens, "the longest case"};
    SL_TRY(sl_start_engine(engine, common, demand, &work->sequence, error));

    work->text = calloc(tokens, sizeof *work->text);
    if (!work->text) return sl_out_of_memory(error);
    work->length = tokens;
    uint64_t vocabulary = (uint64_t)engine->checkpoint.weights.shape.tokens;
    for (size_t i = 0; i < tokens; i++) work->text[i] = (int32_t)(sl_scramble(i + 1) % vocabulary);
    work->sampling = sl_default_sampling(&engine->checkpoint, true, SLUICE_THINK_DEFAULT);
    work->sampling.seed = SEED;
    work->sampling.presence_penalty = NO_REPEATS;
    return SLUICE_OK;
}

static int by_value(const void *a, const void *b) {
    double one = *(const double *)a, other = *(const double *)b;
    return (one > other) - (one < other);
}

sl_figures sl_figures_of(double *runs, size_t count) {
    qsort(runs, count, sizeof *runs, by_value);
    return (sl_figures){runs[0], (runs[(count - 1) / 2] + runs[count / 2]) / 2, runs[count - 1]};
}
