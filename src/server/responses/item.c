#include "server/responses/item.h"

#include "server/print.h"
#include "server/responses/content.h"
#include "text/json_text.h"

typedef struct {
    const char *id_prefix;
    const char *text_events;             /* their types, less ".delta" and ".done" */
    const char *part_events, *part_type; /* likewise, if the text is in a part */
    const char *part_list;               /* the member that has the part */
} shape;

static const shape SHAPES[] = {
    [SL_ITEM_SUMMARY] = {"rs", "response.reasoning_summary_text", "response.reasoning_summary_part",
                         "summary_text", "summary"},
    [SL_ITEM_REASONING] = {"rs", "response.reasoning_text", "response.content_part",
                           "reasoning_text", "content"},
    [SL_ITEM_MESSAGE] = {"msg", "response.output_text", "response.content_part", "output_text",
                         "content"},
    [SL_ITEM_FUNCTION_CALL] = {"fc", .text_events = "response.function_call_arguments"},
    [SL_ITEM_CUSTOM_CALL] = {"ctc", .text_events = "response.custom_tool_call_input"},
    [SL_ITEM_OBJECT_CALL] = {.id_prefix = "tc"},
};

void sl_item_free(sl_item *item) {
    sl_buffer_free(&item->text);
    sl_buffer_free(&item->logprobs);
    sl_buffer_free(&item->names);
    *item = (sl_item){0};
}

/* Calls */

void sl_item_call(sl_item *item, sl_tool_origin origin) {
    item->tool = origin.kind;
    item->kind = origin.kind == &sl_function_kind ? SL_ITEM_FUNCTION_CALL
                 : origin.kind == &sl_custom_kind ? SL_ITEM_CUSTOM_CALL
                                                  : SL_ITEM_OBJECT_CALL;
    if (origin.kind->is_named) sl_print_json(&item->names, ",'name':'%S'", origin.name);
    if (origin.space.size) sl_print_json(&item->names, ",'namespace':'%S'", origin.space);
    if (origin.kind->further) sl_print_json(&item->names, origin.kind->further);
}

bool sl_item_streams(const sl_item *item) {
    return item->kind != SL_ITEM_CUSTOM_CALL && item->kind != SL_ITEM_OBJECT_CALL;
}

/* A model that gives its one argument another name still means it as the input. Anything else is
 * handed over as it is, for the tool to complain about. */
void sl_item_unwrap(sl_item *item) {
    sl_string rest = sl_string_of_buffer(&item->text);
    sl_buffer key = {0}, input = {0};
    sl_json_result result = SL_JSON_OK;
    bool is_one_string = sl_json_take_key(&rest, 0, &key, &result) &&
                         sl_json_take_string(&rest, &input) == SL_JSON_OK &&
                         !sl_json_take_key(&rest, 1, &key, &result);
    if (is_one_string) {
        sl_buffer_truncate(&item->text, 0);
        sl_append(&item->text, sl_string_of_buffer(&input));
    }
    item->text.failed |= input.failed;
    sl_buffer_free(&input);
    sl_buffer_free(&key);
}

/* The item itself */

static void print_id(const sl_item *item, sl_buffer *out) {
    sl_print_json(out, "'%s_%s%z'", SHAPES[item->kind].id_prefix, item->response_id, item->index);
}

static void print_part(const sl_item *item, sl_buffer *out) {
    sl_print_json(out, "{'type':'%s','text':'%S'", SHAPES[item->kind].part_type,
                  sl_string_of_buffer(&item->text));
    if (item->kind == SL_ITEM_MESSAGE)
        sl_print_json(out, ",'annotations':[],'logprobs':[%b]", &item->logprobs);
    sl_print_json(out, "}");
}

/* An item that was just added has no part yet. */
static void print_parts(const sl_item *item, sl_buffer *out) {
    sl_print_json(out, ",'%s':[", SHAPES[item->kind].part_list);
    if (item->text.size) print_part(item, out);
    sl_print_json(out, "]");
}

static void print_reasoning(const sl_item *item, sl_buffer *out) {
    sl_print_json(out, "'type':'reasoning'");
    if (item->kind == SL_ITEM_REASONING) sl_print_json(out, ",'summary':[]");
    print_parts(item, out);
    if (item->text.size)
        sl_print_json(out, ",'encrypted_content':'" SL_REASONING_MARK "%S'",
                      sl_string_of_buffer(&item->text));
}

static void print_call(const sl_item *item, sl_buffer *out) {
    sl_print_json(out, "'type':'%s','call_id':'call_%s%z'%b,'%s':", item->tool->call,
                  item->response_id, item->index, &item->names, item->tool->payload);
    if (item->kind == SL_ITEM_OBJECT_CALL)
        sl_print_json(out, "%b", &item->text);
    else
        sl_print_json(out, "'%S'", sl_string_of_buffer(&item->text));
}

void sl_item_print(const sl_item *item, const char *status, sl_buffer *out) {
    sl_print_json(out, "{'id':");
    print_id(item, out);
    sl_print_json(out, ",'status':'%s',", status);
    if (item->tool) {
        print_call(item, out);
    } else if (item->kind == SL_ITEM_MESSAGE) {
        sl_print_json(out, "'type':'message','role':'assistant'");
        print_parts(item, out);
    } else {
        print_reasoning(item, out);
    }
    sl_print_json(out, "}");
    out->failed |= item->text.failed;
}

/* Events */

void sl_events_open(sl_events *events, const char *stem, const char *ending) {
    sl_print_json(events->out, "event: %s%s\ndata: {'type':'%s%s','sequence_number':%z", stem,
                  ending, stem, ending, events->sequence++);
}

void sl_events_close(sl_events *events) {
    sl_print_json(events->out, "}\n\n");
}

static void tell_item(const sl_item *item, const char *ending, const char *status,
                      sl_events *events) {
    sl_events_open(events, "response.output_item", ending);
    sl_print_json(events->out, ",'output_index':%z,'item':", item->index);
    sl_item_print(item, status, events->out);
    sl_events_close(events);
}

static void open_inner(const sl_item *item, const char *stem, const char *ending,
                       sl_events *events) {
    const char *list = SHAPES[item->kind].part_list;
    sl_events_open(events, stem, ending);
    sl_print_json(events->out, ",'output_index':%z,'item_id':", item->index);
    print_id(item, events->out);
    if (list) sl_print_json(events->out, ",'%s_index':0", list);
}

static void tell_part(const sl_item *item, const char *ending, sl_events *events) {
    if (!SHAPES[item->kind].part_events) return;
    open_inner(item, SHAPES[item->kind].part_events, ending, events);
    sl_print_json(events->out, ",'part':");
    print_part(item, events->out);
    sl_events_close(events);
}

static void tell_text(const sl_item *item, const char *ending, const char *member, sl_string text,
                      const sl_buffer *logprobs, sl_events *events) {
    if (!SHAPES[item->kind].text_events) return;
    open_inner(item, SHAPES[item->kind].text_events, ending, events);
    sl_print_json(events->out, ",'%s':'%S'", member, text);
    if (item->kind == SL_ITEM_MESSAGE) sl_print_json(events->out, ",'logprobs':[%b]", logprobs);
    sl_events_close(events);
}

void sl_item_tell_added(const sl_item *item, sl_events *events) {
    sl_item start = *item;
    if (SHAPES[item->kind].text_events) start.text = (sl_buffer){0}; /* it comes in deltas */
    tell_item(&start, ".added", "in_progress", events);
    tell_part(&start, ".added", events);
}

void sl_item_tell_delta(const sl_item *item, sl_string text, const sl_buffer *logprobs,
                        sl_events *events) {
    tell_text(item, ".delta", "delta", text, logprobs, events);
}

void sl_item_tell_done(const sl_item *item, const char *status, sl_events *events) {
    tell_text(item, ".done", item->tool ? item->tool->payload : "text",
              sl_string_of_buffer(&item->text), &item->logprobs, events);
    tell_part(item, ".done", events);
    tell_item(item, ".done", status, events);
}
