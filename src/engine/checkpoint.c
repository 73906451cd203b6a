#include "engine/checkpoint.h"

#include "model/describe.h"

static sluice_status read_files(const char *path, sl_checkpoint *checkpoint, sluice_error *error) {
    SL_TRY(sl_source_open(path, &checkpoint->source, error));
    SL_TRY(sl_describe(checkpoint->source, &checkpoint->weights, error));
    SL_TRY(sl_tokenizer_open(checkpoint->source, &checkpoint->tokenizer, error));

    sl_shape *shape = &checkpoint->weights.shape;
    shape->tokens = sl_tokenizer_size(checkpoint->tokenizer);
    if (shape->tokens > shape->vocabulary)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: the tokenizer has %d tokens, but the model has rows for only %d", path,
                       shape->tokens, shape->vocabulary);

    SL_TRY(sl_chat_init(&checkpoint->chat, checkpoint->source, checkpoint->tokenizer, error));
    return sl_sampling_defaults_read(checkpoint->source, &checkpoint->sampling, error);
}

sluice_status sl_checkpoint_open(const char *path, sl_checkpoint *checkpoint, sluice_error *error) {
    *checkpoint = (sl_checkpoint){0};
    sluice_status status = read_files(path, checkpoint, error);
    if (status != SLUICE_OK) sl_checkpoint_close(checkpoint);
    return status;
}

void sl_checkpoint_close(sl_checkpoint *checkpoint) {
    sl_tokenizer_close(checkpoint->tokenizer);
    sl_weights_release(&checkpoint->weights);
    sl_source_close(checkpoint->draft_source);
    sl_source_close(checkpoint->source);
    *checkpoint = (sl_checkpoint){0};
}
