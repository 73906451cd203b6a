/* The reply stream: whole characters, stop strings, and the same text however it is cut. */
#include "text/random_text.h"
#include "text/stream.h"
#include "text/unicode.h"

#define BAD "\xEF\xBF\xBD"

enum { ROUNDS = 20000 };

static sl_stream *open_stream(const char *const *stops, size_t count) {
    sl_stream *stream;
    assert_int_equal(sl_stream_open(stops, count, &stream, NULL), SLUICE_OK);
    return stream;
}

/* NULL finishes the stream. */
static void assert_gives(sl_stream *stream, const char *bytes, const char *expected) {
    sl_string ready;
    assert_int_equal(bytes ? sl_stream_push(stream, sl_string_of(bytes), &ready, NULL)
                           : sl_stream_finish(stream, &ready, NULL),
                     SLUICE_OK);
    if (!sl_string_is(ready, expected))
        fail_msg("got \"%.*s\", not \"%s\"", SL_QUOTED(ready), expected);
}

static void holds_back_part_of_a_character(void **state) {
    (void)state;
    sl_stream *stream = open_stream(NULL, 0);
    assert_gives(stream, "a\xF0\x9F", "a");
    assert_gives(stream, "\x8C", "");
    assert_gives(stream, "\x8A!\xE6\xB0", "\xF0\x9F\x8C\x8A!");
    assert_gives(stream, NULL, BAD);
    assert_gives(stream, NULL, "");
    sl_stream_close(stream);
}

/* The expected strings are those of Python's bytes.decode(errors="replace"). */
static void replaces_what_cannot_be_a_character(void **state) {
    (void)state;
    sl_stream *stream = open_stream(NULL, 0);
    assert_gives(stream, "\xFF", BAD);
    assert_gives(stream, "\x80\xBF", BAD BAD);
    assert_gives(stream, "\xC0\x80", BAD BAD);                 /* overlong */
    assert_gives(stream, "\xE0\x9F\xBF", BAD BAD BAD);         /* overlong */
    assert_gives(stream, "\xED\xA0\x80", BAD BAD BAD);         /* a surrogate */
    assert_gives(stream, "\xF4\x90\x80\x80", BAD BAD BAD BAD); /* past U+10FFFF */
    assert_gives(stream, "\xF0\x9F\x8C!", BAD "!");
    assert_gives(stream, "\xE6\xB0\xC3\xA9", BAD "\xC3\xA9");
    assert_gives(stream, "\xF4\x8F\xBF\xBF\xE0\xA0\x80", "\xF4\x8F\xBF\xBF\xE0\xA0\x80");
    sl_stream_close(stream);
}

static void holds_back_only_what_may_become_a_stop(void **state) {
    (void)state;
    sl_stream *stream = open_stream((const char *[]){"aab"}, 1);
    assert_gives(stream, "xa", "x");
    assert_gives(stream, "c", "ac");
    assert_gives(stream, "aaa", "a");
    assert_false(sl_stream_stopped(stream));
    assert_gives(stream, "b and more\xE6", "");
    assert_true(sl_stream_stopped(stream));
    assert_gives(stream, "more", "");
    assert_gives(stream, NULL, "");
    sl_stream_close(stream);
}

static void refuses_bad_stops(void **state) {
    (void)state;
    char long_stop[SL_MAX_STOP_BYTES + 2] = "";
    memset(long_stop, 'a', SL_MAX_STOP_BYTES + 1);
    const char *bad[] = {"", "\xE6", long_stop}, *many[SL_MAX_STOPS + 1];
    sl_stream *stream;
    for (size_t i = 0; i < SL_COUNT(bad); i++)
        assert_int_equal(sl_stream_open((const char *[]){"a", bad[i]}, 2, &stream, NULL),
                         SLUICE_ERR_ARGUMENT);
    for (size_t i = 0; i < SL_COUNT(many); i++) many[i] = long_stop + 1;
    assert_int_equal(sl_stream_open(many, SL_COUNT(many), &stream, NULL), SLUICE_ERR_ARGUMENT);
    assert_null(stream);
    sl_stream_close(open_stream(many, SL_MAX_STOPS));
}

/* Pushes pieces of random size, or with `seed` NULL everything at once. */
static sl_buffer streamed(sl_stream *stream, sl_string bytes, uint64_t *seed) {
    sl_buffer text = {0};
    for (bool finished = false; !finished;) {
        size_t size = seed ? random_below(seed, SL_MIN(bytes.size, 5) + 1) : bytes.size;
        sl_string ready;
        finished = bytes.size == 0;
        assert_int_equal(finished ? sl_stream_finish(stream, &ready, NULL)
                                  : sl_stream_push(stream, sl_slice(bytes, 0, size), &ready, NULL),
                         SLUICE_OK);
        assert_int_equal(sl_utf8_check(ready, "", NULL), SLUICE_OK);
        sl_buffer_append(&text, ready.data, ready.size);
        bytes = sl_slice_from(bytes, size);
    }
    return text;
}

/* Cuts before the stop that ends first, and of those the longest. */
static bool cut_at_stop(sl_buffer *text, const char *const *stops, size_t count) {
    size_t start = text->size, end = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        const char *found = strstr(text->data, stops[i]);
        if (!found) continue;
        size_t its_start = (size_t)(found - text->data), its_end = its_start + strlen(stops[i]);
        if (its_end > end || (its_end == end && its_start > start)) continue;
        start = its_start;
        end = its_end;
    }
    sl_buffer_truncate(text, start);
    return end != SIZE_MAX;
}

static void any_cutting_gives_the_same_text(void **state) {
    (void)state;
    static const char *const pieces[] = {"a",    "a",    "b",        "水",  "🌊",
                                         "\xE6", "\xB0", "\xF0\x9F", "\xFF"};
    static const char *const choices[] = {"aab", "ab", "baba", "aba", "水a", "a水b", "🌊🌊", BAD};
    uint64_t seed = 1;
    int stopped = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const char *stops[3];
        for (size_t i = 0; i < SL_COUNT(stops); i++)
            stops[i] = choices[random_below(&seed, SL_COUNT(choices))];
        sl_stream *plain = open_stream(NULL, 0), *stream = open_stream(stops, SL_COUNT(stops));
        sl_buffer bytes = random_text(&seed, pieces, SL_COUNT(pieces), 24);
        sl_buffer expected = streamed(plain, sl_string_of_buffer(&bytes), NULL);
        sl_buffer text = streamed(stream, sl_string_of_buffer(&bytes), &seed);
        assert_int_equal(sl_stream_stopped(stream), cut_at_stop(&expected, stops, SL_COUNT(stops)));
        assert_string_equal(text.data, expected.data);
        stopped += sl_stream_stopped(stream);
        sl_buffer_free(&text);
        sl_buffer_free(&expected);
        sl_buffer_free(&bytes);
        sl_stream_close(stream);
        sl_stream_close(plain);
    }
    assert_in_range(stopped, ROUNDS / 10, ROUNDS - ROUNDS / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_back_part_of_a_character),
        cmocka_unit_test(replaces_what_cannot_be_a_character),
        cmocka_unit_test(holds_back_only_what_may_become_a_stop),
        cmocka_unit_test(refuses_bad_stops),
        cmocka_unit_test(any_cutting_gives_the_same_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
