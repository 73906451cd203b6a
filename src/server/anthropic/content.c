#include "server/anthropic/content.h"

#include "base/sizes.h"
#include "text/json_text.h"

void sl_append_paragraph(sl_buffer *out, sl_string text) {
    if (out->size && text.size) sl_buffer_append_text(out, "\n\n");
    sl_append(out, text);
}

static sluice_status append_member(const sl_content_sink *sink, const sl_field *block,
                                   const char *name, sluice_error *error) {
    sl_field member = sl_field_member(block, name);
    sl_string text;
    SL_TRY(sl_field_string(&member, &text, error));
    sl_append_paragraph(sink->text, text);
    return SLUICE_OK;
}

static sluice_status append_optional(const sl_content_sink *sink, const sl_field *block,
                                     const char *name, sluice_error *error) {
    return sl_field_member(block, name).json ? append_member(sink, block, name, error) : SLUICE_OK;
}

/* Text */

static sluice_status append_text(const sl_content_sink *sink, const sl_field *block,
                                 sluice_error *error) {
    return append_member(sink, block, "text", error);
}

static sluice_status append_media(const sl_content_sink *sink, const sl_field *block,
                                  sluice_error *error) {
    if (sink->refuses_media)
        return sl_field_unsupported(block, error, "is an image or a file; Sluice reads only text");
    sl_string type = sl_string_of_json(sl_field_member(block, "type").json);
    sl_request_pass_over(sink->request, "the block", type);
    sl_append_paragraph(sink->text, sl_string_of("["));
    sl_append(sink->text, type);
    sl_buffer_append_text(sink->text, " left out: this model reads only text]");
    return SLUICE_OK;
}

static sluice_status append_inner(const sl_content_sink *sink, const sl_field *holder,
                                  sluice_error *error) {
    sl_field content = sl_field_member(holder, "content");
    return sl_content_append(sink, &content, error);
}

static sluice_status check_no_citations(const sl_field *block, sluice_error *error) {
    sl_field citations = sl_field_member(block, "citations");
    sl_field enabled = sl_field_member(&citations, "enabled");
    if (!json_is_true(enabled.json)) return SLUICE_OK;
    return sl_field_unsupported(&enabled, error, "is supported only as false");
}

static sluice_status append_document(const sl_content_sink *sink, const sl_field *block,
                                     sluice_error *error) {
    sl_field source = sl_field_member(block, "source");
    sl_string type;
    SL_TRY(sl_content_type(&source, &type, error));
    bool is_plain = sl_string_is(type, "text");
    if (!is_plain && !sl_string_is(type, "content")) return append_media(sink, block, error);
    SL_TRY(check_no_citations(block, error));
    SL_TRY(append_optional(sink, block, "title", error));
    SL_TRY(append_optional(sink, block, "context", error));
    return is_plain ? append_member(sink, &source, "data", error)
                    : append_inner(sink, &source, error);
}

static sluice_status append_search_result(const sl_content_sink *sink, const sl_field *block,
                                          sluice_error *error) {
    SL_TRY(check_no_citations(block, error));
    SL_TRY(append_member(sink, block, "title", error));
    SL_TRY(append_member(sink, block, "source", error));
    return append_inner(sink, block, error);
}

/* Tools that come and go. They are told of in place, so that the prompt's start stays cached. */

/* A definition is shown only once, or else a short request could make a huge prompt. */
static sluice_status announce_tool(const sl_content_sink *sink, const sl_field *field,
                                   bool available, sluice_error *error) {
    sl_string name;
    SL_TRY(sl_field_string(field, &name, error));
    sl_append_paragraph(sink->text, sl_string_of("The function "));
    sl_append(sink->text, name);
    sl_buffer_append_text(sink->text, available ? " is available." : " is no longer available.");
    const json_t *tool = json_object_getn(sink->deferred, name.data, name.size);
    if (!available || !tool) return SLUICE_OK;
    sl_buffer_append_text(sink->text, "\n");
    (void)sl_json_write(sink->text, tool); /* a body is less deep than its limit */
    json_object_deln(sink->deferred, name.data, name.size);
    return SLUICE_OK;
}

static sluice_status append_reference(const sl_content_sink *sink, const sl_field *block,
                                      sluice_error *error) {
    sl_field name = sl_field_member(block, "tool_name");
    return announce_tool(sink, &name, true, error);
}

static sluice_status append_change(const sl_content_sink *sink, const sl_field *block,
                                   sluice_error *error) {
    sl_field change = sl_field_member(block, "type"), tool = sl_field_member(block, "tool");
    sl_field type = sl_field_member(&tool, "type"), name = sl_field_member(&tool, "name");
    if (!sl_field_is(&type, "tool_reference"))
        return sl_field_unsupported(&type, error, "is supported only as \"tool_reference\"");
    return announce_tool(sink, &name, sl_field_is(&change, "tool_addition"), error);
}

/* Blocks */

sluice_status sl_content_type(const sl_field *block, sl_string *type, sluice_error *error) {
    SL_TRY(sl_field_object(block, error));
    sl_field member = sl_field_member(block, "type");
    return sl_field_string(&member, type, error);
}

sluice_status sl_content_append_block(const sl_content_sink *sink, const sl_field *block,
                                      sluice_error *error) {
    static const struct {
        const char *type;
        sluice_status (*append)(const sl_content_sink *, const sl_field *, sluice_error *);
    } kinds[] = {{"text", append_text},
                 {"image", append_media},
                 {"document", append_document},
                 {"search_result", append_search_result},
                 {"tool_reference", append_reference},
                 {"tool_addition", append_change},
                 {"tool_removal", append_change}};
    sl_string type;
    SL_TRY(sl_content_type(block, &type, error));
    for (size_t i = 0; i < SL_COUNT(kinds); i++)
        if (sl_string_is(type, kinds[i].type)) return kinds[i].append(sink, block, error);
    return sl_field_unsupported(
        block, error, "has the type '%.*s', which Sluice does not read here", SL_QUOTED(type));
}

sluice_status sl_content_check(const sl_field *content, sluice_error *error) {
    if (json_is_string(content->json) || json_is_array(content->json)) return SLUICE_OK;
    return sl_field_invalid(content, error, "must be a string or an array of blocks");
}

sluice_status sl_content_append(const sl_content_sink *sink, const sl_field *content,
                                sluice_error *error) {
    SL_TRY(sl_content_check(content, error));
    sl_append_paragraph(sink->text, sl_string_of_json(content->json));
    for (size_t i = 0; i < json_array_size(content->json); i++) {
        sl_field block = sl_field_item(content, i);
        SL_TRY(sl_content_append_block(sink, &block, error));
    }
    return SLUICE_OK;
}
