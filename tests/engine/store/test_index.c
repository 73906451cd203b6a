/* The books of a cache folder, against a plain list of the files that they should leave. */
#include "engine/store/index.h"
#include "support/check.h"

enum { MOST_FILES = 512, BODY_BYTES = 100, LONGEST = 6 };

static struct {
    sl_label labels[MOST_FILES];
    int64_t used[MOST_FILES];
    int count;
} files;

static int number_of(sl_key key) {
    int at = 0;
    while (at < files.count && !sl_same_key(sl_label_key(&files.labels[at]), key)) at++;
    return at < files.count ? at : -1;
}

static bool has_child(const sl_label *label) {
    sl_key key = sl_label_key(label);
    for (int i = 0; i < files.count; i++)
        if (sl_same_key(files.labels[i].parent, key)) return true;
    return false;
}

static void remove_file(void *user, const sl_label *label) {
    (void)user;
    int at = number_of(sl_label_key(label));
    assert_true(at >= 0 && !has_child(label));
    files.labels[at] = files.labels[--files.count];
    files.used[at] = files.used[files.count];
}

static void store(sl_index *index, const sl_label *label, int64_t now, uint64_t limit) {
    if (sl_index_has(index, label)) {
        sl_index_use(index, label, now);
    } else {
        assert_true(sl_index_shrink(index, limit - sl_footprint(BODY_BYTES)));
        assert_true(sl_index_add(index, label, now));
        files.labels[files.count++] = *label;
    }
    files.used[number_of(sl_label_key(label))] = now;
}

/* Prompts have few tokens to choose from, so they share pages. A hybrid one may lack its state. */
static void store_prompt(sl_index *index, uint64_t *seed, int64_t *now, uint64_t limit) {
    bool hybrid = random_below(seed, 2);
    sl_label label = {.kind = hybrid ? SL_HYBRID_PAGE : SL_PLAIN_PAGE,
                      .bytes = BODY_BYTES,
                      .identity = {{hybrid}},
                      .parent = {{hybrid}}};
    for (uint64_t pages = 1 + random_below(seed, LONGEST); label.pages < pages;) {
        label.pages++;
        label.tokens[0] = (int32_t)random_below(seed, 2);
        store(index, &label, ++*now, limit);
        label.parent = sl_label_key(&label);
        sl_index_guard(index, &label.parent);
    }
    label.kind = SL_STATE;
    label.tokens[0] = 0;
    if (hybrid && random_below(seed, 4)) store(index, &label, ++*now, limit);
    sl_index_guard(index, NULL);
    (void)sl_index_sweep(index);
}

static void assert_no_orphans(const sl_index *index) {
    assert_int_equal(sl_index_bytes(index), files.count * sl_footprint(BODY_BYTES));
    for (const sl_label *label = files.labels; label < files.labels + files.count; label++) {
        assert_true(sl_index_has(index, label));
        assert_true(sl_same_key(label->parent, label->identity) || number_of(label->parent) >= 0);
        assert_true(label->kind != SL_HYBRID_PAGE || has_child(label));
    }
}

static void assert_oldest_goes_first(sl_index *index) {
    int oldest = -1;
    for (int i = 0; i < files.count; i++)
        if (!has_child(&files.labels[i]) && (oldest < 0 || files.used[i] < files.used[oldest]))
            oldest = i;
    sl_label victim = files.labels[oldest];
    assert_true(sl_index_shrink(index, sl_index_bytes(index) - 1));
    assert_false(sl_index_has(index, &victim));
}

static void any_history_keeps_the_limit_and_leaves_no_orphan(void **state) {
    (void)state;
    for (uint64_t trial = 0; trial < 20; trial++) {
        uint64_t seed = trial << 32;
        uint64_t limit = (LONGEST + 1 + random_below(&seed, 40)) * sl_footprint(BODY_BYTES);
        sl_index *index = sl_index_open(remove_file, NULL);
        int64_t now = files.count = 0;
        for (int turn = 0; turn < 200; turn++) {
            uint64_t choice = files.count ? random_below(&seed, 8) : 2;
            sl_label any = files.labels[random_below(&seed, files.count + !files.count)];
            if (choice == 0) sl_index_drop(index, &any);
            if (choice == 1) assert_oldest_goes_first(index);
            if (choice > 1) store_prompt(index, &seed, &now, limit);
            assert_true(sl_index_bytes(index) <= limit);
            assert_no_orphans(index);
        }
        sl_index_close(index);
    }
}

static void a_piece_must_follow_its_parent(void **state) {
    (void)state;
    sl_index *index = sl_index_open(remove_file, NULL);
    sl_label first = {.kind = SL_HYBRID_PAGE, .pages = 1};
    sl_label early = {.kind = SL_STATE, .pages = 1};
    sl_label saved = {.kind = SL_STATE, .pages = 1, .parent = sl_label_key(&first)};
    sl_label too_far = {.kind = SL_HYBRID_PAGE, .pages = 3, .parent = sl_label_key(&first)};
    sl_label after_state = {.kind = SL_HYBRID_PAGE, .pages = 2, .parent = sl_label_key(&saved)};
    assert_false(sl_index_add(index, &saved, 0));
    assert_true(sl_index_add(index, &first, 0));
    assert_true(sl_index_add(index, &saved, 0));
    assert_false(sl_index_add(index, &first, 0));
    assert_false(sl_index_add(index, &early, 0));
    assert_false(sl_index_add(index, &too_far, 0));
    assert_false(sl_index_add(index, &after_state, 0));
    sl_index_close(index);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_history_keeps_the_limit_and_leaves_no_orphan),
        cmocka_unit_test(a_piece_must_follow_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
