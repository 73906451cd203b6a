/* /metrics, in Prometheus's text format. */
#ifndef SL_SERVER_METRICS_H
#define SL_SERVER_METRICS_H

#include "server/connections.h"
#include "server/runner.h"

enum { SL_BUCKETS = 16, SL_HTTP_STATUSES = 600 };

typedef struct {
    uint64_t at_most[SL_BUCKETS], count;
    double sum;
} sl_histogram;

/* What the event loop counts. Zeroed, it is ready. */
typedef struct {
    uint64_t responses[SL_HTTP_STATUSES];
    sl_histogram first_token, between_tokens, whole;
} sl_tally;

void sl_histogram_add(sl_histogram *histogram, double seconds);

void sl_metrics_write(const sl_tally *tally, const sl_runner_report *report,
                      sl_connection_counts connections, sl_buffer *out);

#endif
