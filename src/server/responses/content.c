#include "server/responses/content.h"

#include "base/sizes.h"
#include "text/json_text.h"

/* Takes over `string`, which may be NULL. `type` is "text" or "thinking". */
static sluice_status add(json_t *parts, const char *type, json_t *string, sluice_error *error) {
    json_t *part = json_pack("{s:s, s:o}", "type", type, type, string);
    return json_array_append_new(parts, part) == 0 ? SLUICE_OK : sl_out_of_memory(error);
}

static sluice_status add_member(json_t *parts, const char *type, const sl_field *part,
                                const char *name, sluice_error *error) {
    sl_field member = sl_field_member(part, name);
    sl_string text;
    SL_TRY(sl_field_string(&member, &text, error));
    return add(parts, type, json_incref(member.json), error);
}

/* Text */

static bool is_unreadable(const sl_field *type) {
    static const char *const types[] = {"input_image", "input_file", "input_audio", "input_video",
                                        "encrypted_content"};
    for (size_t i = 0; i < SL_COUNT(types); i++)
        if (sl_field_is(type, types[i])) return true;
    return false;
}

static sluice_status add_part(json_t *parts, const sl_field *part, bool is_new, sl_request *request,
                              sluice_error *error) {
    SL_TRY(sl_field_object(part, error));
    sl_field type = sl_field_member(part, "type");
    if (sl_field_is(&type, "input_text") || sl_field_is(&type, "output_text") ||
        sl_field_is(&type, "text"))
        return add_member(parts, "text", part, "text", error);
    if (sl_field_is(&type, "refusal")) return add_member(parts, "text", part, "refusal", error);
    if (is_new || !is_unreadable(&type))
        return sl_field_unsupported(&type, error,
                                    "must be input_text or output_text; Sluice reads only text");
    sl_string name = sl_string_of_json(type.json);
    sl_request_pass_over(request, "content of the type", name);
    return add(parts, "text", json_sprintf("[%s left out: you can read only text]", name.data),
               error);
}

sluice_status sl_add_content(json_t *parts, const sl_field *content, bool is_new,
                             sl_request *request, sluice_error *error) {
    if (json_is_string(content->json)) return add(parts, "text", json_incref(content->json), error);
    if (!json_is_array(content->json))
        return sl_field_invalid(content, error, "must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content->json); i++) {
        sl_field part = sl_field_item(content, i);
        SL_TRY(add_part(parts, &part, is_new, request, error));
    }
    return SLUICE_OK;
}

/* Reasoning */

static sluice_status add_thoughts(json_t *parts, const sl_field *list, sluice_error *error) {
    SL_TRY(sl_field_array(list, error));
    for (size_t i = 0; i < json_array_size(list->json); i++) {
        sl_field part = sl_field_item(list, i);
        SL_TRY(sl_field_object(&part, error));
        if (i) SL_TRY(add(parts, "thinking", json_string("\n\n"), error));
        SL_TRY(add_member(parts, "thinking", &part, "text", error));
    }
    return SLUICE_OK;
}

/* What another server has encrypted cannot be read, which leaves its summary. */
sluice_status sl_add_reasoning(json_t *parts, const sl_field *item, sluice_error *error) {
    sl_string own = sl_string_of_json(sl_field_member(item, "encrypted_content").json);
    if (sl_take(&own, SL_REASONING_MARK))
        return add(parts, "thinking", json_stringn_nocheck(own.data, own.size), error);
    sl_field list = sl_field_member(item, "content");
    bool is_empty = !list.json || (json_is_array(list.json) && !json_array_size(list.json));
    if (is_empty) list = sl_field_member(item, "summary");
    return list.json ? add_thoughts(parts, &list, error) : SLUICE_OK;
}

/* Tools */

sluice_status sl_add_functions(json_t *parts, const json_t *functions, sluice_error *error) {
    sl_buffer text = {0};
    sl_buffer_append_text(&text, "You can now call these functions too:\n<tools>\n");
    for (size_t i = 0; i < json_array_size(functions); i++) {
        (void)sl_json_write(&text, json_array_get(functions, i)); /* a body is not too deep */
        sl_buffer_append_text(&text, "\n");
    }
    sl_buffer_append_text(&text, "</tools>");
    json_t *string = text.failed ? NULL : json_stringn_nocheck(text.data, text.size);
    sl_buffer_free(&text);
    return add(parts, "text", string, error);
}
