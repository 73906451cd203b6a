/* A download's progress on standard error: a bar on a terminal, and otherwise one line. */
#ifndef SL_CLI_HUB_PROGRESS_H
#define SL_CLI_HUB_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool on_terminal;
    int64_t first, done, total; /* bytes; `first` were there at the start */
    double started, drawn;
} sl_hub_progress;

sl_hub_progress sl_hub_progress_start(const char *name, int64_t done, int64_t total);
void sl_hub_progress_update(sl_hub_progress *progress, int64_t done);
void sl_hub_progress_end(sl_hub_progress *progress);

#endif
