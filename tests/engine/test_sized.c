/* Both libraries, with callers that were built against another release's header. */
#include "support/check.h"

#include "engine/sized.h"
#include "gdn/sized.h"

/* The libraries as they would be once a struct has grown. */
typedef struct {
    sluice_message first;
    int64_t added;
} later_message;

typedef struct {
    gdn_context first;
    int64_t added;
} later_context;

static const sl_sized_type LATER_MESSAGE = SL_SIZED_TYPE(later_message, first);
static const sl_sized_type LATER_CONTEXT = SL_SIZED_TYPE(later_context, first);

static void an_older_caller_is_not_read_past_its_end(void **state) {
    (void)state;
    later_message old_message = {{.size = sizeof(sluice_message), .role = "user"}, -1};
    later_message message = {.added = -1};
    assert_int_equal(sl_sized_read(&LATER_MESSAGE, &old_message, &message, NULL), SLUICE_OK);
    assert_string_equal(message.first.role, "user");
    assert_int_equal(message.added, 0);

    later_context old_context = {{.size = sizeof(gdn_context), .threads = 3}, -1};
    later_context context = {.added = -1};
    assert_int_equal(gdn_sized_read(&LATER_CONTEXT, &old_context, &context), GDN_OK);
    assert_int_equal(context.first.threads, 3);
    assert_int_equal(context.added, 0);
}

static void a_caller_is_filled_to_its_own_size(void **state) {
    (void)state;
    const later_message ours = {{.size = sizeof ours, .role = "user"}, 7};
    later_message older = {{.size = sizeof(sluice_message)}, -1};
    sl_sized_write(&LATER_MESSAGE, &older, &ours);
    assert_true(older.first.size == sizeof(sluice_message) && older.added == -1);
    assert_string_equal(older.first.role, "user");

    later_message newer = {{.size = sizeof newer}, -1};
    sl_sized_write(&sl_sized_message, &newer, &ours);
    assert_true(newer.first.size == sizeof newer && newer.added == 0);
    assert_string_equal(newer.first.role, "user");
}

static void libgdn_serves_a_newer_caller_until_it_asks_for_more(void **state) {
    (void)state;
    const gdn_shape shape = {sizeof shape, 1, 1, 8, 8, GDN_PAIRING_GROUPED};
    later_context newer = {{.size = sizeof newer, .kernel = GDN_KERNEL_NAIVE}, 0};
    gdn_kernel kernel = GDN_KERNEL_AUTO;
    assert_int_equal(gdn_chosen_kernel(&shape, 1, 1, &newer.first, &kernel), GDN_OK);
    assert_int_equal(kernel, GDN_KERNEL_NAIVE);

    newer.added = 1;
    assert_int_equal(gdn_chosen_kernel(&shape, 1, 1, &newer.first, &kernel), GDN_ERR_UNSUPPORTED);
    assert_non_null(strstr(gdn_last_error(), "the gdn_context sets a member"));
    newer.first.size = sizeof(gdn_context) - 1;
    assert_int_equal(gdn_chosen_kernel(&shape, 1, 1, &newer.first, &kernel), GDN_ERR_ARGUMENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_older_caller_is_not_read_past_its_end),
        cmocka_unit_test(a_caller_is_filled_to_its_own_size),
        cmocka_unit_test(libgdn_serves_a_newer_caller_until_it_asks_for_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
