/* The GPU's layout and mat-vec plan, which need no GPU. */
#include "backend/cuda/layout.h"
#include "base/sizes.h"
#include "support/check.h"

static const sl_gpu_traits H100 = {132, 227 << 10, 111 << 10}, RTX_3090 = {82, 99 << 10, 99 << 10};

/* Matrices of the 27B model. */
static const sl_stack STACKS[] = {
    {4,
     {{SL_Q6_K, 10240, 5120, NULL},
      {SL_Q4_K, 6144, 5120, NULL},
      {SL_F32, 48, 5120, NULL},
      {SL_F32, 48, 5120, NULL}},
     false},
    {2, {{SL_Q4_K, 17408, 5120, NULL}, {SL_Q4_K, 17408, 5120, NULL}}, true},
    {1, {{SL_Q5_K, 5120, 6144, NULL}}, false},
    {1, {{SL_Q6_K, 5120, 17408, NULL}}, false},
    {1, {{SL_Q8_0, 5120, 17408, NULL}}, false},
    {1, {{SL_BF16, 5120, 17408, NULL}}, false},
    {1, {{SL_Q6_K, 248320, 5120, NULL}}, false}};

static void tiles_are_as_large_as_the_file(void **unused) {
    (void)unused;
    for (const sl_stack *stack = STACKS; stack < STACKS + SL_COUNT(STACKS); stack++) {
        size_t bytes = 0;
        for (int i = 0; i < stack->count; i++) bytes += sl_tensor_bytes(&stack->parts[i]);
        assert_int_equal(sl_tile_layout(stack).bytes, bytes);
    }
}

static void check_plan(const sl_stack *stack, const sl_gpu_traits *gpu) {
    sl_tiled_matrix matrix = sl_tile_layout(stack);
    assert_true(sl_plan_matvec(&matrix, gpu));
    assert_in_range(matrix.shared_bytes, 1, gpu->preferred_shared_bytes);
    int blocks = 0;
    for (const sl_tiled_part *part = matrix.parts; part < matrix.parts + matrix.part_count;
         part++) {
        assert_int_equal(part->first_block, blocks);
        assert_in_range(part->block_row_tiles, 1, SL_MATVEC_MAX_ROW_TILES);
        assert_in_range(part->stages, 1, SL_MATVEC_MAX_STAGES);
        blocks += SL_DIVIDE_UP(part->row_tiles, part->block_row_tiles);
    }
    assert_int_equal(matrix.blocks, blocks);
    if (matrix.parts[0].block_row_tiles < SL_MATVEC_MAX_ROW_TILES)
        assert_in_range(blocks, gpu->multiprocessors * 3 / 4, gpu->multiprocessors);
}

static void plans_cover_the_rows_and_fit_the_card(void **unused) {
    (void)unused;
    for (size_t i = 0; i < SL_COUNT(STACKS); i++) {
        check_plan(&STACKS[i], &H100);
        check_plan(&STACKS[i], &RTX_3090);
    }
}

static void a_row_too_long_for_the_card_is_refused(void **unused) {
    (void)unused;
    sl_tiled_matrix matrix = sl_tile_layout(&(sl_stack){1, {{SL_F16, 5120, 25600, NULL}}, false});
    assert_false(sl_plan_matvec(&matrix, &RTX_3090));
    assert_true(sl_plan_matvec(&matrix, &H100));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_are_as_large_as_the_file),
        cmocka_unit_test(plans_cover_the_rows_and_fit_the_card),
        cmocka_unit_test(a_row_too_long_for_the_card_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
