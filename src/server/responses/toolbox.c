#include "server/responses/toolbox.h"

#include "text/tools.h"

typedef struct {
    sl_toolbox *box;
    json_t *introduced;
    sl_request *request;
    sl_string space;        /* the namespace being read, or empty */
    sl_string introduction; /* its description, which only its first tool carries */
} adding;

static sluice_status read_optional(const sl_field *object, const char *name, sl_string *value,
                                   sluice_error *error) {
    sl_field member = sl_field_member(object, name);
    *value = sl_string_of("");
    return member.json ? sl_field_string(&member, value, error) : SLUICE_OK;
}

/* A new string, with `glue` only if both have text. NULL when out of memory. */
static json_t *join(sl_string first, const char *glue, sl_string second) {
    sl_buffer both = {0};
    sl_append(&both, first);
    if (first.size && second.size) sl_buffer_append_text(&both, glue);
    sl_append(&both, second);
    json_t *string =
        both.failed ? NULL : json_stringn_nocheck(sl_string_of_buffer(&both).data, both.size);
    sl_buffer_free(&both);
    return string;
}

/* Names */

static sluice_status read_name(const sl_tool_kind *kind, const sl_field *object, sl_string *name,
                               sluice_error *error) {
    *name = sl_string_of(kind->tool);
    if (!kind->is_named) return SLUICE_OK;
    sl_field member = sl_field_member(object, "name");
    SL_TRY(sl_field_string(&member, name, error));
    return name->size ? SLUICE_OK : sl_field_invalid(&member, error, "is empty");
}

static json_t *full_name(sl_tool_origin origin) {
    return join(origin.space, ".", origin.name);
}

sluice_status sl_name_for_model(const sl_tool_kind *kind, const sl_field *reference, json_t **name,
                                sluice_error *error) {
    sl_tool_origin origin = {.kind = kind};
    SL_TRY(read_name(kind, reference, &origin.name, error));
    SL_TRY(read_optional(reference, "namespace", &origin.space, error));
    *name = full_name(origin);
    return *name ? SLUICE_OK : sl_out_of_memory(error);
}

sl_tool_origin sl_toolbox_origin(const sl_toolbox *box, sl_string name) {
    const json_t *origin = json_object_getn(box->origins, name.data, name.size);
    if (!origin) return (sl_tool_origin){.kind = &sl_function_kind, .name = name};
    return (sl_tool_origin){sl_kind_of_tool(sl_string_of_json(json_array_get(origin, 0))),
                            sl_string_of_json(json_array_get(origin, 1)),
                            sl_string_of_json(json_array_get(origin, 2))};
}

/* Functions. Their members are set in the order in which Qwen saw them in training. */

static sluice_status set(json_t *function, const char *key, json_t *value, sluice_error *error) {
    return json_object_set_new(function, key, value) == 0 ? SLUICE_OK : sl_out_of_memory(error);
}

static sluice_status describe_parameters(const sl_field *tool, json_t *function,
                                         sluice_error *error) {
    sl_field schema = sl_field_member(tool, "parameters"), strict = sl_field_member(tool, "strict");
    if (schema.json) {
        SL_TRY(sl_field_object(&schema, error));
        SL_TRY(set(function, schema.name, json_incref(schema.json), error));
    }
    bool is_strict = false;
    if (strict.json) SL_TRY(sl_field_boolean(&strict, &is_strict, error));
    return is_strict ? set(function, strict.name, json_true(), error) : SLUICE_OK;
}

/* A grammar is shown to the model, and not enforced. */
static sluice_status describe_input(const sl_field *tool, json_t *function, sluice_error *error) {
    sl_field format = sl_field_member(tool, "format");
    if (format.json) SL_TRY(sl_field_object(&format, error));
    sl_string syntax, grammar;
    SL_TRY(read_optional(&format, "syntax", &syntax, error));
    SL_TRY(read_optional(&format, "definition", &grammar, error));
    const char *words = !grammar.size ? "Raw text, without quotes or escapes."
                        : sl_string_is(syntax, "regex")
                            ? "Raw text, without quotes or escapes, that matches this pattern:"
                            : "Raw text, without quotes or escapes, that follows this grammar:";
    json_t *schema =
        json_pack("{s:s, s:{s:{s:s, s:o}}, s:[s]}", "type", "object", "properties", SL_CUSTOM_INPUT,
                  "type", "string", "description", join(sl_string_of(words), "\n", grammar),
                  "required", SL_CUSTOM_INPUT);
    return set(function, "parameters", schema, error);
}

/* `function` has its name. */
static sluice_status describe(adding *self, const sl_tool_kind *kind, const sl_field *tool,
                              json_t *function, sluice_error *error) {
    if (kind->function) {
        json_t *fixed = json_loads(kind->function, 0, NULL);
        int failed = json_object_update_missing(function, fixed);
        json_decref(fixed);
        return failed ? sl_out_of_memory(error) : SLUICE_OK;
    }
    sl_string description;
    SL_TRY(read_optional(tool, "description", &description, error));
    if (description.size || self->introduction.size)
        SL_TRY(set(function, "description", join(self->introduction, "\n\n", description), error));
    self->introduction.size = 0;
    return (kind == &sl_custom_kind ? describe_input : describe_parameters)(tool, function, error);
}

/* Tools */

static sluice_status check_name(const sl_toolbox *box, sl_tool_origin origin, sl_string name,
                                const sl_field *tool, sluice_error *error) {
    if (!sl_is_tool_name(name))
        return sl_field_invalid(tool, error,
                                "needs a name of at most %d bytes with its namespace, without "
                                "angle brackets, quotes, backslashes or control characters",
                                SL_MAX_NAME_BYTES);
    if (!json_object_get(box->origins, name.data)) return SLUICE_OK;
    sl_tool_origin other = sl_toolbox_origin(box, name);
    if (other.kind == origin.kind && sl_strings_equal(other.space, origin.space)) return SLUICE_OK;
    return sl_field_invalid(tool, error, "has the name of another tool, %s", name.data);
}

static sluice_status keep(adding *self, sl_tool_origin origin, const char *name, json_t *shown,
                          sluice_error *error) {
    sl_toolbox *box = self->box;
    if (self->introduced && json_array_append(self->introduced, shown) != 0)
        return sl_out_of_memory(error);
    if (json_object_get(box->origins, name)) return SLUICE_OK;
    if (!box->origins) box->origins = json_object();
    if (!box->functions) box->functions = json_array();
    if (json_array_append(box->functions, shown) != 0) return sl_out_of_memory(error);
    box->deferred += self->introduced != NULL;
    return set(box->origins, name,
               json_pack("[s, s%, s%]", origin.kind->tool, origin.name.data, origin.name.size,
                         origin.space.data, origin.space.size),
               error);
}

static sluice_status add_function(adding *self, const sl_tool_kind *kind, const sl_field *tool,
                                  sluice_error *error) {
    sl_tool_origin origin = {.kind = kind, .space = self->space};
    SL_TRY(read_name(kind, tool, &origin.name, error));
    json_t *shown =
        json_pack("{s:s, s:{s:o}}", "type", "function", "function", "name", full_name(origin));
    if (!shown) return sl_out_of_memory(error);
    json_t *function = json_object_get(shown, "function");
    sl_string name = sl_string_of_json(json_object_get(function, "name"));
    sluice_status status = check_name(self->box, origin, name, tool, error);
    if (status == SLUICE_OK) status = describe(self, kind, tool, function, error);
    if (status == SLUICE_OK) status = keep(self, origin, name.data, shown, error);
    json_decref(shown);
    return status;
}

static sluice_status add_all(adding *self, const sl_field *tools, sluice_error *error);

static sluice_status add_namespace(adding self, const sl_field *tool, sluice_error *error) {
    SL_TRY(read_name(&sl_function_kind, tool, &self.space, error));
    SL_TRY(read_optional(tool, "description", &self.introduction, error));
    sl_field members = sl_field_member(tool, "tools");
    return add_all(&self, &members, error);
}

static sluice_status add_tool(adding *self, const sl_field *tool, sluice_error *error) {
    SL_TRY(sl_field_object(tool, error));
    sl_field member = sl_field_member(tool, "type");
    sl_string type;
    SL_TRY(sl_field_string(&member, &type, error));
    const sl_tool_kind *kind = sl_kind_of_tool(type);
    if (kind && kind->is_named) return add_function(self, kind, tool, error);
    if (self->space.size) return sl_field_invalid(&member, error, "must be function or custom");
    if (sl_string_is(type, "namespace")) return add_namespace(*self, tool, error);
    if (sl_is_hosted(tool)) {
        sl_request_pass_over(self->request, "the hosted tool", type);
        return SLUICE_OK;
    }
    if (kind) return add_function(self, kind, tool, error);
    return sl_field_unsupported(&member, error, "is not a type of tool that Sluice knows");
}

static sluice_status add_all(adding *self, const sl_field *tools, sluice_error *error) {
    SL_TRY(sl_field_array(tools, error));
    for (size_t i = 0; i < json_array_size(tools->json); i++) {
        sl_field tool = sl_field_item(tools, i);
        SL_TRY(add_tool(self, &tool, error));
    }
    return SLUICE_OK;
}

sluice_status sl_toolbox_add(sl_toolbox *box, const sl_field *tools, json_t *introduced,
                             sl_request *request, sluice_error *error) {
    adding self = {box, introduced, request, sl_string_of(""), sl_string_of("")};
    return add_all(&self, tools, error);
}

void sl_toolbox_forget_functions(sl_toolbox *box) {
    json_decref(box->functions);
    box->functions = NULL;
}

void sl_toolbox_free(sl_toolbox *box) {
    json_decref(box->origins);
    json_decref(box->functions);
    *box = (sl_toolbox){0};
}
