/* The limits on a request's JSON count its structure, and nothing inside its strings. */
#include "base/sizes.h"
#include "server/body.h"
#include "support/check.h"
#include "text/slice.h"

static json_t *confusing_string(uint64_t *seed) {
    static const char alphabet[] = "[]{},\"\\a"; /* its NUL too */
    char text[8];
    size_t size = random_below(seed, sizeof text + 1);
    for (size_t i = 0; i < size; i++) text[i] = alphabet[random_below(seed, sizeof alphabet)];
    return json_stringn(text, size);
}

/* An object that is exactly `depth` deep. */
static json_t *nested(int depth, uint64_t *seed) {
    json_t *json = confusing_string(seed);
    for (int level = depth; level > 0; level--)
        json = level > 1 && random_below(seed, 2)
                   ? json_pack("[o, o]", confusing_string(seed), json)
                   : json_pack("{s:o, s:o}", "[\\", confusing_string(seed), "\"{", json);
    return json;
}

static void depth_is_limited_exactly(void **state) {
    (void)state;
    for (uint64_t trial = 0; trial < 200; trial++) {
        uint64_t seed = trial;
        int depth = SL_MAX_BODY_DEPTH - 1 + (int)random_below(&seed, 4);
        json_t *json = nested(depth, &seed), *parsed = NULL;
        sl_buffer text = {0};
        sl_body_write(&text, json_incref(json));
        sluice_status status = sl_body_parse(sl_string_of_buffer(&text), &parsed, NULL);
        assert_int_equal(status, depth <= SL_MAX_BODY_DEPTH ? SLUICE_OK : SLUICE_ERR_ARGUMENT);
        assert_true(status == SLUICE_OK ? json_equal(json, parsed) : !parsed);
        json_decref(parsed);
        json_decref(json);
        sl_buffer_free(&text);
    }
}

/* Each prefix has an allocation of its own, so that a sanitizer sees any read past its end. */
static void a_body_that_breaks_off_is_refused(void **state) {
    (void)state;
    uint64_t seed = 1;
    sl_buffer text = {0};
    sl_body_write(&text, nested(20, &seed));
    for (size_t size = 0; size < text.size; size++) {
        char *prefix = memcpy(must_allocate(size, 1), text.data, size);
        json_t *parsed = NULL;
        assert_int_equal(sl_body_parse((sl_string){prefix, size}, &parsed, NULL),
                         SLUICE_ERR_ARGUMENT);
        free(prefix);
    }
    sl_buffer_free(&text);
}

static void what_clients_send_is_mended(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\xEF\xBB\xBF{}", "{}"},
        {"{\"a\":[9223372036854776000,-9223372036854776000,18446744073709551615]}",
         "{\"a\":[9223372036854776000.0,-9223372036854776000.0,18446744073709551615.0]}"},
        {"{\"\\ud83d\":\"\\uDE00\\ud83d\\ud83d\\ude00\\ud83d\\n\"}",
         "{\"\\ufffd\":\"\\ufffd\\ufffd\\ud83d\\ude00\\ufffd\\n\"}"},
        /* These stay as they are. */
        {"{\"a\":[9223372036854775807,-9223372036854775808,0.99999999999999999999]}", NULL},
        {"{\"a\":[99999999999999999999.5,99999999999999999999e-9]}", NULL},
        {"{\"\\\\ud83d\":\"\\\"99999999999999999999\\ud7ff\xEF\xBB\xBF\"}", NULL},
    };
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        json_t *parsed = NULL, *wanted = json_loads(cases[i][cases[i][1] != NULL], 0, NULL);
        sl_string text = sl_string_of(cases[i][0]);
        assert_int_equal(sl_body_parse(text, &parsed, NULL), SLUICE_OK);
        assert_true(json_equal(parsed, wanted));
        json_decref(parsed);
        json_decref(wanted);
        while (text.size-- > 0)
            assert_int_equal(sl_body_parse(text, &parsed, NULL), SLUICE_ERR_ARGUMENT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(depth_is_limited_exactly),
                                       cmocka_unit_test(what_clients_send_is_mended),
                                       cmocka_unit_test(a_body_that_breaks_off_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
