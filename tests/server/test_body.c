/* The limits on a request's JSON count its structure, and nothing inside its strings. */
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
        int depth = SL_MAX_JSON_DEPTH - 1 + (int)random_below(&seed, 4);
        json_t *json = nested(depth, &seed), *parsed = NULL;
        sl_buffer text = {0};
        sl_body_write(&text, json_incref(json));
        sluice_status status = sl_body_parse(sl_string_of_buffer(&text), &parsed, NULL);
        assert_int_equal(status, depth <= SL_MAX_JSON_DEPTH ? SLUICE_OK : SLUICE_ERR_ARGUMENT);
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(depth_is_limited_exactly),
                                       cmocka_unit_test(a_body_that_breaks_off_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
