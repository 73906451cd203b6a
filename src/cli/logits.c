#include "cli/logits.h"

#include <math.h>

bool sl_logits_measure(const float *values, int count, sl_logits *logits) {
    int best = 0;
    for (int i = 0; i < count; i++) {
        if (!isfinite(values[i])) return false;
        if (values[i] > values[best]) best = i;
    }
    double largest = values[best], total = 0;
    for (int i = 0; i < count; i++) total += exp(values[i] - largest);
    *logits = (sl_logits){values, count, best, largest + log(total)};
    return true;
}

double sl_divergence(const sl_logits *reference, const sl_logits *ours) {
    double divergence = 0;
    for (int i = 0; i < reference->count; i++) {
        double log_p = sl_log_probability(reference, i);
        divergence += exp(log_p) * (log_p - sl_log_probability(ours, i));
    }
    return fmax(divergence, 0); /* rounding can leave it a hair below */
}
