#include "fuzz/readers.h"

#include "base/sizes.h"
#include "model/describe.h"
#include "text/chat.h"

#include <string.h>

/* The sanitizer checks that the first and the last row lie inside the file. */
static void decode_ends(const sl_tensor *tensor) {
    REQUIRE(tensor->rows > 0 && tensor->columns % sl_types[tensor->type].block_values == 0);
    size_t columns = (size_t)tensor->columns;
    size_t last = sl_tensor_bytes(tensor) - sl_row_bytes(tensor->type, columns);
    float *values = malloc(columns * sizeof *values);
    REQUIRE(values);
    sl_decode_values(tensor->type, tensor->data, columns, values);
    sl_decode_values(tensor->type, (const char *)tensor->data + last, columns, values);
    free(values);
}

static void decode_stack(const sl_stack *stack) {
    for (int expert = 0; expert < SL_MAX(stack->experts, 1); expert++) {
        sl_stack one = sl_expert_of(stack, expert);
        for (int i = 0; i < one.count; i++) decode_ends(&one.parts[i]);
    }
}

static void decode_layers(const sl_layer_weights *layers, int count) {
    for (int i = 0; i < count; i++) {
        const sl_layer_weights *layer = &layers[i];
        const sl_stack *stacks[] = {&layer->input,      &layer->output, &layer->gate_up,
                                    &layer->down,       &layer->router, &layer->expert_gate_up,
                                    &layer->expert_down};
        for (size_t j = 0; j < SL_COUNT(stacks); j++) decode_stack(stacks[j]);
    }
}

static void decode_drafter(const sl_weights *weights) {
    const sl_drafter_weights *drafter = &weights->drafter;
    REQUIRE(drafter->most_drafts >= 1 && drafter->most_drafts <= SL_MAX_DRAFTS);
    REQUIRE(drafter->mask_token >= 0 && drafter->mask_token < weights->shape.vocabulary);
    REQUIRE(drafter->fuse.parts[0].columns == sl_feature_width(&weights->shape));
    for (int i = 0; i < weights->shape.drafter.features; i++)
        REQUIRE(drafter->taps[i] >= 0 && drafter->taps[i] <= weights->layer_count);
    decode_stack(&drafter->fuse);
    decode_stack(&drafter->embedding);
    decode_stack(&drafter->head);
    decode_layers(drafter->layers, weights->shape.drafter.layers);
}

static void read_weights(const sl_source *source) {
    sl_weights weights;
    sluice_error error = {0};
    if (!succeeded(sl_describe(source, &weights, &error), &error)) return;
    REQUIRE(weights.layer_count == sl_layer_count(&weights.shape));
    decode_stack(&weights.embedding);
    decode_stack(&weights.head);
    decode_layers(weights.layers, weights.layer_count);
    if (succeeded(sl_describe_mtp(source, &weights, &error), &error)) decode_drafter(&weights);
    sl_weights_release(&weights);
}

/* The model has the sizes of the seeds, and nothing else that a drafter needs. */
static void read_dflash(const sl_source *source) {
    enum { LAYERS = 2, HIDDEN = 32, VOCABULARY = 280 };
    static const float table[VOCABULARY][HIDDEN];
    sl_weights model = {
        .shape = {.hidden = HIDDEN, .vocabulary = VOCABULARY, .norm_epsilon = 1e-6f},
        .layer_count = LAYERS,
        .embedding = {.count = 1, .parts = {{SL_F32, VOCABULARY, HIDDEN, table}}},
    };
    sluice_error error = {0};
    if (succeeded(sl_describe_dflash(source, &model, &error), &error)) decode_drafter(&model);
    sl_drafter_release(&model);
}

static bool is_ascii(sl_string text) {
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] > INT8_MAX) return false;
    return true;
}

/* Under any vocabulary, the tokens spell the text again. Beyond ASCII, normalization may change
 * it, and so may an added token that is spelled like a learned one. */
static void encode(const sl_tokenizer *tokenizer, sl_string text, sl_markers markers) {
    sl_tokens tokens = {0};
    sl_buffer spelled = {0};
    sluice_error error = {0};
    bool encoded =
        succeeded(sl_tokenizer_encode(tokenizer, text, markers, &tokens, &error), &error);
    for (size_t i = 0; i < tokens.count; i++) {
        sl_string bytes = sl_tokenizer_bytes(tokenizer, tokens.ids[i]);
        REQUIRE(bytes.size && tokens.ids[i] < sl_tokenizer_size(tokenizer));
        sl_buffer_append(&spelled, bytes.data, bytes.size);
    }
    if (encoded && text.size && is_ascii(text) && is_ascii((sl_string){spelled.data, spelled.size}))
        REQUIRE(spelled.size == text.size && memcmp(spelled.data, text.data, text.size) == 0);
    sl_buffer_free(&spelled);
    sl_tokens_free(&tokens);
}

static void render(const sl_source *source, const sl_tokenizer *tokenizer, sl_string text) {
    sl_chat chat;
    sluice_error error = {0};
    if (!succeeded(sl_chat_init(&chat, source, tokenizer, &error), &error)) return;
    const sl_message messages[] = {{.role = SL_ROLE_USER, .content = text},
                                   {.role = SL_ROLE_ASSISTANT, .content = text},
                                   {.role = SL_ROLE_USER, .content = text}};
    const sl_conversation conversation = {messages, SL_COUNT(messages), .thinking = true};
    sl_prompt prompt = {0};
    succeeded(sl_chat_render(&chat, &conversation, &prompt, &error), &error);
    sl_prompt_free(&prompt);
}

static void read_tokenizer(const sl_source *source, sl_string text) {
    sl_tokenizer *tokenizer;
    sluice_error error = {0};
    if (!succeeded(sl_tokenizer_open(source, &tokenizer, &error), &error)) return;
    encode(tokenizer, text, SL_MARKERS_AS_TOKENS);
    encode(tokenizer, text, SL_MARKERS_AS_TEXT);
    render(source, tokenizer, text);
    sl_tokenizer_close(tokenizer);
}

void read_model(const char *path, sl_string text) {
    sl_source *source;
    sluice_error error = {0};
    if (!succeeded(sl_source_open(path, &source, &error), &error)) return;
    read_weights(source);
    read_dflash(source);
    read_tokenizer(source, text);
    sl_source_close(source);
}
