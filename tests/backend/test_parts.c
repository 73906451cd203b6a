/* Pages and snapshots on their way to the host and back, on either back end. */
#include "backend/same_bits.h"

#define UNGATED                                                                                    \
    { 4, 2, 128, 128, 1e6f, false }
#define SMALL .hidden = 256, .ffn = 256
#define QUANTIZED                                                                                  \
    .embedding = SL_Q6_K, .input = SL_Q4_K, .output = SL_Q4_K, .ffn = {SL_Q4_K, SL_Q4_K, SL_Q4_K}

static const recipe MODELS[] = {
    {"hybrid", {SMALL, HYBRID_LAYERS}, QUANTIZED},
    {"MTP, 8-bit KV",
     {SMALL, HYBRID_LAYERS, .drafter = {SL_MTP, 1, 2, 256, {6, 1, 256, 64, 1e7f, true}}},
     SL_KV_8,
     QUANTIZED,
     .drafts = 3},
    {"DFlash",
     {SMALL, HYBRID_LAYERS, .drafter = {SL_DFLASH, 2, 2, 256, UNGATED}},
     QUANTIZED,
     .drafts = 3},
    {"attention only, 8-bit KV", {SMALL, PLAIN_LAYERS(2)}, SL_KV_8, QUANTIZED},
};

enum { PAGES = 2, KEPT = PAGES * SL_PAGE_TOKENS, END = KEPT + 9, DRAFTS = 3 };

typedef struct {
    char *pages, *snapshot;
    size_t page_bytes, snapshot_bytes;
} parts;

static void free_parts(parts *exported) {
    free(exported->pages);
    free(exported->snapshot);
}

/* Reads a text up to END, and saves its state at KEPT. */
static result *read_text(const fixture *f, sl_model *model, int slot, int text, int snapshot) {
    result *results = new_results(f, END);
    sl_span span = span_of(f, slot, text, SL_PROMPT, 0, END, results);
    span.saves = &(sl_save){KEPT - 1, snapshot};
    span.save_count = 1;
    step(model, &span, 1);
    return results;
}

/* The host's memory is first filled with `litter`, which must all be overwritten. */
static parts export_parts(const fixture *f, sl_model *model, int slot, int snapshot, int litter) {
    parts out = {.page_bytes = sl_model_part_bytes(model, SL_PART_PAGE),
                 .snapshot_bytes = sl_model_part_bytes(model, SL_PART_SNAPSHOT)};
    out.pages = memset(must_allocate(PAGES, out.page_bytes), litter, PAGES * out.page_bytes);
    out.snapshot = memset(must_allocate(out.snapshot_bytes, 1), litter, out.snapshot_bytes);
    for (int i = 0; i < PAGES; i++)
        assert_false(sl_model_export(model, SL_PART_PAGE, f->pages[slot][i],
                                     out.pages + i * out.page_bytes, NULL));
    assert_false(sl_model_export(model, SL_PART_SNAPSHOT, snapshot, out.snapshot, NULL));
    return out;
}

static void draft(const fixture *f, sl_model *model, int slot, int32_t drafts[DRAFTS]) {
    sl_draft_request request = {.slot = slot,
                                .position = END,
                                .token = f->tokens[0][END],
                                .pages = f->pages[slot],
                                .sampling = &(sl_sampling){.top_p = 1, .repetition_penalty = 1},
                                .count = DRAFTS,
                                .drafts = drafts};
    if (sl_model_most_drafts(model))
        assert_false(sl_model_draft(model, &request, 1, VOCABULARY, NULL));
}

static void another_load_goes_on_with_the_same_bits(void **state) {
    const fixture *f = *state;
    int32_t wanted_drafts[DRAFTS] = {0}, drafts[DRAFTS] = {0};
    result *wanted = read_text(f, f->model, 0, 0, 1), *got = new_results(f, END);
    draft(f, f->model, 0, wanted_drafts);
    parts kept = export_parts(f, f->model, 0, 1, 0);

    enum { SLOT = 3, SNAPSHOT = SNAPSHOTS - 1 };
    sl_model *other = load(f, &BACKEND, SL_PAGE_TOKENS);
    for (int i = 0; i < PAGES; i++)
        assert_false(sl_model_import(other, SL_PART_PAGE, f->pages[SLOT][i],
                                     kept.pages + i * kept.page_bytes, NULL));
    assert_false(sl_model_import(other, SL_PART_SNAPSHOT, SNAPSHOT, kept.snapshot, NULL));
    assert_false(sl_model_restore(other, SLOT, SNAPSHOT, NULL));
    sl_span rest = span_of(f, SLOT, 0, SL_PROMPT, KEPT, END, got);
    step(other, &rest, 1);
    assert_same_bits("the imported run", got + KEPT, wanted + KEPT, END - KEPT);
    draft(f, other, SLOT, drafts);
    assert_memory_equal(drafts, wanted_drafts, sizeof drafts);

    sl_model_free(other);
    free_parts(&kept);
    free(got);
    free(wanted);
}

/* What is written to disk must tell nothing of other prompts. */
static void a_part_holds_nothing_of_what_was_there_before(void **state) {
    const fixture *f = *state;
    sl_model *fresh = load(f, &BACKEND, 2 * SL_PAGE_TOKENS);
    free(read_text(f, fresh, 4, 0, 0));
    parts clean = export_parts(f, fresh, 4, 0, 0);
    sl_model_free(fresh);

    free(read_text(f, f->model, 2, 1, 2));
    free(read_text(f, f->model, 2, 0, 2));
    parts reused = export_parts(f, f->model, 2, 2, 0xa5);
    assert_true(memcmp(reused.pages, clean.pages, PAGES * clean.page_bytes) == 0);
    assert_true(memcmp(reused.snapshot, clean.snapshot, clean.snapshot_bytes) == 0);
    free_parts(&reused);
    free_parts(&clean);
}

static void parts_that_do_not_exist_are_refused(void **state) {
    sl_model *model = ((fixture *)*state)->model;
    char byte = 0;
    assert_int_equal(sl_model_export(model, SL_PART_PAGE, SLOTS * SLOT_PAGES, &byte, NULL),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_export(model, SL_PART_SNAPSHOT, -1, &byte, NULL),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_import(model, SL_PART_SNAPSHOT, SNAPSHOTS, &byte, NULL),
                     SLUICE_ERR_ARGUMENT);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_load_goes_on_with_the_same_bits),
        cmocka_unit_test(a_part_holds_nothing_of_what_was_there_before),
        cmocka_unit_test(parts_that_do_not_exist_are_refused),
    };
    int failed = 0;
    for (size_t i = 0; i < SL_COUNT(MODELS); i++)
        failed += run_on_model(&MODELS[i], tests, SL_COUNT(tests));
    return failed;
}
