/* GGUF files and split sets: sound, damaged in known ways, and damaged at random. */
#include "base/sizes.h"
#include "weights/damage.h"
#include "weights/drafts.h"
#include "weights/gguf.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MUTATED_FILES = 30000, VERSION_AT = 4, TENSOR_COUNT_AT = 8, KEY_COUNT_AT = 16 };

static sl_buffer sample(const char *metadata_changes, const char *tensor_changes) {
    json_t *metadata =
        draft("{'key.a': 7, 'key.b': -5, 'real': 0.25, 'flag': true, 'text': 'a\\u0000b',"
              " 'words': ['one', '', 'three'], 'numbers': [4, 0, 6]}");
    json_t *tensors =
        draft("{'first': ['F32', 1.5, 2, 8], 'other': [16, 0, 256], 'block': ['Q8_0', 0, 3, 32],"
              " 'final': ['Q6_K', 0, 256]}");
    return gguf_bytes(revise(metadata, metadata_changes), revise(tensors, tensor_changes));
}

static void assert_refused(sl_buffer bytes, sluice_status status, const char *words) {
    save("m.gguf", bytes);
    assert_open_fails("m.gguf", status, words);
    assert_open_fails("m.gguf", status, "m.gguf: ");
}

/* The sample, with `size` bytes replaced at `offset` from where `anchor` begins. */
static sl_buffer patched(const char *anchor, size_t offset, uint64_t number, size_t size) {
    sl_buffer bytes = sample(NULL, NULL);
    memcpy(locate(&bytes, anchor) + offset, &number, size);
    return bytes;
}

static void reads_scalars(void **state) {
    (void)state;
    save("m.gguf", sample(NULL, NULL));
    sl_source *source = opened("m.gguf");
    int64_t integer;
    double real;
    sl_string text;
    assert_true(sl_value_integer(sl_source_value(source, "key.b"), &integer) && integer == -5);
    assert_true(sl_value_integer(sl_source_value(source, "flag"), &integer) && integer == 1);
    assert_true(sl_value_real(sl_source_value(source, "key.a"), &real) && real == 7);
    assert_true(sl_value_real(sl_source_value(source, "real"), &real) && real == 0.25);
    assert_true(sl_value_string(sl_source_value(source, "text"), &text) && text.size == 3);
    assert_false(sl_string_is(text, "a"));
    assert_false(sl_value_integer(sl_source_value(source, "real"), &integer));
    assert_false(sl_value_real(sl_source_value(source, "numbers"), &real));
    assert_false(sl_value_string(sl_source_value(source, "key.a"), &text));
    assert_null(sl_source_value(source, "key").data);
    sl_source_close(source);
}

static void reads_integers_of_every_width(void **state) {
    (void)state;
    static const uint8_t ones[8] = {255, 255, 255, 255, 255, 255, 255, 255};
    static const struct {
        sl_value_type type;
        int64_t expected;
    } cases[] = {{SL_VALUE_U8, UINT8_MAX}, {SL_VALUE_U16, UINT16_MAX}, {SL_VALUE_U32, UINT32_MAX},
                 {SL_VALUE_I8, -1},        {SL_VALUE_I16, -1},         {SL_VALUE_I32, -1},
                 {SL_VALUE_I64, -1}};
    int64_t integer;
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        assert_true(sl_value_integer((sl_value){.data = ones, .type = cases[i].type}, &integer));
        assert_int_equal(integer, cases[i].expected);
    }
    assert_false(sl_value_integer((sl_value){.data = ones, .type = SL_VALUE_U64}, &integer));
}

static void reads_arrays(void **state) {
    (void)state;
    save("m.gguf", sample(NULL, NULL));
    sl_source *source = opened("m.gguf");
    sl_value words = sl_source_value(source, "words"), numbers = sl_source_value(source, "numbers"),
             item;
    static const char *const expected_words[] = {"one", "", "three"};
    static const int64_t expected_numbers[] = {4, 0, 6};
    for (size_t i = 0; i < SL_COUNT(expected_words); i++) {
        sl_string word;
        int64_t number;
        assert_true(sl_value_next(&words, &item) && sl_value_string(item, &word) &&
                    sl_string_is(word, expected_words[i]));
        assert_true(sl_value_next(&numbers, &item) && sl_value_integer(item, &number) &&
                    number == expected_numbers[i]);
    }
    assert_false(sl_value_next(&words, &item));
    sl_source_close(source);
}

static void finds_tensors_at_any_alignment(void **state) {
    (void)state;
    static const char *const alignments[] = {NULL, "{'general.alignment': 1}",
                                             "{'general.alignment': 4096}"};
    for (size_t i = 0; i < SL_COUNT(alignments); i++) {
        sl_buffer bytes = sample(alignments[i], "{'later': ['F32', -2, 3]}");
        size_t size = bytes.size;
        bytes.data[VERSION_AT] = (char)(2 + i % 2);
        save("m.gguf", bytes);
        sl_source *source = opened("m.gguf");
        assert_int_equal(sl_source_bytes(source), size);
        const sl_stored_tensor *first = sl_source_tensor(source, "first");
        assert_true(first->rank == 2 && first->dims[0] == 8 && first->dims[1] == 2);
        assert_memory_equal(first->data, &(float){1.5f}, sizeof(float));
        assert_memory_equal(sl_source_tensor(source, "later")->data, &(float){-2}, sizeof(float));
        assert_int_equal(sl_source_tensor(source, "block")->type, SL_Q8_0);
        assert_null(sl_source_tensor(source, "absent"));
        sl_source_close(source);
    }
}

static void lists_types_that_it_cannot_decode(void **state) {
    (void)state;
    save("m.gguf", sample(NULL, "{'newer': [4000000000, 0, 8]}"));
    sl_source *source = opened("m.gguf");
    assert_false(sl_source_tensor(source, "other")->decodable);
    assert_string_equal(sl_source_tensor(source, "other")->type_name, "IQ2_XXS");
    assert_string_equal(sl_source_tensor(source, "newer")->type_name, "number 4000000000");
    sl_source_close(source);
}

static void names_what_a_file_is_instead(void **state) {
    (void)state;
    assert_refused(text_bytes(""), SLUICE_ERR_FORMAT, "is empty");
    assert_refused(text_bytes("\xEF\xBB\xBF\n <!DOCTYPE html><p>Sign in"), SLUICE_ERR_FORMAT,
                   "is a web page");
    assert_refused(text_bytes("version https://git-lfs.github.com/spec/v1\nsize 5\n"),
                   SLUICE_ERR_FORMAT, "Git LFS pointer");
    assert_refused(text_bytes("PK\3\4 an archive"), SLUICE_ERR_FORMAT, "is not a GGUF file");
    assert_refused(patched("GGUF", VERSION_AT, 3 << 24, 4), SLUICE_ERR_UNSUPPORTED, "big-endian");
    assert_refused(patched("GGUF", VERSION_AT, 1, 4), SLUICE_ERR_UNSUPPORTED, "GGUF version 1;");
    assert_refused(patched("GGUF", VERSION_AT, 4, 4), SLUICE_ERR_UNSUPPORTED, "GGUF version 4;");
    assert_open_fails("absent.gguf", SLUICE_ERR_IO, "absent.gguf: No such file");
    assert_int_equal(mkfifo("pipe.gguf", S_IRUSR), 0);
    assert_open_fails("pipe.gguf", SLUICE_ERR_IO, "pipe.gguf: is not a regular file");
}

static void refuses_damaged_metadata(void **state) {
    (void)state;
    const sluice_status format = SLUICE_ERR_FORMAT;
    const size_t type_at = strlen("numbers"), count_at = type_at + 8;
    assert_refused(patched("GGUF", TENSOR_COUNT_AT, UINT64_MAX, 8), format,
                   "tensors; the limit is");
    assert_refused(patched("GGUF", KEY_COUNT_AT, SL_MAX_KEYS + 1, 8), format, "keys; the limit is");
    assert_refused(patched("key.b", strlen("key."), 'a', 1), format, "key key.a appears twice");
    assert_refused(patched("numbers", type_at, 13, 4), format,
                   "key numbers has the unknown value type 13");
    assert_refused(patched("numbers", count_at, UINT64_C(1) << 62, 8), format, "is cut off");
    assert_refused(sample("{'nested': [[]]}", NULL), SLUICE_ERR_UNSUPPORTED,
                   "key nested is an array of arrays");
    assert_refused(sample("{'general.alignment': 24}", NULL), format, "must be a power of two");
    assert_refused(sample("{'general.alignment': 0}", NULL), format, "must be a power of two");
    assert_refused(sample("{'general.alignment': '32'}", NULL), format, "must be a power of two");
}

static void refuses_damaged_tensors(void **state) {
    (void)state;
    const sluice_status format = SLUICE_ERR_FORMAT;
    const size_t rank_at = strlen("block"), dims_at = rank_at + 4, offset_at = dims_at + 20;
    assert_refused(patched("block", 1, 0, 1), format, "holds a NUL");
    assert_refused(patched("block", rank_at, 9, 4), format, "block has 9 dimensions");
    assert_refused(patched("block", dims_at, 31, 8), format,
                   "rows of 31 values, but Q8_0 has blocks of 32");
    assert_refused(patched("block", dims_at + 8, UINT64_C(1) << 59, 8), format, "impossible size");
    assert_refused(patched("block", offset_at, 1, 8), format, "impossible offset 1");
    assert_refused(patched("block", offset_at, (uint64_t)-32, 8), format, "impossible offset");
    assert_refused(patched("block", offset_at, UINT64_C(1) << 32, 8), format, "is cut off");
    assert_refused(patched("block", offset_at, 32, 8), format, "tensors first and block overlap");

    sl_buffer bytes = sample(NULL, NULL);
    memcpy(locate(&bytes, "block"), locate(&bytes, "final"), strlen("final"));
    assert_refused(bytes, format, "tensor final appears twice");
}

static void reads_a_tensor_beyond_four_gibibytes(void **state) {
    (void)state;
    const uint64_t offset = UINT64_C(5) << 30;
    sl_buffer bytes = patched("final", strlen("final") + 16, offset, sizeof offset);
    off_t size = (off_t)(offset + bytes.size);
    save("m.gguf", bytes);
    assert_int_equal(truncate("m.gguf", size), 0); /* a hole, which takes no room */
    sl_source *source = opened("m.gguf");
    assert_int_equal((const char *)sl_source_tensor(source, "final")->data -
                         (const char *)sl_source_tensor(source, "first")->data,
                     offset);
    sl_source_close(source);
}

static void save_part(int name, int number, int tensors, const char *own) {
    char path[32];
    (void)snprintf(path, sizeof path, "m-%05d-of-00003.gguf", name);
    json_t *metadata = json_pack("{s:i, s:i, s:i}", "split.no", number - 1, "split.count", 3,
                                 "split.tensors.count", tensors);
    save(path, gguf_bytes(metadata, draft(own)));
}

static void joins_a_split_set(void **state) {
    (void)state;
    static const char first[] = "m-00001-of-00003.gguf", last[] = "m-00003-of-00003.gguf";
    save_part(1, 1, 2, "{}");
    save_part(2, 2, 2, "{'a': ['F32', 2, 4]}");
    assert_open_fails(first, SLUICE_ERR_IO, "m-00003-of-00003.gguf: is missing");
    save_part(3, 2, 2, "{'b': ['F32', 3, 4]}");
    assert_open_fails(first, SLUICE_ERR_FORMAT, "m-00003-of-00003.gguf: holds part 2 of 3");
    save_part(3, 4, 2, "{'b': ['F32', 3, 4]}");
    assert_open_fails(first, SLUICE_ERR_FORMAT, "has split.no 3 and split.count 3");
    save_part(3, 3, 2, "{'a': ['F32', 3, 4]}");
    assert_open_fails(first, SLUICE_ERR_FORMAT, "tensor a appears twice");
    save_part(3, 3, 2, "{}");
    assert_open_fails(first, SLUICE_ERR_FORMAT, "split.tensors.count is 2, but the parts hold 1");

    save_part(3, 3, 2, "{'b': ['F32', 3, 4]}");
    sl_source *source = opened(first);
    assert_string_equal(sl_source_tensor(source, "b")->file, last);
    assert_memory_equal(sl_source_tensor(source, "a")->data, &(float){2}, sizeof(float));
    assert_memory_equal(sl_source_tensor(source, "b")->data, &(float){3}, sizeof(float));
    sl_source_close(source);

    assert_open_fails(last, SLUICE_ERR_ARGUMENT, "give the first part, *-00001-of-00003.gguf");
    assert_int_equal(rename(first, "renamed.gguf"), 0);
    assert_open_fails("renamed.gguf", SLUICE_ERR_FORMAT, "name ends in -00001-of-00003.gguf");
}

static void opens_a_set_that_was_merged(void **state) {
    (void)state;
    save("m.gguf", sample("{'split.no': 0, 'split.count': 0, 'split.tensors.count': 4}", NULL));
    sl_source *source = opened("m.gguf");
    assert_non_null(sl_source_tensor(source, "final"));
    sl_source_close(source);
}

static void assert_value_inside(sl_value value, const sl_file *file) {
    sl_string string = {(const char *)value.data, sl_value_type_bytes(value.type)};
    sl_value_string(value, &string);
    assert_in_range((const uint8_t *)string.data + string.size - file->data, 0, file->size);
}

static sluice_status parse_and_read(const sl_file *file, sluice_error *error) {
    sl_catalog catalog = {0};
    sl_gguf_metadata metadata;
    sluice_status status = sl_gguf_parse(file, &catalog, &metadata, error);
    if (status == SLUICE_OK) status = sl_catalog_finish(&catalog, error);
    for (size_t i = 0; i < metadata.count; i++) {
        sl_value value = metadata.entries[i].value, item;
        assert_value_inside(value, file);
        while (sl_value_next(&value, &item)) assert_value_inside(item, file);
    }
    free(metadata.entries);
    assert_tensors_inside(&catalog, file);
    sl_catalog_free(&catalog);
    return status;
}

static void calls_every_shorter_length_cut_off(void **state) {
    (void)state;
    assert_notices_every_cut(sample(NULL, NULL), parse_and_read);
}

static void stays_inside_a_mutated_file(void **state) {
    (void)state;
    sl_buffer bytes = sample("{'general.alignment': 2}", NULL);
    size_t header = (size_t)(locate(&bytes, "final") - bytes.data) + strlen("final") + 24;
    assert_survives_mutation(bytes, header, MUTATED_FILES, parse_and_read);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reads_scalars),
        cmocka_unit_test(reads_integers_of_every_width),
        scratch_test(reads_arrays),
        scratch_test(finds_tensors_at_any_alignment),
        scratch_test(lists_types_that_it_cannot_decode),
        scratch_test(names_what_a_file_is_instead),
        scratch_test(refuses_damaged_metadata),
        scratch_test(refuses_damaged_tensors),
        scratch_test(reads_a_tensor_beyond_four_gibibytes),
        scratch_test(joins_a_split_set),
        scratch_test(opens_a_set_that_was_merged),
        cmocka_unit_test(calls_every_shorter_length_cut_off),
        cmocka_unit_test(stays_inside_a_mutated_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
