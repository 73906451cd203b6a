/* What drafters learn from a text alone: where it repeats, and which part of the vocabulary it
 * uses. */
#include "support/check.h"

#include "base/sizes.h"
#include "engine/speculation/lookup.h"
#include "engine/speculation/vocabulary.h"

#include <stdbool.h>
#include <string.h>

enum { DRAFTS = 15, LONG_TEXT = 262144 };

static int32_t text[LONG_TEXT];

static void fill(int first, int end, int alphabet, uint64_t seed) {
    for (int i = first; i < end; i++) text[i] = (int32_t)random_below(&seed, (uint64_t)alphabet);
}

static int match_before(int place, int count) {
    int length = 0;
    while (length < SL_MIN(place, SL_LONGEST_MATCH) &&
           text[place - 1 - length] == text[count - 1 - length])
        length++;
    return length;
}

typedef struct {
    int longest, latest; /* the latest place with the longest match */
    int with_at_least[SL_LONGEST_MATCH + 1];
} scan;

static scan naive_scan(int count) {
    scan found = {0};
    for (int place = 1; place < count; place++) {
        int length = match_before(place, count);
        for (int i = 0; i <= length; i++) found.with_at_least[i]++;
        if (length >= found.longest) found.longest = length, found.latest = place;
    }
    return found;
}

/* Of the lengths that have chains, the longest that a match reaches. */
static int chained_length(int length) {
    return length >= 8 ? 8 : length >= 4 ? 4 : SL_SHORTEST_MATCH;
}

/* Random tokens, with copies of earlier passages that may overlap themselves. */
static void write_repetitive(int count, int alphabet, uint64_t *seed) {
    fill(0, count, alphabet, random_bits(seed));
    for (int at = 20; at < count; at += (int)random_below(seed, 30)) {
        int from = (int)random_below(seed, (uint64_t)at);
        for (int left = (int)random_below(seed, 50); left && at < count; left--)
            text[at++] = text[from++];
    }
}

/* Returns whether the scan left only one right answer. */
static bool check_against_scan(sl_lookup *lookup, int count) {
    int evidence = sl_lookup_match(lookup, text, count);
    scan found = naive_scan(count);
    if (evidence) {
        assert_in_range(lookup->source, 1, count - 1);
        assert_int_equal(lookup->length, match_before(lookup->source, count));
        assert_in_range(evidence, lookup->length, lookup->length + 2);
    }
    if (found.longest < SL_SHORTEST_MATCH) return false;
    int chained = chained_length(found.longest);
    assert_true(evidence >= chained);
    if (found.with_at_least[chained] > SL_LOOKUP_CANDIDATES) return false;
    assert_true(evidence >= found.longest);
    return true;
}

static void matches_are_as_long_as_a_scan_finds(void **state) {
    (void)state;
    enum { COUNT = 2600 }; /* it outgrows the index twice */
    const int alphabets[] = {2, 5, 40, 250000};
    int decided = 0;
    for (uint64_t round = 0; round < 12; round++) {
        uint64_t seed = round;
        write_repetitive(COUNT, alphabets[round % SL_COUNT(alphabets)], &seed);
        sl_lookup lookup = {0};
        for (int count = 1; count < COUNT; count += 1 + (int)random_below(&seed, 1 + round))
            decided += check_against_scan(&lookup, count);
        sl_lookup_free(&lookup);
    }
    assert_true(decided > 3000);
}

static void a_new_search_takes_the_latest_of_the_longest(void **state) {
    (void)state;
    int decided = 0;
    for (uint64_t round = 0; round < 500; round++) {
        uint64_t seed = round;
        int count = 1 + (int)random_below(&seed, 400);
        write_repetitive(count, 12, &seed);
        sl_lookup lookup = {0};
        if (check_against_scan(&lookup, count)) {
            assert_int_equal(lookup.source, naive_scan(count).latest);
            decided++;
        }
        sl_lookup_free(&lookup);
    }
    assert_true(decided > 300);
}

static int right_drafts(sl_lookup *lookup, int count) {
    int32_t drafts[DRAFTS];
    if (!sl_lookup_match(lookup, text, count)) return 0;
    sl_lookup_propose(lookup, text, DRAFTS, drafts);
    int right = 0;
    while (right < DRAFTS && drafts[right] == text[count + right]) right++;
    return right;
}

static void periodic_text_goes_on(void **state) {
    (void)state;
    for (int period = 1; period <= 20; period++) {
        for (int i = 0; i < 100; i++) text[i] = i % period;
        sl_lookup lookup = {0};
        assert_int_equal(right_drafts(&lookup, period + SL_SHORTEST_MATCH), DRAFTS);
        sl_lookup_free(&lookup);
    }
}

/* Its middle occurs again later, where the longest and latest match would lead astray. */
static void a_copy_stays_with_its_source(void **state) {
    (void)state;
    enum { COPY = 400 };
    fill(0, COPY, 250000, 1);
    memcpy(text + 300, text + 50, 60 * sizeof *text);
    memcpy(text + COPY, text, 200 * sizeof *text);
    sl_lookup lookup = {0};
    for (int count = COPY + SL_SHORTEST_MATCH; count < COPY + 180; count++)
        assert_int_equal(right_drafts(&lookup, count), DRAFTS);
    sl_lookup_free(&lookup);
}

/* So few tokens are in use that one or two of them match in many places. */
static void a_copy_resumes_one_token_after_an_edit(void **state) {
    (void)state;
    enum { COPY = 4000, EDIT = 40, NEW = 1000 };
    const struct { int removed, inserted; } edits[] = {{1, 1}, {0, 5}, {0, 40}, {3, 2}, {10, 1}};
    for (size_t i = 0; i < SL_COUNT(edits); i++) {
        fill(0, COPY, 50, i);
        int resumed = EDIT + edits[i].removed, end = COPY + EDIT + edits[i].inserted;
        text[resumed] = text[COPY - 9] = NEW - 1;
        memcpy(text + COPY, text, EDIT * sizeof *text);
        for (int at = COPY + EDIT; at < end; at++) text[at] = NEW + at;
        memcpy(text + end, text + resumed, 100 * sizeof *text);
        sl_lookup lookup = {0};
        for (int count = COPY; count <= end; count++) sl_lookup_match(&lookup, text, count);
        assert_int_equal(right_drafts(&lookup, end + 1), DRAFTS);
        sl_lookup_free(&lookup);
    }
}

static void a_long_text_is_indexed_a_part_at_a_time(void **state) {
    (void)state;
    enum { CALLS = LONG_TEXT / SL_INDEXED_AT_ONCE, FIRST = LONG_TEXT - 2 * CALLS };
    fill(0, LONG_TEXT, 250000, 1);
    memcpy(text + FIRST, text + FIRST - 1000, 2 * sizeof *text * CALLS);
    sl_lookup lookup = {0};
    for (int call = 1; call < CALLS; call++) {
        assert_int_equal(sl_lookup_match(&lookup, text, FIRST + call), 0);
        assert_int_equal(lookup.indexed, call * SL_INDEXED_AT_ONCE);
    }
    assert_int_equal(right_drafts(&lookup, FIRST + CALLS), DRAFTS);
    sl_lookup_free(&lookup);
}

enum { EIGHTH = 31000 };
static const sl_vocabulary LARGE = {.tokens = 8 * EIGHTH, .ordinary = 8 * EIGHTH - 30};

static int needed_afresh(sl_vocabulary vocabulary, int count) {
    return sl_vocabulary_needed(vocabulary, &(sl_token_usage){0}, text, count);
}

static void the_head_covers_all_but_a_hundredth_of_the_text(void **state) {
    (void)state;
    fill(0, 1000, 3 * EIGHTH, 1);
    assert_int_equal(needed_afresh(LARGE, 1000), 3 * EIGHTH);
    assert_int_equal(needed_afresh(LARGE, 50), LARGE.tokens);
    for (int i = 0; i < 10; i++) text[i] = 6 * EIGHTH;
    assert_int_equal(needed_afresh(LARGE, 1000), 3 * EIGHTH);
    text[10] = 4 * EIGHTH;
    assert_int_equal(needed_afresh(LARGE, 1000), 5 * EIGHTH);
    for (int i = 0; i < 100; i++) text[i] = LARGE.ordinary;
    assert_int_equal(needed_afresh(LARGE, 1000), 3 * EIGHTH);
    fill(0, 1000, 100, 1);
    assert_int_equal(needed_afresh((sl_vocabulary){7168, 7168}, 1000), 7168);
}

static void the_head_follows_a_change_of_script(void **state) {
    (void)state;
    fill(0, 9000, EIGHTH, 1);
    fill(3000, 3500, LARGE.ordinary, 2);
    sl_token_usage usage = {0};
    uint64_t seed = 3;
    for (int count = 1; count < 9000;
         count += 1 + (int)random_below(&seed, count < 6000 ? 16 : 2000))
        assert_int_equal(sl_vocabulary_needed(LARGE, &usage, text, count),
                         needed_afresh(LARGE, count));
    assert_int_equal(needed_afresh(LARGE, 3000), EIGHTH);
    assert_int_equal(needed_afresh(LARGE, 3200), LARGE.tokens);
    assert_int_equal(needed_afresh(LARGE, 4600), EIGHTH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_are_as_long_as_a_scan_finds),
        cmocka_unit_test(a_new_search_takes_the_latest_of_the_longest),
        cmocka_unit_test(periodic_text_goes_on),
        cmocka_unit_test(a_copy_stays_with_its_source),
        cmocka_unit_test(a_copy_resumes_one_token_after_an_edit),
        cmocka_unit_test(a_long_text_is_indexed_a_part_at_a_time),
        cmocka_unit_test(the_head_covers_all_but_a_hundredth_of_the_text),
        cmocka_unit_test(the_head_follows_a_change_of_script),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
