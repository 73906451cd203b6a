#include "support/check.h"

#include "base/sizes.h"
#include "cli/options.h"

#include <string.h>

static struct {
    bool flag;
    int choice, count, draft;
    const char *text, *operand;
    sl_texts texts;
    sl_counts counts;
    int64_t seed;
    size_t size;
    float real;
} parsed;

static const sl_option FIRST[] = {{'f', "flag", NULL, "a flag", SL_OPT_FLAG, 0, &parsed.flag},
                                  {0, "yes", NULL, "one choice", SL_OPT_CHOICE, 1, &parsed.choice},
                                  {0, "no", NULL, "another", SL_OPT_CHOICE, 2, &parsed.choice},
                                  {'p', "text", "TEXT", "a text", SL_OPT_TEXT, 0, &parsed.text},
                                  {0}};
static const sl_option SECOND[] = {
    {0, "stop", "TEXT", "texts", SL_OPT_TEXTS, 0, &parsed.texts},
    {'n', "count", "N", "a count", SL_OPT_COUNT, 1, &parsed.count},
    {'d', "depths", "N,...", "counts", SL_OPT_COUNTS, 0, &parsed.counts},
    {0, "draft", "N", "a length", SL_OPT_DRAFT, 0, &parsed.draft},
    {0, "seed", "N", "a seed", SL_OPT_SEED, 0, &parsed.seed},
    {'z', "size", "SIZE", "a size", SL_OPT_SIZE, 1, &parsed.size},
    {0, "real", "X", "a real", SL_OPT_REAL, 0, &parsed.real},
    {0}};
static const sl_option *const TABLES[] = {FIRST, SECOND, NULL};

static sluice_error error;

static sluice_status parse(char **argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    memset(&parsed, 0, sizeof parsed);
    error = (sluice_error){0};
    return sl_options_parse(TABLES, argc, argv, &parsed.operand, &error);
}

#define PARSE(...) parse((char *[]){"command", __VA_ARGS__, NULL})

static void assert_refused(sluice_status status, const char *words) {
    assert_int_equal(status, SLUICE_ERR_ARGUMENT);
    if (!strstr(error.message, words)) fail_msg("'%s' lacks '%s'", error.message, words);
}

static void reads_every_kind_in_every_spelling(void **state) {
    (void)state;
    assert_int_equal(PARSE("-f", "-n7", "--yes", "model", "--no", "--stop=a", "--stop", "b", "-d",
                           "9", "-d", "0,64", "--seed", "9223372036854775807", "--real", "-1.5e0"),
                     SLUICE_OK);
    assert_true(parsed.flag);
    assert_int_equal(parsed.count, 7);
    assert_int_equal(parsed.choice, 2);
    assert_string_equal(parsed.operand, "model");
    assert_int_equal(parsed.texts.count, 2);
    assert_string_equal(parsed.texts.items[0], "a");
    assert_string_equal(parsed.texts.items[1], "b");
    assert_int_equal(parsed.counts.count, 2);
    assert_int_equal(parsed.counts.items[1], 64);
    assert_true(parsed.seed == INT64_MAX);
    assert_true(parsed.real == -1.5f);
}

static void a_size_needs_a_unit_and_is_binary(void **state) {
    (void)state;
    char *same[] = {"23.5G", "23.5g", "23.5GB", "23.50GiB", "24064M", "24064MiB", "24064mb"};
    for (size_t i = 0; i < SL_COUNT(same); i++) {
        assert_int_equal(PARSE("--size", same[i]), SLUICE_OK);
        assert_int_equal(parsed.size, (size_t)24064 << 20);
    }
    char *wrong[] = {"",      "24",     "G",    ".G",    "0G",   "0.5M",
                     "-1G",   " 24G",   "24 G", "24K",   "24Gi", "24GBs",
                     "23,5G", "1.2.3G", "1e3M", "0x10G", "infG", "9999999G"};
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_refused(PARSE("--size", wrong[i]), "--size");
}

static void a_draft_length_is_auto_off_or_fixed(void **state) {
    (void)state;
    assert_int_equal(PARSE("--draft", "0"), SLUICE_OK);
    assert_int_equal(parsed.draft, SLUICE_DRAFT_OFF);
    assert_int_equal(PARSE("--spec-draft-n-max", "15"), SLUICE_OK);
    assert_int_equal(parsed.draft, SLUICE_DRAFT_MAX);
    assert_int_equal(PARSE("--draft=3", "--draft-max", "auto"), SLUICE_OK);
    assert_int_equal(parsed.draft, SLUICE_DRAFT_AUTO);
    char *wrong[] = {"", "16", "-1", "1,3", "2.5", "Auto", "off", "99999999999999999999"};
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_refused(PARSE("--draft", wrong[i]),
                       "--draft takes auto or a whole number from 0 to 15");
}

static void a_value_that_looks_like_an_option_stays_text(void **state) {
    (void)state;
    assert_int_equal(PARSE("-p", "--flag", "--", "-f"), SLUICE_OK);
    assert_string_equal(parsed.text, "--flag");
    assert_string_equal(parsed.operand, "-f");
    assert_false(parsed.flag);
}

static void refuses_malformed_numbers(void **state) {
    (void)state;
    char *counts[] = {"", "0", "-1", "+1", " 1", "1 ", "4k", "1.5", "0x10", "1,000", "2147483648"};
    for (size_t i = 0; i < SL_COUNT(counts); i++) assert_refused(PARSE("-n", counts[i]), "--count");
    char *lists[] = {"", ",", "1,", ",1", "1,,2", "1;2", "1,-2", "99999999999999999999"};
    for (size_t i = 0; i < SL_COUNT(lists); i++) assert_refused(PARSE("-d", lists[i]), "--depths");
    char *reals[] = {"", "0,7", "nan", "inf", "1e99", "1x"};
    for (size_t i = 0; i < SL_COUNT(reals); i++)
        assert_refused(PARSE("--real", reals[i]), "--real");
    assert_refused(PARSE("--seed", "9223372036854775808"), "--seed");
}

static void names_what_it_does_not_understand(void **state) {
    (void)state;
    assert_refused(PARSE("--nonsense"), "unknown option '--nonsense'");
    assert_refused(PARSE("-f", "-xyz"), "unknown option '-xyz'");
    assert_refused(PARSE("-n"), "--count needs a value");
    assert_refused(PARSE("--stop"), "--stop needs a value");
    assert_refused(PARSE("--yes=1"), "--yes takes no value");
    assert_refused(PARSE("one", "two"), "unexpected argument 'two'");
}

static void a_name_must_be_whole(void **state) {
    (void)state;
    char *cut[] = {"--cou", "--cou=1", "--c"};
    for (size_t i = 0; i < SL_COUNT(cut); i++) {
        assert_refused(PARSE(cut[i], "1"), "did you mean --count?");
        assert_refused(PARSE(cut[i]), "did you mean --count?");
    }
    assert_refused(PARSE("--fla"), "unknown option '--fla'");
    assert_refused(PARSE("--s", "1"), "unknown option '--s'");
}

static void letters_are_not_joined(void **state) {
    (void)state;
    assert_refused(PARSE("-ngl", "99"), "unknown option '-ngl'");
    assert_refused(PARSE("-prompt", "hi"), "unknown option '-prompt'");
    assert_refused(PARSE("-fn7"), "unknown option '-fn7'");
    assert_int_equal(PARSE("-p", "-ngl", "--", "-ngl"), SLUICE_OK);
    assert_string_equal(parsed.text, parsed.operand);
}

static void lists_end_at_their_limit(void **state) {
    (void)state;
    char list[2 * (SL_MAX_LISTED + 1)], *argv[SL_MAX_LISTED + 3] = {"command"};
    for (size_t i = 0; i < sizeof list; i++) list[i] = i % 2 ? ',' : '1';
    list[sizeof list - 1] = '\0';
    assert_refused(PARSE("-d", list), "up to 64");
    assert_int_equal(PARSE("-d", list + 2), SLUICE_OK);
    assert_int_equal(parsed.counts.count, SL_MAX_LISTED);

    for (int i = 1; i <= SL_MAX_LISTED; i++) argv[i] = "--stop=x";
    assert_int_equal(parse(argv), SLUICE_OK);
    argv[SL_MAX_LISTED + 1] = "--stop=x";
    assert_refused(parse(argv), "at most 64");
}

static void any_arguments_parse_within_range_or_are_refused(void **state) {
    (void)state;
    char *words[] = {"-f",  "-n",   "-d",  "-p",   "--stop", "--seed", "--real", "--",
                     "-",   "",     "0",   "12",   "3,4",    "-5",     "1e3",    "-fn",
                     "--s", "--=1", "-n9", "\xff", "-z",     "1.5G"};
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        char *argv[8] = {"command"};
        for (uint64_t i = random_below(&seed, 7); i > 0; i--)
            argv[i] = words[random_below(&seed, SL_COUNT(words))];
        if (parse(argv) != SLUICE_OK) {
            assert_int_equal(error.status, SLUICE_ERR_ARGUMENT);
            assert_true(strlen(error.message) > 0);
            continue;
        }
        accepted++;
        assert_true(parsed.count >= 0 && parsed.seed >= 0 && isfinite(parsed.real));
        assert_true(parsed.size == 0 || parsed.size == (size_t)3 << 29);
        for (size_t i = 0; i < parsed.counts.count; i++) assert_true(parsed.counts.items[i] >= 0);
    }
    assert_true(accepted > 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_kind_in_every_spelling),
        cmocka_unit_test(a_size_needs_a_unit_and_is_binary),
        cmocka_unit_test(a_draft_length_is_auto_off_or_fixed),
        cmocka_unit_test(a_value_that_looks_like_an_option_stays_text),
        cmocka_unit_test(refuses_malformed_numbers),
        cmocka_unit_test(names_what_it_does_not_understand),
        cmocka_unit_test(a_name_must_be_whole),
        cmocka_unit_test(letters_are_not_joined),
        cmocka_unit_test(lists_end_at_their_limit),
        cmocka_unit_test(any_arguments_parse_within_range_or_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
