/* The guard lets in exact matches, and no near miss. */
#include "base/sizes.h"
#include "server/guard.h"
#include "support/check.h"

#include <string.h>

static void only_a_whole_key_opens(void **state) {
    (void)state;
    const sl_guard guard = {.keys = "ab,bba"};
    uint64_t seed = 1;
    int opened = 0;
    for (int trial = 0; trial < 5000; trial++) {
        char header[16] = "bearer ";
        char *given = header + strlen(header);
        for (size_t i = random_below(&seed, 7); i > 0; i--)
            given[i - 1] = "ab,"[random_below(&seed, 3)];
        bool is_key = strcmp(given, "ab") == 0 || strcmp(given, "bba") == 0;
        assert_int_equal(sl_guard_knows_key(&guard, header, NULL), is_key);
        assert_int_equal(sl_guard_knows_key(&guard, NULL, given), is_key);
        assert_false(sl_guard_knows_key(&guard, given, NULL));
        opened += is_key;
    }
    assert_true(opened > 0);
}

static void a_host_is_an_address_or_a_known_name(void **state) {
    (void)state;
    const sl_guard guard = {.hosts = "a.example,b.example"};
    static const char *const known[] = {NULL,          "localhost:8080", "127.0.0.1",
                                        "127.0.0.2:1", "[::1]:8080",     "B.example:443"};
    static const char *const unknown[] = {"",
                                          "example",
                                          "a.example,b.example",
                                          "a.example.example",
                                          "localhost.example",
                                          "127.0.0.1.example",
                                          "[",
                                          "[a.example]"};
    for (size_t i = 0; i < SL_COUNT(known); i++) assert_true(sl_guard_knows_host(&guard, known[i]));
    for (size_t i = 0; i < SL_COUNT(unknown); i++)
        assert_false(sl_guard_knows_host(&guard, unknown[i]));
}

static void an_origin_matches_with_its_port(void **state) {
    (void)state;
    const sl_guard guard = {.origins = "https://a.example"};
    static const struct {
        const char *origin, *host;
        sl_origin verdict;
    } cases[] = {
        {NULL, "localhost:80", SL_ORIGIN_OWN},
        {"http://localhost:80", "localhost:80", SL_ORIGIN_OWN},
        {"http://localhost:8", "localhost:80", SL_ORIGIN_FOREIGN},
        {"http://localhost", NULL, SL_ORIGIN_FOREIGN},
        {"null", "null", SL_ORIGIN_FOREIGN},
        {"", "", SL_ORIGIN_FOREIGN},
        {"https://a.example", "localhost", SL_ORIGIN_LISTED},
        {"http://a.example", "localhost", SL_ORIGIN_FOREIGN},
        {"https://a.example:1", "localhost", SL_ORIGIN_FOREIGN},
    };
    for (size_t i = 0; i < SL_COUNT(cases); i++)
        assert_int_equal(sl_guard_judge_origin(&guard, cases[i].origin, cases[i].host),
                         cases[i].verdict);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_whole_key_opens),
                                       cmocka_unit_test(a_host_is_an_address_or_a_known_name),
                                       cmocka_unit_test(an_origin_matches_with_its_port)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
