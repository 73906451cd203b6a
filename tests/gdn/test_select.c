/* The choice of kernel, which is host arithmetic and so is tested without a GPU. */
#include "gdn/arguments.h"
#include "gdn/select.h"
#include "support/check.h"

#include <string.h>

enum { HEADS = 32, FEW = GDN_FEW_HEADS / HEADS, MANY = FEW + 1, LONG = 4096 };

static const gdn_shape TUNED = {sizeof TUNED,    HEADS / 2,       HEADS,
                                GDN_TUNED_WIDTH, GDN_TUNED_WIDTH, GDN_PAIRING_GROUPED};
static const gdn_context GPU = {.size = sizeof GPU, .device = GDN_DEVICE_CUDA};
static const gdn_context CPU = {.size = sizeof CPU, .device = GDN_DEVICE_CPU};

/* Stands for every array, none of which is read. */
static _Alignas(16) float memory[4];

static gdn_call call_of(int sequences, int rows) {
    return (gdn_call){
        .shape = TUNED, .batch = {.sequences = sequences, .rows = rows}, .tuned = true};
}

static gdn_kernel chosen(gdn_call call, gdn_context context) {
    assert_int_equal(gdn_select_kernel(&call, &context), GDN_OK);
    return call.kernel;
}

static void assert_unsupported(gdn_call call, gdn_context context, gdn_kernel kernel,
                               const char *words) {
    context.kernel = kernel;
    assert_int_equal(gdn_select_kernel(&call, &context), GDN_ERR_UNSUPPORTED);
    assert_non_null(strstr(gdn_last_error(), words));
}

static void chunks_begin_at_the_crossover(void **state) {
    (void)state;
    const int cases[][2] = {{1, GDN_CROSSOVER_FEW_HEADS},
                            {FEW, GDN_CROSSOVER_FEW_HEADS},
                            {MANY, GDN_CROSSOVER_MANY_HEADS}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        int sequences = cases[i][0], rows = sequences * cases[i][1];
        gdn_kernel below, at;
        assert_int_equal(gdn_chosen_kernel(&TUNED, sequences, rows - 1, &GPU, &below), GDN_OK);
        assert_int_equal(gdn_chosen_kernel(&TUNED, sequences, rows, &GPU, &at), GDN_OK);
        assert_int_equal(below, GDN_KERNEL_RECURRENT);
        assert_int_equal(at, GDN_KERNEL_CHUNKED);
    }
    assert_int_equal(chosen(call_of(LONG, LONG), GPU), GDN_KERNEL_RECURRENT);
    assert_int_equal(chosen(call_of(0, 0), GPU), GDN_KERNEL_RECURRENT);
}

static void drafts_reflections_and_the_cpu_are_never_chunked(void **state) {
    (void)state;
    gdn_call plain = call_of(1, LONG), drafts = plain, reflections = plain;
    reflections.rule.flags = GDN_DOUBLE_BETA;
    assert_int_equal(chosen(reflections, GPU), GDN_KERNEL_RECURRENT);
    drafts.batch.log = memory;
    assert_int_equal(chosen(plain, CPU), GDN_KERNEL_RECURRENT);
    assert_int_equal(chosen(drafts, GPU), GDN_KERNEL_RECURRENT);
    for (gdn_kernel kernel = GDN_KERNEL_CHUNKED; kernel <= GDN_KERNEL_CHUNKED_PORTABLE; kernel++) {
        assert_unsupported(plain, CPU, kernel, "GPU");
        assert_unsupported(drafts, GPU, kernel, "drafts");
        assert_unsupported(reflections, GPU, kernel, "GDN_DOUBLE_BETA");
    }
}

static void untuned_calls_are_naive_on_a_gpu(void **state) {
    (void)state;
    gdn_call unaligned = call_of(1, LONG);
    unaligned.tuned = false;
    gdn_call narrow = unaligned;
    narrow.shape.value_width /= 2;
    assert_int_equal(chosen(unaligned, GPU), GDN_KERNEL_NAIVE);
    assert_int_equal(chosen(narrow, CPU), GDN_KERNEL_RECURRENT);
    for (gdn_kernel kernel = GDN_KERNEL_RECURRENT; kernel <= GDN_KERNEL_CHUNKED_PORTABLE;
         kernel++) {
        assert_unsupported(unaligned, GPU, kernel, "aligned");
        assert_unsupported(narrow, GPU, kernel, "widths");
    }
}

static bool is_tuned(gdn_rows qk, gdn_rows gates, float *final) {
    gdn_batch batch = {.size = sizeof batch, .sequences = 1, .rows = 2};
    gdn_pool pool = {.size = sizeof pool, .slots = 1, .final = final, .history = memory + 1};
    gdn_rows v = {.data = memory};
    gdn_rule rule = {.size = sizeof rule, .q = qk, .k = qk, .v = v, .out = v, .g = gates};
    gdn_call call;
    assert_int_equal(gdn_begin_call(&call, &TUNED, &GPU), GDN_OK);
    assert_int_equal(gdn_take_batch(&call, &batch), GDN_OK);
    assert_int_equal(gdn_take_pool(&call, &pool, GDN_STATES), GDN_OK);
    assert_int_equal(gdn_take_rule(&call, &rule), GDN_OK);
    return call.tuned;
}

static void tuning_counts_elements_of_the_arrays_in_use(void **state) {
    (void)state;
    const gdn_rows packed = {.data = memory}, odd = {.data = memory + 1, .row_stride = LONG + 1};
    assert_true(is_tuned(packed, odd, memory));
    assert_true(is_tuned((gdn_rows){.data = memory + 2, .type = GDN_BF16}, packed, NULL));
    assert_false(is_tuned((gdn_rows){.data = memory + 2}, packed, memory));
    assert_false(is_tuned((gdn_rows){.data = memory, .row_stride = LONG + 2}, packed, memory));
    assert_false(is_tuned((gdn_rows){.data = memory, .head_stride = LONG + 2}, packed, memory));
    assert_false(is_tuned(packed, packed, memory + 1));
}

static void a_plan_covers_every_smaller_call(void **state) {
    (void)state;
    for (int rows = 0; rows <= MANY * GDN_CROSSOVER_FEW_HEADS; rows++) {
        gdn_call planned = call_of(MANY, rows);
        planned.kernel = chosen(planned, GPU);
        assert_true(gdn_might_select(&planned, &GPU, GDN_KERNEL_NAIVE));
        for (int sequences = 1; sequences <= MANY; sequences++)
            for (int fewer = 0; fewer <= rows; fewer++)
                assert_true(
                    gdn_might_select(&planned, &GPU, chosen(call_of(sequences, fewer), GPU)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_begin_at_the_crossover),
        cmocka_unit_test(drafts_reflections_and_the_cpu_are_never_chunked),
        cmocka_unit_test(untuned_calls_are_naive_on_a_gpu),
        cmocka_unit_test(tuning_counts_elements_of_the_arrays_in_use),
        cmocka_unit_test(a_plan_covers_every_smaller_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
