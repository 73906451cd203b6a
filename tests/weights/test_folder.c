/* Hugging Face folders: safetensors files, their index, and the files beside them. */
#include "base/sizes.h"
#include "weights/damage.h"
#include "weights/drafts.h"
#include "weights/safetensors.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MUTATED_FILES = 10000 };

static const char WHOLE[] = "model.safetensors", INDEX[] = "model.safetensors.index.json";

static sl_buffer sample(void) {
    return safetensors_bytes(
        draft("{'a': ['F32', 1.5, 2, 3], 'odd': ['U8', 0, 3], 'none': ['F16', 0, 0, 4],"
              " 'scalar': ['F32', 4], 'b': ['BF16', 0, 5]}"));
}

/* A file with this header and 16 bytes of data. */
static void assert_header_refused(const char *header, const char *words) {
    sl_buffer text = text_bytes(header), bytes = {0};
    for (char *quote; (quote = strchr(text.data, '\''));) *quote = '"';
    sl_buffer_append(&bytes, &(uint64_t){text.size}, sizeof(uint64_t));
    sl_buffer_append_text(&bytes, text.data);
    sl_buffer_append(&bytes, (char[16]){0}, 16);
    sl_buffer_free(&text);
    save(WHOLE, bytes);
    assert_open_fails(".", SLUICE_ERR_FORMAT, words);
    assert_open_fails(".", SLUICE_ERR_FORMAT, "./model.safetensors: ");
}

static void reads_a_single_file(void **state) {
    (void)state;
    save(WHOLE, sample());
    sl_source *source = opened(".");
    const sl_stored_tensor *a = sl_source_tensor(source, "a");
    assert_int_equal(sl_source_format_of(source), SL_SOURCE_FOLDER);
    assert_true(a->rank == 2 && a->dims[0] == 3 && a->dims[1] == 2);
    assert_memory_equal(a->data, &(float){1.5f}, sizeof(float));
    assert_memory_equal(sl_source_tensor(source, "scalar")->data, &(float){4}, sizeof(float));
    assert_int_equal(sl_source_tensor(source, "b")->type, SL_BF16);
    assert_false(sl_source_tensor(source, "odd")->decodable);
    assert_null(sl_source_value(source, "general.architecture").data);
    sl_source_close(source);
    assert_open_fails(WHOLE, SLUICE_ERR_ARGUMENT, "give the folder");
}

static void follows_the_links_of_a_hub_cache(void **state) {
    (void)state;
    assert_int_equal(mkdir("blobs", S_IRWXU) | mkdir("snapshot", S_IRWXU), 0);
    save("blobs/1", sample());
    save("blobs/index", json_bytes(draft("{'weight_map': {'a': 'one', 'c': 'two', 'b': 'one'}}")));
    assert_int_equal(symlink("../blobs/index", "snapshot/model.safetensors.index.json"), 0);
    assert_int_equal(symlink("../blobs/1", "snapshot/one") | symlink("../blobs/2", "snapshot/two"),
                     0);
    assert_open_fails("snapshot/", SLUICE_ERR_IO, "snapshot/two: No such file");

    save("blobs/2", safetensors_bytes(draft("{'c': ['F32', 7, 1]}")));
    sl_source *source = opened("snapshot");
    assert_string_equal(sl_source_tensor(source, "a")->file, "snapshot/one");
    assert_memory_equal(sl_source_tensor(source, "c")->data, &(float){7}, sizeof(float));
    sl_source_close(source);

    save("blobs/2", sample());
    assert_open_fails("snapshot", SLUICE_ERR_FORMAT, "tensor a appears twice");
}

static void keeps_shards_inside_the_folder(void **state) {
    (void)state;
    static const char *const indexes[] = {
        "{'weight_map': {'a': '../outside'}}",
        "{'weight_map': {'a': '/outside'}}",
        "{'weight_map': {'a': 'one\\u0000two'}}",
        "{'weight_map': {'a': ''}}",
        "{'weight_map': {'a': 1}}",
    };
    assert_int_equal(mkdir("model", S_IRWXU), 0);
    save("outside", sample());
    assert_int_equal(chdir("model"), 0);
    for (size_t i = 0; i < SL_COUNT(indexes); i++) {
        save(INDEX, json_bytes(draft(indexes[i])));
        assert_open_fails(".", SLUICE_ERR_FORMAT, "must name a file of that folder for tensor a");
    }
    save(INDEX, json_bytes(draft("{'weight_map': {'a': '..'}}")));
    assert_open_fails(".", SLUICE_ERR_IO, "is not a regular file");
    save(INDEX, json_bytes(draft("{'weight_map': []}")));
    assert_open_fails(".", SLUICE_ERR_FORMAT, "has no weight_map");
}

static void refuses_damaged_headers(void **state) {
    (void)state;
    assert_header_refused("[]", "is not an object");
    assert_header_refused("{'a': ", "bad JSON");
    assert_header_refused("{'__metadata__': {}, '__metadata__': {}}", "duplicate");
    assert_header_refused("{'a': {'dtype': 'F32', 'shape': [4]}}", "tensor a needs");
    assert_header_refused("{'a': {'dtype': 'F32', 'shape': [-4], 'data_offsets': [0, 16]}}",
                          "tensor a needs");
    assert_header_refused("{'a': {'dtype': 'F32', 'shape': [4], 'data_offsets': [-16, 0]}}",
                          "tensor a needs");
    assert_header_refused("{'a': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 16]}}",
                          "has 16 bytes, but its shape needs 12");
    assert_header_refused(
        "{'a': {'dtype': 'F32', 'shape': [4294967296, 4294967296], 'data_offsets': [0, 0]}}",
        "impossible size");
    assert_header_refused(
        "{'a': {'dtype': 'U8', 'shape': [1], 'data_offsets': [0, 9223372036854775807]}}",
        "is cut off");
    assert_header_refused("{'a': {'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 8]},"
                          " 'b': {'dtype': 'F32', 'shape': [2], 'data_offsets': [4, 12]}}",
                          "tensors a and b overlap");
    save(WHOLE, text_bytes("version https://git-lfs.github.com/spec/v1\n"));
    assert_open_fails(".", SLUICE_ERR_FORMAT, "Git LFS pointer");
    save(WHOLE, text_bytes("Entry not found"));
    assert_open_fails(".", SLUICE_ERR_FORMAT, "is not a safetensors file");
}

static void reads_side_files(void **state) {
    (void)state;
    save("limit.json", text_bytes("{\"length\": 1000000000000000019884624838656, \"id\": 5}"));
    save("template.jinja", text_bytes("<|im_start|>"));
    sl_source *source = opened(".");
    json_t *json;
    assert_int_equal(sl_source_json(source, "absent.json", &json, NULL), SLUICE_OK);
    assert_null(json);
    assert_int_equal(sl_source_json(source, "limit.json", &json, NULL), SLUICE_OK);
    assert_true(json_number_value(json_object_get(json, "id")) == 5);
    json_decref(json);

    sl_buffer text = {0};
    assert_int_equal(sl_source_text(source, "absent.jinja", &text, NULL), SLUICE_OK);
    assert_int_equal(sl_source_text(source, "template.jinja", &text, NULL), SLUICE_OK);
    assert_string_equal(text.data, "<|im_start|>");
    sl_buffer_free(&text);
    sl_source_close(source);
}

static void refuses_bad_side_files(void **state) {
    (void)state;
    sl_source *source = opened(".");
    json_t *json;
    sluice_error error;
    sl_buffer deep = {0};
    for (int i = 0; i < 100000; i++) sl_buffer_append_text(&deep, "[");
    save("a.json", deep);
    assert_error(sl_source_json(source, "a.json", &json, &error), &error, SLUICE_ERR_FORMAT,
                 "./a.json: has bad JSON on line 1");
    assert_int_equal(truncate("a.json", SL_MAX_PARSED_BYTES + 1), 0);
    assert_error(sl_source_json(source, "a.json", &json, &error), &error, SLUICE_ERR_UNSUPPORTED,
                 "the limit is");
    save("a.json", text_bytes("<html>"));
    assert_error(sl_source_json(source, "a.json", &json, &error), &error, SLUICE_ERR_FORMAT,
                 "is a web page");
    sl_source_close(source);
}

static sluice_status parse_and_read(const sl_file *file, sluice_error *error) {
    sl_catalog catalog = {0};
    sluice_status status = sl_safetensors_parse(file, &catalog, error);
    if (status == SLUICE_OK) status = sl_catalog_finish(&catalog, error);
    assert_tensors_inside(&catalog, file);
    sl_catalog_free(&catalog);
    return status;
}

static void calls_every_shorter_length_cut_off(void **state) {
    (void)state;
    assert_notices_every_cut(sample(), parse_and_read);
}

static void stays_inside_a_mutated_file(void **state) {
    (void)state;
    sl_buffer bytes = sample();
    assert_survives_mutation(bytes, bytes.size, MUTATED_FILES, parse_and_read);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reads_a_single_file),
        scratch_test(follows_the_links_of_a_hub_cache),
        scratch_test(keeps_shards_inside_the_folder),
        scratch_test(refuses_damaged_headers),
        scratch_test(reads_side_files),
        scratch_test(refuses_bad_side_files),
        cmocka_unit_test(calls_every_shorter_length_cut_off),
        cmocka_unit_test(stays_inside_a_mutated_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
