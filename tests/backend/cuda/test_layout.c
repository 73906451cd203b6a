/* The GPU's layout and plans, which need no GPU. */
#include "backend/cuda/fused_plan.h"
#include "support/check.h"

static const sl_gpu_traits H100 = {132, 227 << 10, 111 << 10, 114 << 10, true},
                           RTX_3090 = {82, 99 << 10, 99 << 10, 0, false};

/* Matrices of the 27B model. */
static const sl_stack STACKS[] = {
    {.count = 4,
     .parts = {{SL_Q6_K, 10240, 5120, NULL},
               {SL_Q4_K, 6144, 5120, NULL},
               {SL_F32, 48, 5120, NULL},
               {SL_F32, 48, 5120, NULL}}},
    {.count = 2,
     .parts = {{SL_Q4_K, 17408, 5120, NULL}, {SL_Q4_K, 17408, 5120, NULL}},
     .gated = true},
    {.count = 1, .parts = {{SL_Q5_K, 5120, 6144, NULL}}},
    {.count = 1, .parts = {{SL_Q6_K, 5120, 17408, NULL}}},
    {.count = 1, .parts = {{SL_Q8_0, 5120, 17408, NULL}}},
    {.count = 1, .parts = {{SL_BF16, 5120, 17408, NULL}}},
    {.count = 1, .parts = {{SL_Q6_K, 248320, 5120, NULL}}}};

static sl_tiled_matrix layout_of(sl_type type, int rows, int columns) {
    return sl_tile_layout(&(sl_stack){.count = 1, .parts = {{type, rows, columns, NULL}}});
}

static void tiles_are_as_large_as_the_file(void **unused) {
    (void)unused;
    for (const sl_stack *stack = STACKS; stack < STACKS + SL_COUNT(STACKS); stack++) {
        size_t bytes = 0;
        for (int i = 0; i < stack->count; i++) bytes += sl_tensor_bytes(&stack->parts[i]);
        assert_int_equal(sl_tile_layout(stack).bytes, bytes);
    }
}

static void check_rows(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu) {
    sl_matvec_plan plan;
    assert_true(sl_plan_matvec(matrix, rows, gpu, &plan));
    assert_in_range(plan.batches * plan.width, rows, rows + plan.width - 1);
    int blocks = 0;
    for (int i = 0; i < matrix->part_count; i++) {
        assert_int_equal(plan.parts[i].first_block, blocks);
        assert_in_range(plan.parts[i].round_tiles * plan.width, 1, SL_MATVEC_MAX_SUMS);
        assert_in_range(plan.parts[i].stages, 1, SL_MATVEC_MAX_STAGES);
        blocks += SL_DIVIDE_UP(matrix->parts[i].row_tiles, plan.parts[i].row_tiles);
    }
    assert_int_equal(plan.blocks, blocks);
    assert_in_range(plan.grid.shared_bytes, 1, gpu->block_shared_bytes);
    if (plan.width == 1) assert_int_equal(plan.parts[0].round_tiles, plan.parts[0].row_tiles);
    if (rows == 1 && matrix->rows < 40000)
        assert_in_range(blocks, gpu->multiprocessors * 3 / 4, gpu->multiprocessors);
}

static void check_batch(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu) {
    sl_matvec_plan plan = sl_plan_batch(matrix, rows, gpu);
    assert_in_range(plan.batches * plan.width, rows, SL_ROUND_UP(rows, SL_BATCH_MAX_WIDTH));
    assert_in_range(plan.grid.shared_bytes, 1, gpu->block_shared_bytes);
    for (int i = 0; i < matrix->part_count; i++)
        assert_in_range(plan.parts[i].row_tiles, 1, SL_BATCH_MAX_WARPS);
}

static void check_plan(const sl_stack *stack, const sl_gpu_traits *gpu) {
    sl_tiled_matrix matrix = sl_tile_layout(stack);
    for (int rows = 1; rows <= SL_MAX_SLOTS; rows++) check_rows(&matrix, rows, gpu);
    matrix = sl_parts_of(&matrix, true);
    for (int rows = SL_BATCH_LEAST_ROWS; rows <= SL_MAX_SLOTS && matrix.part_count; rows++)
        check_batch(&matrix, rows, gpu);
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
    sl_tiled_matrix matrix = layout_of(SL_F16, 5120, 25600);
    assert_false(sl_plan_matvec(&matrix, 1, &RTX_3090, &(sl_matvec_plan){0}));
    assert_true(sl_plan_matvec(&matrix, 1, &H100, &(sl_matvec_plan){0}));

    sl_experts_plan plan = {.gate_up = {layout_of(SL_F16, 8192, 2048)},
                            .down = {layout_of(SL_F16, 2048, 4096)}};
    assert_false(sl_plan_experts(&plan, 1, 8, &RTX_3090));
    assert_true(sl_plan_experts(&plan, 1, 8, &H100));
}

static void only_a_launch_that_fits_one_wave_is_spread(void **unused) {
    (void)unused;
    sl_grid spread = sl_spread((sl_grid){128, 1000}, 1, &H100);
    assert_int_equal(spread.blocks, H100.multiprocessors);
    assert_int_equal(spread.shared_bytes, H100.sole_shared_bytes);
    assert_int_equal(sl_spread((sl_grid){128, 1000}, 2, &H100).shared_bytes, 1000);
    assert_int_equal(sl_spread((sl_grid){192, 1000}, 1, &H100).blocks, 192);
    assert_int_equal(sl_spread((sl_grid){64, 1000}, 1, &RTX_3090).blocks, 64);
}

static void operand_order_permutes_each_span(void **unused) {
    (void)unused;
    bool taken[SL_SPAN_COLUMNS] = {0};
    for (int column = SL_SPAN_COLUMNS; column < 2 * SL_SPAN_COLUMNS; column++) {
        int place = sl_operand_place(column) - SL_SPAN_COLUMNS;
        assert_in_range(place, 0, SL_SPAN_COLUMNS - 1);
        assert_false(taken[place]);
        taken[place] = true;
    }
}

static void check_fused(const sl_tiled_matrix *matrix, sl_fused_plan plan,
                        const sl_gpu_traits *gpu) {
    assert_in_range(plan.shared_bytes, 1, gpu->block_shared_bytes);
    assert_in_range(plan.input_slots, 2 * SL_FUSED_TURN_STEPS, SL_FUSED_MOST_SLOTS);
    assert_int_equal(plan.input_slots % SL_FUSED_TURN_STEPS, 0);
    assert_in_range(plan.tile_slots, 2, SL_FUSED_MOST_SLOTS);
    assert_in_range(plan.batch, plan.box, SL_FUSED_HELD_ROWS(plan.groups, gpu->is_hopper));
    assert_int_equal(plan.batch % plan.box, 0);
    assert_in_range(plan.teams * plan.team_blocks, 1, gpu->multiprocessors);
    assert_true(plan.bundles * plan.team_blocks >= sl_fused_stripes(matrix->parts, plan.groups));
}

/* Every type, at the widths of the 35B, 397B and 30B models. */
static void check_experts(const sl_gpu_traits *gpu) {
    const struct {
        int hidden, width, experts, used;
    } shapes[] = {{2048, 512, 256, 8}, {4096, 1024, 512, 10}, {2048, 768, 128, 8}};
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++)
        for (size_t i = 0; i < SL_COUNT(shapes); i++) {
            sl_tiled_matrix gate_up = layout_of(type, 2 * shapes[i].width, shapes[i].hidden);
            sl_tiled_matrix down = layout_of(type, shapes[i].hidden, shapes[i].width);
            sl_experts_plan plan = {.gate_up = {gate_up, gate_up}, .down = {down, down}};
            assert_true(sl_plan_experts(&plan, 1, shapes[i].used, gpu));
            assert_in_range(shapes[i].used * plan.gate_up_plans[0].blocks +
                                plan.gate_up_plans[1].blocks,
                            gpu->multiprocessors / 2, gpu->multiprocessors);
            for (int rows = 1; rows <= 4096; rows *= 2) {
                assert_true(sl_plan_experts(&plan, rows, shapes[i].used, gpu));
                int batch = sl_expert_batch(rows * shapes[i].used, shapes[i].experts, gpu);
                assert_true(batch >= SL_FUSED_LEAST_BATCH);
                check_fused(&down, sl_plan_grouped(&down, batch, gpu), gpu);
                check_fused(&gate_up, sl_plan_fused(&gate_up, rows, SL_FUSED_MOST_SPLITS, gpu),
                            gpu);
            }
        }
}

static void experts_and_fused_products_fit_the_card(void **unused) {
    (void)unused;
    check_experts(&H100);
    check_experts(&RTX_3090);
}

/* Follows each team as the kernel does: to its first item without rows. */
static void check_items(const sl_fused_plan *plan, int rows) {
    size_t cells = (size_t)plan->splits * plan->bundles * rows, visits = 0;
    bool *visited = calloc(cells, sizeof *visited);
    assert_non_null(visited);
    for (int team = 0; team < plan->teams; team++)
        for (int n = team;; n += plan->teams) {
            sl_fused_item item = sl_fused_item_at(plan, rows, n);
            if (item.batch.count == 0) break;
            assert_in_range(item.batch.count, 1, SL_MIN(plan->batch, rows - item.batch.first));
            assert_true(item.split < plan->splits && item.bundle < plan->bundles);
            size_t first =
                (size_t)(item.split * plan->bundles + item.bundle) * rows + item.batch.first;
            assert_null(memchr(visited + first, true, item.batch.count));
            memset(visited + first, true, item.batch.count);
            visits += item.batch.count;
        }
    assert_int_equal(visits, cells);
    free(visited);
}

static void fused_items_cover_each_output_once(void **unused) {
    (void)unused;
    uint64_t seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        const sl_gpu_traits *gpu = trial % 2 ? &H100 : &RTX_3090;
        int rows = 1 + (int)random_below(&seed, trial % 3 ? 600 : 4096);
        int outputs = 1 + (int)random_below(&seed, trial % 5 ? 40000 : 600);
        int columns = SL_SPAN_COLUMNS * (1 + (int)random_below(&seed, 64));
        sl_tiled_matrix matrix =
            layout_of((sl_type)random_below(&seed, SL_TYPE_COUNT), outputs, columns);
        sl_fused_plan plan = sl_plan_fused(&matrix, rows, SL_FUSED_MOST_SPLITS, gpu);
        check_fused(&matrix, plan, gpu);
        check_items(&plan, rows);
    }
}

static void only_narrow_products_of_few_rows_are_split(void **unused) {
    (void)unused;
    sl_stack narrow = {.count = 1, .parts = {{.type = SL_Q4_K, .rows = 4096, .columns = 12288}}};
    sl_stack one_span = {.count = 1, .parts = {{.type = SL_Q4_K, .rows = 256, .columns = 256}}};
    sl_tiled_matrix down = sl_tile_layout(&narrow), small = sl_tile_layout(&one_span);
    assert_in_range(sl_plan_fused(&down, 128, SL_FUSED_MOST_SPLITS, &H100).splits, 2,
                    SL_FUSED_MOST_SPLITS);
    assert_int_equal(sl_plan_fused(&down, 128, 1, &H100).splits, 1);
    assert_int_equal(sl_plan_fused(&down, 4096, SL_FUSED_MOST_SPLITS, &H100).splits, 1);
    sl_tiled_matrix router = layout_of(SL_F32, 257, 2048);
    assert_true(sl_plan_fused(&router, 512, SL_FUSED_MOST_SPLITS, &H100).splits > 1);
    assert_int_equal(
        sl_plan_fused(&router, SL_FUSED_MOST_SPLIT_ROWS + 1, SL_FUSED_MOST_SPLITS, &H100).splits,
        1);
    assert_int_equal(sl_plan_fused(&small, 128, SL_FUSED_MOST_SPLITS, &H100).splits, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_are_as_large_as_the_file),
        cmocka_unit_test(plans_cover_the_rows_and_fit_the_card),
        cmocka_unit_test(a_row_too_long_for_the_card_is_refused),
        cmocka_unit_test(only_a_launch_that_fits_one_wave_is_spread),
        cmocka_unit_test(operand_order_permutes_each_span),
        cmocka_unit_test(experts_and_fused_products_fit_the_card),
        cmocka_unit_test(fused_items_cover_each_output_once),
        cmocka_unit_test(only_narrow_products_of_few_rows_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
