/* `response_format` and `text.format`. What a schema may say is for the grammar to judge. */
#include "server/openai/parameters.h"

static sluice_status read_schema(sl_reading *reading, const sl_field *field, sluice_error *error) {
    reading->request->format.kind = SL_FORMAT_JSON_SCHEMA;
    reading->request->format.schema = field->json;
    return sl_field_object(field, error);
}

static sluice_status read_strict(sl_reading *reading, const sl_field *field, sluice_error *error) {
    return sl_field_boolean(field, &reading->request->format.strict, error);
}

static sluice_status read_description(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    return sl_field_string(field, &reading->request->format.description, error);
}

static sluice_status read_json_schema(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    static const sl_parameter members[] = {
        {"name", .read = sl_read_label},
        {"description", .read = read_description},
        {"schema", .read = read_schema},
        {"strict", .read = read_strict},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

/* JSON is any object until a schema says more. */
static sluice_status read_type(sl_reading *reading, const sl_field *field, sluice_error *error) {
    if (sl_field_is(field, "text")) return SLUICE_OK;
    reading->request->format.kind = SL_FORMAT_JSON_OBJECT;
    if (sl_field_is(field, "json_object") || sl_field_is(field, "json_schema")) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be \"text\", \"json_object\" or \"json_schema\"");
}

static sluice_status read_format(sl_reading *reading, const sl_field *field,
                                 const sl_parameter *with_schema, sluice_error *error) {
    static const sl_parameter without_schema[] = {
        {"type", .read = read_type, .required = true},
        {0},
    };
    sl_field type = sl_field_member(field, "type");
    return sl_parameters_read_all(
        reading, field, sl_field_is(&type, "json_schema") ? with_schema : without_schema, error);
}

sluice_status sl_read_response_format(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    static const sl_parameter with_schema[] = {
        {"type", .read = read_type},
        {"json_schema", .read = read_json_schema, .required = true},
        {0},
    };
    return read_format(reading, field, with_schema, error);
}

sluice_status sl_read_text_format(sl_reading *reading, const sl_field *field, sluice_error *error) {
    static const sl_parameter with_schema[] = {
        {"type", .read = read_type},
        {"name", .read = sl_read_label},
        {"description", .read = read_description},
        {"schema", .read = read_schema, .required = true},
        {"strict", .read = read_strict},
        {0},
    };
    return read_format(reading, field, with_schema, error);
}
