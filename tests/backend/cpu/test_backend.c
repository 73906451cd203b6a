/* Choosing kernels, and reserving memory. */
#include "backend/backend.h"
#include "base/sizes.h"
#include "sets.h"

#include <string.h>
#include <sys/resource.h>

static const sl_backend_ops *const ops = &sl_cpu_backend;
static const sl_limits limits = {.slots = 1, .context = 1 << 18, .pages = 4096, .pass_rows = 64};
static const sl_shape shape = {.hidden = 64,
                               .ffn = 64,
                               .vocabulary = 100,
                               .tokens = 100,
                               .attention_layers = 1,
                               .attention = {.heads = 2, .kv_heads = 2, .width = 256}};

static void assert_refused(sluice_status status, const sluice_error *error, sluice_status expected,
                           const char *cause) {
    assert_int_equal(status, expected);
    assert_non_null(strstr(error->message, cause));
}

static void a_named_set_is_used_or_refused(void **state) {
    (void)state;
    sl_device_info info;
    sluice_error error;
    for (sl_simd_set set = 0; set < SL_SIMD_SET_COUNT; set++) {
        sl_device device = {.simd = sl_simd_name(set)};
        sluice_status status = ops->probe(&device, &info, &error);
        if (!sl_simd_supported(set)) {
            assert_refused(status, &error, SLUICE_ERR_UNSUPPORTED, device.simd);
            continue;
        }
        assert_int_equal(status, SLUICE_OK);
        assert_in_range(info.free_bytes, 1, info.total_bytes);
        sl_kernel_choice choice;
        ops->describe(&device, &shape, &choice);
        assert_non_null(strstr(choice.decode, device.simd));
        assert_non_null(strstr(choice.prefill, device.simd));
    }
    assert_refused(ops->probe(&(sl_device){.simd = "mmx"}, &info, &error), &error,
                   SLUICE_ERR_ARGUMENT, "'mmx'");
    assert_refused(ops->probe(&(sl_device){.threads = 100000}, &info, &error), &error,
                   SLUICE_ERR_ARGUMENT, "100000");
}

static void wide_heads_are_refused(void **state) {
    (void)state;
    sluice_error error;
    sl_shape wide = shape;
    assert_int_equal(ops->check_shape(&(sl_device){0}, &wide, &error), SLUICE_OK);
    wide.attention.width = 512;
    assert_refused(ops->check_shape(&(sl_device){0}, &wide, &error), &error, SLUICE_ERR_UNSUPPORTED,
                   "512");
}

static void too_little_memory_is_an_error(void **state) {
    (void)state;
    sluice_error error;
    sl_backend *backend;
    assert_refused(ops->create(&(sl_device){0}, &shape, &limits, SIZE_MAX / 2, &backend, &error),
                   &error, SLUICE_ERR_MEMORY, "for the weights");
    assert_null(backend);

    const float values[32] = {0};
    const sl_vector *vector;
    assert_int_equal(
        ops->create(&(sl_device){0}, &shape, &limits, ops->vector_bytes(32), &backend, &error),
        SLUICE_OK);
    assert_int_equal(ops->load_vector(backend, values, 32, &vector, &error), SLUICE_OK);
    assert_refused(ops->load_vector(backend, values, 1, &vector, &error), &error, SLUICE_ERR_MEMORY,
                   "planned");
    ops->destroy(backend);
}

static double peak_resident_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return (double)usage.ru_maxrss * 1024;
}

static void unused_pages_take_no_memory(void **state) {
    (void)state;
    sl_memory memory;
    ops->plan(&(sl_device){0}, &shape, &limits, &memory);
    assert_true((double)memory.kv > 512 * SL_MIB);
    double before = peak_resident_bytes();
    sl_backend *backend;
    assert_int_equal(ops->create(&(sl_device){0}, &shape, &limits, 0, &backend, NULL), SLUICE_OK);
    assert_near(peak_resident_bytes(), before, 16 * SL_MIB);
    ops->destroy(backend);
}

static void bytes_take_little_over_half_the_pages_of_halves(void **state) {
    (void)state;
    sl_limits narrow = limits;
    narrow.kv = SL_KV_8;
    sl_memory halves, bytes;
    ops->plan(&(sl_device){0}, &shape, &limits, &halves);
    ops->plan(&(sl_device){0}, &shape, &narrow, &bytes);
    assert_near((double)bytes.kv / (double)halves.kv, 0.55, 0.02);
}

static void a_mere_table_is_not_copied(void **state) {
    (void)state;
    sl_stack table = {.count = 1, .parts = {{SL_F16, 1 << 16, 1024, NULL}}};
    assert_true(ops->matrix_bytes(&table) > sl_tensor_bytes(table.parts));
    table.table_only = true;
    assert_in_range(ops->matrix_bytes(&table), 1, 1024);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_named_set_is_used_or_refused),
        cmocka_unit_test(wide_heads_are_refused),
        cmocka_unit_test(too_little_memory_is_an_error),
        cmocka_unit_test(unused_pages_take_no_memory),
        cmocka_unit_test(bytes_take_little_over_half_the_pages_of_halves),
        cmocka_unit_test(a_mere_table_is_not_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
