/* What the tests of dialects share: a model, bodies, and seeded damage to them. */
#ifndef TESTS_SERVER_DIALECT_SUPPORT_H
#define TESTS_SERVER_DIALECT_SUPPORT_H

#include "server/dialect.h"
#include "server/field.h"
#include "server/print.h"
#include "support/check.h"

static sl_checkpoint checkpoint;
static const sl_served served = {.checkpoint = &checkpoint, .name = "mini"};

static inline int open_model(void **state) {
    (void)state;
    return sl_checkpoint_open("models/sluice-mini.gguf", &checkpoint, NULL) != SLUICE_OK;
}

static inline int close_model(void **state) {
    (void)state;
    sl_checkpoint_close(&checkpoint);
    return 0;
}

/* Reads JSON that is written with ' for ". */
static inline json_t *parse(const char *text) {
    sl_buffer quoted = {0};
    sl_print_json(&quoted, text);
    json_t *json = json_loads(quoted.data, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    assert_non_null(json);
    sl_buffer_free(&quoted);
    return json;
}

static const char JUNK[] =
    "[null, true, false, 0, -1, 1, 0.5, 2147483648, -9223372036854775808, 1e308, '', 'tool',"
    " 'a\\u0000b', [], [null], [[]], ['x'], [1], {}, {'type': 'text'}, {'role': 'user'}]";

/* Replaces one value, at any depth of `json`, with one of `junk`. */
static inline void damage(uint64_t *seed, json_t *json, const json_t *junk) {
    size_t index = random_below(seed, json_array_size(json) + json_object_size(json));
    void *member = json_object_iter(json);
    for (size_t i = 0; member && i < index; i++) member = json_object_iter_next(json, member);
    json_t *value = member ? json_object_iter_value(member) : json_array_get(json, index);
    if (json_array_size(value) + json_object_size(value) && random_below(seed, 8)) {
        damage(seed, value, junk);
        return;
    }
    json_t *other = json_deep_copy(json_array_get(junk, random_below(seed, json_array_size(junk))));
    if (member)
        json_object_iter_set_new(json, member, other);
    else
        json_array_set_new(json, index, other);
}

static inline void assert_sound(const sl_request *request) {
    sl_sampling sampling;
    assert_int_equal(sl_sampling_from(&request->sampling, &sampling, NULL), SLUICE_OK);
    assert_true(request->max_tokens >= 0);
    assert_true(request->top_logprobs >= 0 && request->top_logprobs <= SL_MAX_TOP_LOGPROBS);
    for (size_t i = 0; i < request->stop_count; i++) assert_true(request->stops[i][0]);
    if (request->input != SL_INPUT_CONVERSATION) {
        assert_true(request->token_count || request->text.size);
        return;
    }
    sl_prompt prompt = {0};
    sluice_status status = sl_chat_render(&checkpoint.chat, &request->conversation, &prompt, NULL);
    assert_true(status == SLUICE_OK || status == SLUICE_ERR_ARGUMENT);
    sl_prompt_free(&prompt);
}

static inline void assert_names_a_member(const sluice_error *error, const json_t *body) {
    assert_true(error->status == SLUICE_ERR_ARGUMENT || error->status == SLUICE_ERR_UNSUPPORTED);
    sl_string name = sl_before_first(sl_before_first(sl_field_named_by(error->message), "."), "[");
    if (!json_object_getn(body, name.data, name.size)) fail_msg("%s", error->message);
}

#endif
