#include "server/metrics.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static const double BOUNDS[SL_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                          0.5,   1,      2.5,   5,    10,    30,   100, 300};

typedef struct {
    const char *name, *help;
    double value;
} metric;

void sl_histogram_add(sl_histogram *histogram, double seconds) {
    for (int i = 0; i < SL_BUCKETS; i++) histogram->at_most[i] += seconds <= BOUNDS[i];
    histogram->count++;
    histogram->sum += seconds;
}

__attribute__((format(printf, 2, 3))) static void print(sl_buffer *out, const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    sl_buffer_append_text(out, line);
}

static void introduce(sl_buffer *out, const char *name, const char *type, const char *help) {
    print(out, "# HELP sluice_%s %s.\n# TYPE sluice_%s %s\n", name, help, name, type);
}

static void write_all(sl_buffer *out, const char *type, const metric *metrics, size_t count) {
    for (size_t i = 0; i < count; i++) {
        introduce(out, metrics[i].name, type, metrics[i].help);
        print(out, "sluice_%s %.15g\n", metrics[i].name, metrics[i].value);
    }
}

static void write_gauges(sl_buffer *out, const sl_runner_report *report, int connections) {
    const sl_scheduler_counts *now = &report->counts;
    const metric gauges[] = {
        {"connections", "Open connections", connections},
        {"requests_waiting", "Requests in the queue",
         report->held - now->reading - now->generating},
        {"requests_reading", "Requests whose prompt is being read", now->reading},
        {"requests_generating", "Requests whose reply is being generated", now->generating},
        {"slots", "Requests that can run at once", now->slots},
        {"slots_free", "Slots without a request", now->free_slots},
        {"pages", "Pages in the KV pool", now->pages},
        {"pages_free", "Pages that hold nothing", now->free_pages},
        {"pages_cached", "Pages held by the prefix cache alone", now->cached_pages},
        {"snapshots", "GDN states that the prefix cache has room for", now->snapshots},
        {"snapshots_used", "GDN states in the prefix cache", now->used_snapshots},
        {"cache_dir_bytes", "Size of the files in the cache folder", (double)now->store.bytes},
        {"cache_dir_limit_bytes", "The most that those may take", (double)now->store.limit},
        {"cache_dir_unsaved", "Prompts that are yet to be written there", now->store.unsaved},
        {"current_step_seconds", "How long the present step has lasted", report->step_seconds},
    };
    write_all(out, "gauge", gauges, SL_COUNT(gauges));
}

static void write_counters(sl_buffer *out, const sl_scheduler_counts *all, uint64_t refused) {
    const metric counters[] = {
        {"connections_refused_total", "Connections closed for being too many or too large",
         (double)refused},
        {"requests_finished_total", "Replies generated to their end", (double)all->finished},
        {"requests_cancelled_total", "Requests stopped early, as when their client left",
         (double)all->cancelled},
        {"requests_failed_total", "Requests that failed in the engine", (double)all->failed},
        {"requests_set_aside_total", "Times that a request gave up its pages for others",
         (double)all->set_aside},
        {"prompt_tokens_total", "Tokens in the prompts that have started",
         (double)all->prompt_tokens},
        {"cached_tokens_total", "Prompt tokens found in the cache", (double)all->cached_tokens},
        {"read_tokens_total", "Prompt tokens run through the model", (double)all->read_tokens},
        {"reply_tokens_total", "Tokens generated", (double)all->reply_tokens},
        {"replayed_tokens_total", "Reply tokens run again after being set aside",
         (double)all->replayed_tokens},
        {"evicted_pages_total", "Pages dropped from the cache", (double)all->evicted_pages},
        {"evicted_snapshots_total", "GDN states dropped from the cache",
         (double)all->evicted_snapshots},
        {"cache_dir_tokens_total", "Cached tokens that came from the cache folder",
         (double)all->disk_tokens},
        {"cache_dir_read_bytes_total", "Bytes read from the cache folder",
         (double)all->store.read_bytes},
        {"cache_dir_written_bytes_total", "Bytes written to the cache folder",
         (double)all->store.written_bytes},
        {"cache_dir_faults_total",
         "Times that its files were damaged or unwritable, or its disk hung",
         (double)all->store.faults},
        {"steps_total", "Steps of the scheduler", (double)all->steps},
        {"read_seconds_total", "Time spent reading prompts", all->read_seconds},
        {"decode_seconds_total", "Time spent generating", all->decode_seconds},
    };
    write_all(out, "counter", counters, SL_COUNT(counters));
}

/* Each counter has a sample for every drafter, and a name's samples must stand together. */
static void write_drafts(sl_buffer *out, const sl_draft_counts counts[SL_DRAFT_SOURCES]) {
    enum { COUNTERS = 4 };
    for (size_t i = 0; i < COUNTERS; i++) {
        for (sl_draft_source source = 0; source < SL_DRAFT_SOURCES; source++) {
            const sl_draft_counts *its = &counts[source];
            const metric counters[COUNTERS] = {
                {"draft_rounds_total", "Times that a reply's drafts were verified",
                 (double)its->rounds},
                {"draft_hits_total", "Rounds whose first draft was accepted",
                 (double)its->first_accepted},
                {"drafted_tokens_total", "Drafts that were verified", (double)its->drafted},
                {"accepted_tokens_total", "Drafts that became part of a reply",
                 (double)its->accepted},
            };
            if (source == 0) introduce(out, counters[i].name, "counter", counters[i].help);
            print(out, "sluice_%s{drafter=\"%s\"} %.15g\n", counters[i].name,
                  sl_draft_source_name(source), counters[i].value);
        }
    }
}

static void write_responses(sl_buffer *out, const sl_tally *tally) {
    introduce(out, "http_responses_total", "counter", "Responses by their status");
    for (int code = 0; code < SL_HTTP_STATUSES; code++)
        if (tally->responses[code])
            print(out, "sluice_http_responses_total{code=\"%d\"} %" PRIu64 "\n", code,
                  tally->responses[code]);
}

static void write_histogram(sl_buffer *out, const char *name, const char *help,
                            const sl_histogram *histogram) {
    introduce(out, name, "histogram", help);
    for (int i = 0; i < SL_BUCKETS; i++)
        print(out, "sluice_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, BOUNDS[i],
              histogram->at_most[i]);
    print(out, "sluice_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    print(out, "sluice_%s_sum %.15g\n", name, histogram->sum);
    print(out, "sluice_%s_count %" PRIu64 "\n", name, histogram->count);
}

void sl_metrics_write(const sl_tally *tally, const sl_runner_report *report,
                      sl_connection_counts connections, sl_buffer *out) {
    write_gauges(out, report, connections.open);
    write_counters(out, &report->counts, connections.refused);
    write_drafts(out, report->counts.drafts);
    write_responses(out, tally);
    write_histogram(out, "time_to_first_token_seconds", "From a request to its first token",
                    &tally->first_token);
    write_histogram(out, "time_per_token_seconds", "A reply's mean time between tokens",
                    &tally->between_tokens);
    write_histogram(out, "request_seconds", "From a request to its last token", &tally->whole);
}
