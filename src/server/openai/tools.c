#include "server/openai/tools.h"

#include "text/tools.h"

#include <stdlib.h>

sluice_status sl_read_function(const sl_field *field, sl_field *function, sl_string *name,
                               sluice_error *error) {
    SL_TRY(sl_field_object(field, error));
    sl_field type = sl_field_member(field, "type");
    if (type.json && !sl_field_is(&type, "function"))
        return sl_field_unsupported(&type, error, "is supported only as \"function\"");
    *function = sl_field_member(field, "function");
    SL_TRY(sl_field_object(function, error));
    sl_field member = sl_field_member(function, "name");
    return sl_field_string(&member, name, error);
}

static sluice_status check_tool(const sl_field *tool, sluice_error *error) {
    sl_field function;
    sl_string name;
    SL_TRY(sl_read_function(tool, &function, &name, error));
    sl_field schema = sl_field_member(&function, "parameters");
    if (schema.json) SL_TRY(sl_field_object(&schema, error));
    sl_field strict = sl_field_member(&function, "strict");
    return strict.json ? sl_field_boolean(&strict, &(bool){false}, error) : SLUICE_OK;
}

static sluice_status read_tools(sl_reading *reading, const sl_field *field, sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    size_t count = json_array_size(field->json);
    for (size_t i = 0; i < count; i++) {
        sl_field tool = sl_field_item(field, i);
        SL_TRY(check_tool(&tool, error));
    }
    if (count) reading->request->conversation.tools = field->json;
    return SLUICE_OK;
}

/* The API promises exactly one call of a function that is named. */
static sluice_status read_named_choice(sl_request *request, const sl_field *field,
                                       sluice_error *error) {
    sl_field function;
    SL_TRY(sl_read_function(field, &function, &request->call_name, error));
    request->call_required = request->single_call = true;
    if (sl_tool_named(request->conversation.tools, request->call_name)) return SLUICE_OK;
    return sl_field_invalid(field, error, "names a function that is not in 'tools'");
}

static sluice_status read_choice(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_request *request = reading->request;
    if (json_is_object(field->json)) return read_named_choice(request, field, error);
    request->ignore_calls = sl_field_is(field, "none");
    request->call_required = sl_field_is(field, "required");
    if (request->call_required && !request->conversation.tools)
        return sl_field_invalid(field, error, "requires a call, but there are no 'tools'");
    if (request->ignore_calls || request->call_required || sl_field_is(field, "auto"))
        return SLUICE_OK;
    return sl_field_invalid(field, error, "must be \"auto\", \"none\", \"required\" or a function");
}

static sluice_status read_parallel(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    bool parallel = true;
    SL_TRY(sl_field_boolean(field, &parallel, error));
    reading->request->single_call |= !parallel;
    return SLUICE_OK;
}

const sl_parameter sl_tool_parameters[] = {
    {"tools", .read = read_tools},
    {"tool_choice", .read = read_choice},
    {"parallel_tool_calls", .read = read_parallel},
    {"functions", .only = {"[]"}},
    {"function_call", .only = {"\"none\"", "\"auto\""}},
    {0},
};

/* Results */

typedef struct {
    size_t call;    /* which one it answers; past them all if its id is unknown */
    size_t arrival; /* keeps the sort stable */
    sl_message message;
} result;

static int compare_results(const void *left, const void *right) {
    const result *a = left, *b = right;
    if (a->call != b->call) return a->call < b->call ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static sl_string string_in(const json_t *array, size_t index, const char *name) {
    return sl_string_of_json(json_object_get(json_array_get(array, index), name));
}

/* An object from each id to the index of its call. NULL when out of memory. */
static json_t *index_by_id(const json_t *calls) {
    json_t *indices = json_object();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        sl_string id = string_in(calls, i, "id");
        json_t *index = json_integer((json_int_t)i);
        if (json_object_setn_new_nocheck(indices, id.data, id.size, index) == 0) continue;
        json_decref(indices);
        return NULL;
    }
    return indices;
}

/* The `count` results that follow the message at `turn`. */
static sluice_status order_turn(const json_t *json, sl_message *messages, size_t turn, size_t count,
                                sluice_error *error) {
    json_t *indices = index_by_id(json_object_get(json_array_get(json, turn), "tool_calls"));
    result *results = calloc(count, sizeof *results);
    sluice_status status = indices && results ? SLUICE_OK : sl_out_of_memory(error);
    /* Ids that repeat cannot tell calls apart, and the client's order is then the best guide. */
    if (status == SLUICE_OK && json_object_size(indices) == messages[turn].call_count) {
        size_t first = turn + 1;
        for (size_t i = 0; i < count; i++) {
            sl_string id = string_in(json, first + i, "tool_call_id");
            const json_t *index = json_object_getn(indices, id.data, id.size);
            size_t call = index ? (size_t)json_integer_value(index) : SIZE_MAX;
            results[i] = (result){call, i, messages[first + i]};
        }
        qsort(results, count, sizeof *results, compare_results);
        for (size_t i = 0; i < count; i++) messages[first + i] = results[i].message;
    }
    free(results);
    json_decref(indices);
    return status;
}

sluice_status sl_order_results(const json_t *json, sl_message *messages, sluice_error *error) {
    size_t count = json_array_size(json);
    for (size_t turn = 0; turn < count; turn++) {
        if (messages[turn].call_count < 2) continue;
        size_t end = turn + 1;
        while (end < count && messages[end].role == SL_ROLE_TOOL) end++;
        if (end - turn > 2) SL_TRY(order_turn(json, messages, turn, end - turn - 1, error));
    }
    return SLUICE_OK;
}
