/* Models named owner/repo[:quant], fetched from the Hugging Face hub into its usual cache. */
#ifndef SL_CLI_HUB_H
#define SL_CLI_HUB_H

#include <limits.h>
#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

/* True when `name` has the form owner/repo[:quant]. Try it as a local path first. */
bool sl_hub_is_name(const char *name);

/* Makes sure that the model's files are in the cache, and writes the path to open: a GGUF file
 * (the first of a split set) or a folder, which for a drafter needs no tokenizer. Progress and
 * notices go to standard error.
 *
 * Once `*cancel` is not zero the call returns SLUICE_ERR_CANCELLED, within a second; the next
 * call resumes. Reads HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE. */
sluice_status sl_hub_fetch(const char *name, bool is_drafter, const volatile sig_atomic_t *cancel,
                           char path[PATH_MAX], sluice_error *error);

#endif
