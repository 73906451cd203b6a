#include "server/responses/echo.h"

#include "base/sizes.h"
#include "server/body.h"
#include "server/print.h"
#include "server/responses/kinds.h"

static void print_or(const sl_field *field, const char *absent, sl_buffer *out) {
    if (field->json)
        sl_body_write(out, json_incref(field->json));
    else
        sl_print_json(out, absent);
}

/* Leaving out the hosted ones tells the client that they were not offered. */
static void print_tools(const sl_field *body, sl_buffer *out) {
    sl_field tools = sl_field_member(body, "tools");
    sl_buffer list = {0};
    for (size_t i = 0; i < json_array_size(tools.json); i++) {
        sl_field tool = sl_field_item(&tools, i);
        if (sl_is_hosted(&tool)) continue;
        sl_print_comma(&list);
        sl_body_write(&list, json_incref(tool.json));
    }
    sl_print_json(out, ",'tools':[%b]", &list);
    sl_buffer_free(&list);
}

/* The default depends on the model, and a float would spoil the digits of one that was given. */
static void print_real(const sl_field *body, const char *name, float in_use, sl_buffer *out) {
    sl_field field = sl_field_member(body, name);
    sl_print_json(out, ",'%s':", name);
    if (field.json)
        sl_body_write(out, json_incref(field.json));
    else
        sl_print_json(out, "%f", (double)in_use);
}

void sl_responses_echo(json_t *body, const sl_request *request, sl_buffer *out) {
    static const struct {
        const char *name, *absent;
    } settings[] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"parallel_tool_calls", "true"},
        {"prompt_cache_key", "null"},
        {"reasoning", "{'effort':null,'summary':null}"},
        {"safety_identifier", "null"},
        {"text", "{'format':{'type':'text'}}"},
        {"tool_choice", "'auto'"},
        {"top_logprobs", "0"},
        {"user", "null"},
    };
    sl_field root = {.json = body};
    for (size_t i = 0; i < SL_COUNT(settings); i++) {
        sl_field field = sl_field_member(&root, settings[i].name);
        sl_print_json(out, ",'%s':", field.name);
        print_or(&field, settings[i].absent, out);
    }
    print_real(&root, "temperature", request->sampling.temperature, out);
    print_real(&root, "top_p", request->sampling.top_p, out);
    print_tools(&root, out);
    sl_print_json(out, ",'store':false,'background':false,'previous_response_id':null,"
                       "'truncation':'disabled','service_tier':'default'");
}
