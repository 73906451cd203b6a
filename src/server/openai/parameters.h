/* Tables of an object's parameters. Each is read or refused by name, so that none is ignored. */
#ifndef SL_SERVER_OPENAI_PARAMETERS_H
#define SL_SERVER_OPENAI_PARAMETERS_H

#include "server/field.h"
#include "server/openai/request.h"

/* A request while it is read. */
typedef struct {
    sl_request *request;
    sl_openai_extras *extras;
    sluice_thinking thinking; /* as a switch has set it */
    bool has_budget;          /* even one that says "no limit" */
} sl_reading;

typedef sluice_status sl_parameter_reader(sl_reading *reading, const sl_field *field,
                                          sluice_error *error);

/* A table ends with a row that has no name. A row without `read` is a feature that Sluice lacks. */
typedef struct {
    const char *name;
    sl_parameter_reader *read;
    bool required;       /* `read` is called even if it is absent, and says so */
    const char *same_as; /* another name for the setting; if both are given they must agree */
    const char *only[2]; /* without `read`: the values, in JSON, that ask for nothing */
} sl_parameter;

/* Reads the members of `object` that `table` has, in the table's order. */
sluice_status sl_parameters_read(sl_reading *reading, const sl_field *object,
                                 const sl_parameter *table, sluice_error *error);

/* Fails for a member that is in none of `tables`, which ends with NULL. */
sluice_status sl_parameters_known(const sl_field *object, const sl_parameter *const *tables,
                                  sluice_error *error);

/* For a field that must be an object with no other members than those of `table`. */
sluice_status sl_parameters_read_all(sl_reading *reading, const sl_field *object,
                                     const sl_parameter *table, sluice_error *error);

/* A string that names something and changes no reply. */
sl_parameter_reader sl_read_label;

/* An object with any members. */
sl_parameter_reader sl_check_object;

/* Settings that other dialects have too. */
sl_parameter_reader sl_read_stream, sl_read_temperature, sl_read_top_p, sl_read_top_k, sl_read_stop;
sl_parameter_reader sl_read_max_tokens, sl_read_top_count;

/* False, with nothing changed, unless the field names a level of effort. */
bool sl_effort_named(const sl_field *field, sl_effort *effort);

/* A chat's has a schema and its settings under `json_schema`, and a response's beside `type`. */
sl_parameter_reader sl_read_response_format, sl_read_text_format;

/* How tokens are drawn and when they stop, on both routes. */
extern const sl_parameter sl_sampling_parameters[];

/* The switches, efforts and budgets of reasoning, and the template's other arguments. */
extern const sl_parameter sl_thinking_parameters[];

/* A count of tokens from `least` on, or -1 for no limit. */
sluice_status sl_read_token_limit(const sl_field *field, int least, int *limit,
                                  sluice_error *error);

#endif
