/* Gathering a pass, and settling the one before it. Drafts are settled as late as can be, so that
 * sl_model_keep can still take some back. */
#include "base/sizes.h"
#include "model/loaded.h"

#include <string.h>

void sl_model_keep(sl_model *model, int count) {
    model->most_kept = count;
}

sluice_status sl_settle(sl_model *model, sluice_error *error) {
    if (!model->unsettled) return SLUICE_OK;
    model->unsettled = false;
    return model->backend->ops->settle(model->backend, model->most_kept, error);
}

sluice_status sl_open_pass(sl_model *model, sl_row_kind kind, sl_pass_job job,
                           sluice_error *error) {
    SL_TRY(sl_settle(model, error));
    model->pass = (sl_pass){.kind = kind,
                            .job = job,
                            .runs = model->runs,
                            .tokens = model->tokens,
                            .outputs = model->outputs,
                            .saves = model->saves};
    return SLUICE_OK;
}

bool sl_pass_has_room(const sl_model *model, int rows) {
    return model->pass.rows + rows <= sl_logit_rows(&model->limits);
}

int sl_add_run(sl_model *model, sl_run run, const int32_t *tokens) {
    sl_pass *pass = &model->pass;
    run.first_row = pass->rows;
    model->runs[pass->run_count++] = run;
    memcpy(model->tokens + run.first_row, tokens, (size_t)run.rows * sizeof *tokens);
    pass->rows += run.rows;
    return run.first_row;
}

void sl_add_output(sl_model *model, sl_output output) {
    model->outputs[model->pass.output_count++] = output;
}

sluice_status sl_check_room(const sl_model *model, int position, int rows, const int32_t *pages,
                            sluice_error *error) {
    const sl_limits *limits = &model->limits;
    if (rows > limits->context - position)
        return sl_fail(error, SLUICE_ERR_CONTEXT, "%lld tokens do not fit the context of %d",
                       (long long)position + rows, limits->context);
    for (int i = 0; i < SL_DIVIDE_UP(position + rows, SL_PAGE_TOKENS); i++)
        if (pages[i] < 0 || pages[i] >= limits->pages)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "page %d is outside the pool of %d",
                           pages[i], limits->pages);
    return SLUICE_OK;
}

sluice_status sl_check_ids(const sl_model *model, const int32_t *tokens, int count,
                           sluice_error *error) {
    for (int i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= model->shape.vocabulary)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "token %d is outside the vocabulary of %d",
                           tokens[i], model->shape.vocabulary);
    return SLUICE_OK;
}
