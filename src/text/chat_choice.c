/* Recognizes a model's Jinja template by the way it opens a reply. Publishers edit the rest, above
 * all the part about tools, so the whole text is no guide. */
#include "base/sizes.h"
#include "text/chat.h"
#include "text/slice.h"

static const char *const warnings[2][2] = {
    [SL_TEMPLATE_QWEN3] = {"the model has no chat template; using Qwen3's",
                           "the model's chat template is not one that Sluice knows; using Qwen3's"},
    [SL_TEMPLATE_QWEN35] =
        {"the model has no chat template; using Qwen3.5's",
         "the model's chat template is not one that Sluice knows; using Qwen3.5's"},
};

/* tokenizer_config.json holds one template, or a list of named ones. */
static sl_string default_template(const json_t *templates) {
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *named = json_array_get(templates, i);
        if (sl_string_is(sl_string_of_json(json_object_get(named, "name")), "default"))
            return sl_string_of_json(json_object_get(named, "template"));
    }
    return sl_string_of_json(templates);
}

static sluice_status read_template(const sl_source *source, sl_buffer *jinja, sluice_error *error) {
    SL_TRY(sl_source_text(source, "chat_template.jinja", jinja, error));
    if (jinja->size > 0) return SLUICE_OK;
    json_t *settings;
    SL_TRY(sl_source_json(source, "tokenizer_config.json", &settings, error));
    sl_string text = default_template(json_object_get(settings, "chat_template"));
    sl_value_string(sl_source_value(source, "tokenizer.chat_template"), &text);
    sl_buffer_append(jinja, text.data, text.size);
    json_decref(settings);
    return jinja->failed ? sl_out_of_memory(error) : SLUICE_OK;
}

static bool thinks_only_when_asked(sl_string opening) {
    static const char *const tests[] = {
        "if enable_thinking is defined and enable_thinking is true",
        "if enable_thinking is defined and enable_thinking %}",
        "if enable_thinking is true",
        "if enable_thinking %}",
    };
    for (size_t i = 0; i < SL_COUNT(tests); i++)
        if (sl_contains(opening, tests[i])) return true;
    return false;
}

/* The later releases open replies as Qwen3.5 does. Edited templates of Qwen3.5 may read
 * reasoning_effort as a switch, so Qwen3.8 is known by its instruction. */
static sl_template release_of(sl_string jinja) {
    if (sl_contains(jinja, "Reasoning effort is set to")) return SL_TEMPLATE_QWEN38;
    return sl_contains(jinja, "preserve_thinking") ? SL_TEMPLATE_QWEN36 : SL_TEMPLATE_QWEN35;
}

static bool recognize(sl_chat *chat, sl_string jinja) {
    sl_string opening = sl_after_last(jinja, "add_generation_prompt");
    if (!sl_contains(opening, "<|im_start|>assistant") ||
        !sl_contains(opening, "enable_thinking") || !sl_contains(opening, "<think>"))
        return false;
    /* Both write the tag when thinking is off; only Qwen3.5 also writes it when thinking is on. */
    bool tag_twice = sl_contains(sl_after_first(opening, "<think>"), "<think>");
    chat->template = tag_twice ? release_of(jinja) : SL_TEMPLATE_QWEN3;
    chat->is_release_35 = chat->template == SL_TEMPLATE_QWEN35;
    chat->thinks_by_default = !thinks_only_when_asked(opening);
    return true;
}

static sluice_status fall_back(sl_chat *chat, const sl_source *source, bool has_template,
                               sluice_error *error) {
    json_t *config;
    SL_TRY(sl_source_json(source, "config.json", &config, error));
    sl_string architecture = sl_string_of_json(json_object_get(config, "model_type"));
    sl_value_string(sl_source_value(source, "general.architecture"), &architecture);
    bool hybrid = sl_contains(architecture, "qwen35") || sl_contains(architecture, "qwen3_5");
    json_decref(config);
    chat->template = hybrid ? SL_TEMPLATE_QWEN35 : SL_TEMPLATE_QWEN3;
    chat->warning = warnings[chat->template][has_template];
    return SLUICE_OK;
}

sluice_status sl_chat_init(sl_chat *chat, const sl_source *source, const sl_tokenizer *tokenizer,
                           sluice_error *error) {
    *chat = (sl_chat){.tokenizer = tokenizer, .thinks_by_default = true};
    sl_buffer jinja = {0};
    sluice_status status = read_template(source, &jinja, error);
    if (status == SLUICE_OK && !recognize(chat, sl_string_of_buffer(&jinja)))
        status = fall_back(chat, source, jinja.size > 0, error);
    sl_buffer_free(&jinja);
    return status;
}
