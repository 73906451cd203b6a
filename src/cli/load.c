#include "cli/load.h"

#include "cli/hub.h"
#include "cli/interrupt.h"
#include "cli/output.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

/* "models/typo.gguf" has the form of a hub name, but is a missing file. */
static bool names_a_file(const char *name) {
    const char *extension = strrchr(name, '.');
    return access(name, F_OK) == 0 ||
           (extension && strcasecmp(extension, ".gguf") == 0 && !strchr(name, ':'));
}

static sluice_status locate(const char *name, bool is_drafter, char path[PATH_MAX],
                            sluice_error *error) {
    if (!names_a_file(name) && sl_hub_is_name(name))
        return sl_hub_fetch(name, is_drafter, &sl_interrupted, path, error);
    if (snprintf(path, PATH_MAX, "%s", name) >= PATH_MAX)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the model's path is too long");
    return SLUICE_OK;
}

sluice_status sl_locate_model(const char *name, char path[PATH_MAX], sluice_error *error) {
    return locate(name, false, path, error);
}

sluice_status sl_with_engine(const sl_common *common, sl_engine_work *work, sluice_error *error) {
    char path[PATH_MAX], draft_path[PATH_MAX];
    SL_TRY(sl_locate_model(common->model, path, error));
    sl_common located = *common;
    if (common->engine.draft_model && common->engine.draft_tokens != SLUICE_DRAFT_OFF) {
        SL_TRY(locate(common->engine.draft_model, true, draft_path, error));
        located.engine.draft_model = draft_path;
    }
    sluice_engine *engine = NULL;
    sluice_status status = sl_engine_create(path, &engine, error);
    if (status == SLUICE_OK) status = sl_check_interrupt(error);
    if (status == SLUICE_OK) status = work(engine, &located, error);
    sluice_close(engine);
    return status;
}

static void log_line(void *user, const char *line) {
    (void)user;
    sl_notice("%s", line);
}

static bool show_loading(void *user, size_t done, size_t total) {
    (void)user;
    sl_show_progress("loading", done, total);
    return !sl_interrupted;
}

sluice_options sl_with_notices(const sluice_options *options) {
    sluice_options talkative = *options;
    talkative.log = log_line;
    talkative.progress = show_loading;
    return talkative;
}

sluice_status sl_start_engine(sluice_engine *engine, const sl_common *common, sl_demand demand,
                              sluice_sequence **sequence, sluice_error *error) {
    sluice_options options = sl_with_notices(&common->engine);
    SL_TRY(sl_engine_load(engine, &options, demand, error));
    sl_hide_progress();
    SL_TRY(sl_check_interrupt(error));
    return sluice_sequence_open(engine, sequence, error);
}

sluice_status sl_feed_tokens(sluice_sequence *sequence, const int32_t *tokens, int count,
                             sl_span pattern, sluice_error *error) {
    SL_TRY(sl_sequence_append(sequence, tokens, (size_t)count, error));
    while (sequence->position < sequence->count) {
        SL_TRY(sl_check_interrupt(error));
        SL_TRY(sl_sequence_advance(sequence, &pattern, error));
    }
    return SLUICE_OK;
}
