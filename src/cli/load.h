/* From the MODEL of a command line to a running engine, with progress and Ctrl-C. */
#ifndef SL_CLI_LOAD_H
#define SL_CLI_LOAD_H

#include "cli/command.h"
#include "engine/sequence.h"

#include <limits.h>

/* The path of a model that is named by a path or by a hub name, which is downloaded. */
sluice_status sl_locate_model(const char *name, char path[PATH_MAX], sluice_error *error);

typedef sluice_status sl_engine_work(sluice_engine *engine, const sl_common *common,
                                     sluice_error *error);

/* Runs `work` on an engine whose files are open and whose weights are not loaded yet. A
 * draft model that it will load is a path by then. */
sluice_status sl_with_engine(const sl_common *common, sl_engine_work *work, sluice_error *error);

/* The options, with the engine's log and progress going to standard error. */
sluice_options sl_with_notices(const sluice_options *options);

/* Loads the weights and opens a sequence, which closes with the engine. */
sluice_status sl_start_engine(sluice_engine *engine, const sl_common *common, sl_demand demand,
                              sluice_sequence **sequence, sluice_error *error);

/* Adds tokens and runs the model over them, in steps with the kind and sinks of `pattern`. */
sluice_status sl_feed_tokens(sluice_sequence *sequence, const int32_t *tokens, int count,
                             sl_span pattern, sluice_error *error);

#endif
