#include "support/check.h"

#include "base/sizes.h"
#include "cli/npy.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SIDE = 12, MAX_FILE_BYTES = 1024 };

static char path[] = "/tmp/sluice-npy-XXXXXX";
static sluice_error error;

static int make_file(void **state) {
    (void)state;
    return close(mkstemp(path));
}

static int remove_file(void **state) {
    (void)state;
    return unlink(path);
}

static void write_bytes(const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

/* A file of the given version whose values are six zeros. */
static size_t build(char bytes[MAX_FILE_BYTES], int version, const char *header) {
    size_t length = strlen(header), start = version == 1 ? 10 : 12;
    memset(bytes, 0, MAX_FILE_BYTES);
    (void)snprintf(bytes, MAX_FILE_BYTES, "\x93NUMPY%c%c%c", version, 0, (int)length);
    (void)snprintf(bytes + start, MAX_FILE_BYTES - start, "%s", header);
    return start + length + 6 * sizeof(float);
}

static sluice_status open_and_close(sl_npy *npy) {
    sluice_status status = sl_npy_open(path, npy, &error);
    assert_int_equal(sl_npy_close(npy, NULL), SLUICE_OK);
    if (status != SLUICE_OK) assert_non_null(strstr(error.message, path));
    return status;
}

static void what_is_written_reads_back(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        size_t rows = random_below(&seed, MAX_SIDE), columns = 1 + random_below(&seed, MAX_SIDE);
        float values[MAX_SIDE][MAX_SIDE], row[MAX_SIDE];
        sl_npy npy;
        assert_int_equal(sl_npy_create(path, rows, columns, &npy, &error), SLUICE_OK);
        for (size_t r = 0; r < rows; r++) {
            for (size_t c = 0; c < columns; c++) values[r][c] = random_normal(&seed);
            assert_int_equal(sl_npy_write_row(&npy, values[r], &error), SLUICE_OK);
        }
        assert_int_equal(sl_npy_close(&npy, &error), SLUICE_OK);

        assert_int_equal(sl_npy_open(path, &npy, &error), SLUICE_OK);
        assert_true(npy.rows == rows && npy.columns == columns);
        for (size_t r = 0; r < rows; r++) {
            assert_int_equal(sl_npy_read_row(&npy, row, &error), SLUICE_OK);
            assert_memory_equal(row, values[r], columns * sizeof *row);
        }
        assert_int_equal(sl_npy_read_row(&npy, row, &error), SLUICE_ERR_FORMAT);
        assert_int_equal(sl_npy_close(&npy, &error), SLUICE_OK);
    }
}

static void reads_each_version_and_any_order_of_keys(void **state) {
    (void)state;
    for (int version = 1; version <= 3; version++) {
        char bytes[MAX_FILE_BYTES];
        const char *header = "{'shape':(2,3),'fortran_order' : False,'descr':'<f4'}\n";
        write_bytes(bytes, build(bytes, version, header));
        sl_npy npy;
        assert_int_equal(open_and_close(&npy), SLUICE_OK);
        assert_true(npy.rows == 2 && npy.columns == 3);
    }
}

static void refuses_what_it_would_misread(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"{'descr': '<f8', 'fortran_order': False, 'shape': (1, 3), }", "float32"},
        {"{'descr': '>f4', 'fortran_order': False, 'shape': (2, 3), }", "float32"},
        {"{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3), }", "row order"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (6,), }", "two dimensions"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2, 3), }", "two dimensions"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (4611686018427387904, 1)}", "two"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (7, 1), }", "cut off"},
    };
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        char bytes[MAX_FILE_BYTES];
        write_bytes(bytes, build(bytes, 1, cases[i][0]));
        sl_npy npy;
        assert_int_equal(open_and_close(&npy), SLUICE_ERR_FORMAT);
        assert_non_null(strstr(error.message, cases[i][1]));
    }
}

static void a_damaged_file_is_refused_or_holds_all_its_rows(void **state) {
    (void)state;
    char sound[MAX_FILE_BYTES], bytes[MAX_FILE_BYTES];
    size_t size = build(sound, 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }");
    sl_npy npy;
    for (size_t cut = 0; cut < size; cut++) {
        write_bytes(sound, cut);
        assert_int_equal(open_and_close(&npy), SLUICE_ERR_FORMAT);
    }
    uint64_t seed = 2;
    for (int round = 0; round < 3000; round++) {
        memcpy(bytes, sound, size);
        for (uint64_t i = random_below(&seed, 3); i < 3; i++)
            bytes[random_below(&seed, size)] = (char)random_below(&seed, 128);
        write_bytes(bytes, size);
        if (open_and_close(&npy) == SLUICE_OK)
            assert_true(npy.rows * npy.columns * sizeof(float) < size);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_reads_back),
        cmocka_unit_test(reads_each_version_and_any_order_of_keys),
        cmocka_unit_test(refuses_what_it_would_misread),
        cmocka_unit_test(a_damaged_file_is_refused_or_holds_all_its_rows),
    };
    return cmocka_run_group_tests(tests, make_file, remove_file);
}
