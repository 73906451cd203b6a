/* Statistics of a row of logits, in double precision and in nats. */
#ifndef SL_CLI_LOGITS_H
#define SL_CLI_LOGITS_H

#include <stdbool.h>

typedef struct {
    const float *values; /* borrowed */
    int count;
    int best;         /* the lowest index of the largest value */
    double log_total; /* log(sum(exp(values))) */
} sl_logits;

/* False when a value is not finite. */
bool sl_logits_measure(const float *values, int count, sl_logits *logits);

static inline double sl_log_probability(const sl_logits *logits, int token) {
    return logits->values[token] - logits->log_total;
}

/* KL(reference || ours), for rows of one length. */
double sl_divergence(const sl_logits *reference, const sl_logits *ours);

#endif
