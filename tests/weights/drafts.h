/* Small model files for tests, written from JSON. The JSON text uses ' for ", to stay readable.
 *
 * GGUF metadata is an object of numbers, booleans, strings and arrays. Tensors are an object of
 *
 *     'name': [type, fill, outermost size, ..., contiguous size]
 *
 * where the type is a name or a GGUF number, and every F32 value is `fill`. Other types are zeros.
 */
#ifndef TESTS_WEIGHTS_DRAFTS_H
#define TESTS_WEIGHTS_DRAFTS_H

#include "support/check.h"
#include "weights/source.h"

json_t *draft(const char *text);
/* Sets each member of `changes`, which may be NULL, in `object`. A null member removes. */
json_t *revise(json_t *object, const char *changes);

/* These release their JSON arguments. */
sl_buffer gguf_bytes(json_t *metadata, json_t *tensors);
sl_buffer safetensors_bytes(json_t *tensors);
sl_buffer json_bytes(json_t *json);

sl_buffer text_bytes(const char *text);
/* Where `text` first occurs. */
char *locate(const sl_buffer *bytes, const char *text);

/* A cmocka fixture: the test runs inside a new, empty folder. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)
/* Frees the bytes. */
void save(const char *path, sl_buffer bytes);

void assert_error(sluice_status status, const sluice_error *error, sluice_status expected,
                  const char *words);
sl_source *opened(const char *path);
void assert_open_fails(const char *path, sluice_status expected, const char *words);

#endif
