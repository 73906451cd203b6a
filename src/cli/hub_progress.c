#include "cli/hub_progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"

#define REDRAW_SECONDS 0.1

static const char full_bar[] = "##############################";
enum { BAR_WIDTH = sizeof full_bar - 1 };

static void draw(sl_hub_progress *progress) {
    progress->drawn = sl_now();
    double share = progress->total ? (double)progress->done / (double)progress->total : 1;
    double seconds = SL_MAX(progress->drawn - progress->started, REDRAW_SECONDS);
    double fetched = (double)SL_MAX(progress->done - progress->first, 0);
    (void)fprintf(stderr, "\r[%-*.*s] %3d%%  %.1f MiB  %.1f MiB/s\033[K", BAR_WIDTH,
                  (int)(share * BAR_WIDTH), full_bar, (int)(share * 100),
                  (double)progress->done / SL_MIB, fetched / SL_MIB / seconds);
}

sl_hub_progress sl_hub_progress_start(const char *name, int64_t done, int64_t total) {
    (void)fprintf(stderr, "%s %s", done > 0 ? "Resuming" : "Downloading", name);
    if ((double)total >= SL_MIB) (void)fprintf(stderr, " (%.1f MiB)", (double)total / SL_MIB);
    (void)fputc('\n', stderr);
    return (sl_hub_progress){.on_terminal = isatty(STDERR_FILENO),
                             .first = done,
                             .done = done,
                             .total = total,
                             .started = sl_now()};
}

void sl_hub_progress_update(sl_hub_progress *progress, int64_t done) {
    progress->done = done;
    if (progress->on_terminal && sl_now() - progress->drawn >= REDRAW_SECONDS) draw(progress);
}

void sl_hub_progress_end(sl_hub_progress *progress) {
    if (!progress->on_terminal) return;
    draw(progress);
    (void)fputc('\n', stderr);
}
