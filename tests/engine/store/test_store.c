/* A scheduler with a cache folder, across restarts, on the device under test. */
#include "engine/rig.h"
#include "engine/store/scratch.h"
#include "engine/store/store.h"
#include "model/loaded.h"

#include <sys/resource.h>
#include <unistd.h>

/* The usual prompt has PAGES that can be cached, and a first message that ends in page OPENING. */
enum { PAGES = 6, OPENING = 4, TOKENS = PAGES * PAGE + 5, REPLY = 6 };

static rig_options on(void **folder) {
    return (rig_options){.slots = 3, .snapshots = 8, .cache_dir = *folder};
}

static sl_job plain(int text) {
    return job_of(text_numbered(text), TOKENS, REPLY);
}

static sl_job with_boundary(sl_job job, int boundary) {
    assert_ok(sl_tokens_append(&job.boundaries, boundary, NULL));
    return job;
}

static sl_job chat(int text) {
    return with_boundary(plain(text), OPENING * PAGE + 9);
}

/* One life of a server. */
static reply run_alone(rig_options options, sl_job job) {
    rig r = open_rig(options);
    reply out = run(&r, job);
    close_rig(&r);
    return out;
}

static void assert_from_disk(const reply *got, const reply *cold, int pages) {
    assert_same_reply(got, cold);
    assert_int_equal(got->reuse.cached, pages * PAGE);
    assert_int_equal(got->reuse.from_disk, pages * PAGE);
    assert_int_equal(got->outcome.cached_tokens, pages * PAGE);
}

static void assert_one_warning(const char *words) {
    assert_int_equal(warnings, 1);
    if (!strstr(last_warning.message, words)) fail_msg("the log has: %s", last_warning.message);
}

static void each_kind_of_engine_resumes_from_its_own_files_alone(void **state) {
    const rig_options kinds[] = {{WHOLE_MODEL, .drafter = "mtp", .draft_tokens = 3},
                                 {WHOLE_MODEL, .drafter = "lookup"},
                                 {.gdn_kernel = "naive"},
                                 {0},
                                 {.kv_bits = 8},
                                 {.model = ATTENTION_ONLY},
                                 {WHOLE_MODEL, .drafter = "mtp", .draft_tokens = 3, .kv_bits = 8}};
    for (size_t first = (size_t)sweep_from(0, 4), i = first; i < SL_COUNT(kinds); i++) {
        rig_options options = kinds[i];
        options.snapshots = 8;
        options.cache_dir = *state;
        reply cold = run_alone(options, sampled(plain(1), 7));
        assert_int_equal(cold.reuse.cached, 0);
        if (i > first) assert_one_warning("another model or other settings");

        options.slots = 2; /* the sizes of the pools do not matter */
        options.pool_tokens = 2048;
        reply warm = run_alone(options, sampled(plain(1), 7));
        assert_from_disk(&warm, &cold, PAGES);
        assert_int_equal(warm.outcome.drafted, cold.outcome.drafted);
        assert_int_equal(warm.outcome.accepted, cold.outcome.accepted);
    }
}

static void only_a_deterministic_gpu_writes_for_a_deterministic_one(void **state) {
    rig_options hasty = on(state);
    hasty.may_split = true;
    (void)run_alone(hasty, plain(1));
    reply exact = run_alone(on(state), plain(1));
#ifdef TEST_ON_GPU
    assert_int_equal(exact.reuse.cached, 0);
#else
    assert_int_equal(exact.reuse.cached, PAGES * PAGE);
#endif
}

static void a_turn_writes_only_its_new_pages_and_the_states_that_matter(void **state) {
    rig r = open_rig(on(state));
    (void)run(&r, chat(1));
    assert_int_equal(count_files(*state, ".page"), PAGES);
    assert_int_equal(count_files(*state, ".state"), 2);
    uint64_t written = counts_of(&r).store.written_bytes;
    (void)run(&r, chat(1));
    (void)run(&r, job_of(text_numbered(2), SL_LEAST_STORED_PAGES * PAGE, 1));
    assert_int_equal(counts_of(&r).store.written_bytes, written);

    sl_job next = with_boundary(job_of(text_numbered(1), TOKENS + 3 * PAGE, 1), OPENING * PAGE + 9);
    (void)run(&r, with_boundary(with_boundary(next, TOKENS + PAGE), TOKENS + 2 * PAGE));
    const size_t *bytes = r.engine->store->part_bytes;
    assert_int_equal(counts_of(&r).store.written_bytes - written,
                     3 * bytes[SL_PART_PAGE] + 2 * bytes[SL_PART_SNAPSHOT] +
                         (size_t)5 * SL_PIECE_HEADER_BYTES);
    (void)piece_at(*state, SL_PART_SNAPSHOT, PAGES + 2);
    close_rig(&r);

    sl_job other = chat(1);
    other.prompt.ids[OPENING * PAGE + 20]++;
    assert_int_equal(run_alone(on(state), other).reuse.from_disk, OPENING * PAGE);
}

static void what_memory_has_evicted_comes_back(void **state) {
    for (rig_model model = TWO_LAYERS; model <= ATTENTION_ONLY; model++) {
        rig r = open_rig((rig_options){model, .context = 7 * PAGE, .pool_tokens = 7 * PAGE,
                                       .snapshots = 2, .cache_dir = *state});
        reply cold = run(&r, plain(1));
        (void)run(&r, plain(2));
        reply again = run(&r, plain(1));
        assert_from_disk(&again, &cold, PAGES);
        assert_int_equal(counts_of(&r).disk_tokens, PAGES * PAGE);
        close_rig(&r);
    }
}

static void pages_that_memory_has_are_not_read(void **state) {
    reply cold = run_alone(on(state), plain(1));
    rig r = open_rig(on(state));
    reply opening = run(&r, job_of(text_numbered(1), 2 * PAGE + 1, 1)), whole = run(&r, plain(1));
    assert_int_equal(opening.reuse.cached, 0);
    assert_same_reply(&whole, &cold);
    assert_int_equal(whole.reuse.from_disk, (PAGES - 2) * PAGE);
    assert_true(counts_of(&r).store.read_bytes <= sl_store_cost(r.engine->store, PAGES - 2));
    close_rig(&r);
}

static void copies_leave_a_running_reply_its_pace(void **state) {
    reply cold = run_alone(on(state), plain(1)), stream, fetched, saved;
    rig r = open_rig(on(state));
    submit(&r, job_of(text_numbered(2), TOKENS, 1), &saved);
    submit(&r, job_of(text_numbered(3), 8, MAX_REPLY), &stream);
    while (!saved.ends) step(&r);
    stream.longest_wait = 0;
    submit(&r, plain(1), &fetched);
    int drawn = stream.count;
    step(&r);
    assert_true(stream.count > drawn && !fetched.starts);
    while (!stream.ends) {
        sl_courier_wait(r.engine->store->courier, 0.5);
        step(&r);
    }
    assert_from_disk(&fetched, &cold, PAGES);
    assert_int_equal(counts_of(&r).store.unsaved, 0);
    assert_at_most(stream.longest_wait, 2 * PART_SECONDS);
    drain(&r);
    close_rig(&r);
}

static void requests_for_one_prefix_fetch_it_once_and_may_leave(void **state) {
    reply cold = run_alone(on(state), plain(1)), left, replies[3];
    rig r = open_rig(on(state));
    submit(&r, plain(1), &left);
    step(&r);
    step(&r);
    sl_scheduler_cancel(r.scheduler, left.ticket);
    assert_int_equal(left.outcome.error.status, SLUICE_ERR_CANCELLED);
    for (int i = 0; i < 3; i++) submit(&r, plain(1), &replies[i]);
    drain(&r);
    for (int i = 0; i < 3; i++) {
        assert_same_reply(&replies[i], &cold);
        assert_int_equal(replies[i].reuse.cached, PAGES * PAGE);
    }
    assert_int_equal(counts_of(&r).disk_tokens, PAGES * PAGE);
    assert_int_equal(warnings, 0);
    close_rig(&r);
}

static void a_stored_prompt_does_not_wait_for_another_to_read_its_start(void **state) {
    reply cold = run_alone(on(state), plain(1)), reader, stored;
    rig r = open_rig(on(state));
    sl_job other = job_of(text_numbered(1), 3 * TOKENS, 1);
    other.prompt.ids[PAGES * PAGE - 1]++;
    submit(&r, other, &reader);
    submit(&r, plain(1), &stored);
    step(&r);
    assert_int_equal(counts_of(&r).waiting, 0);
    drain(&r);
    assert_int_equal(reader.reuse.cached, 0);
    assert_from_disk(&stored, &cold, PAGES);
    close_rig(&r);
}

static void closing_saves_what_a_cancelled_job_had_read(void **state) {
    rig r = open_rig(on(state));
    reply cancelled;
    submit(&r, plain(1), &cancelled);
    while (!cancelled.count) step(&r);
    sl_scheduler_cancel(r.scheduler, cancelled.ticket);
    assert_int_equal(count_files(*state, ""), 0);
    close_rig(&r);
    assert_int_equal(run_alone(on(state), plain(1)).reuse.from_disk, PAGES * PAGE);
}

static void damage_costs_what_lies_beyond_it_and_heals(void **state) {
    reply cold = run_alone(on(state), chat(1));
    for (sl_part_kind part = SL_PART_PAGE; part <= SL_PART_SNAPSHOT; part++) {
        int pages = part == SL_PART_PAGE ? OPENING + 1 : PAGES;
        flip_bit(piece_at(*state, part, pages).text, CHAR_BIT * SL_PIECE_HEADER_BYTES + 1000);
        reply harmed = run_alone(on(state), chat(1));
        assert_from_disk(&harmed, &cold, OPENING);
        assert_one_warning("does not match its checksum");
    }
    rig r = open_rig(on(state));
    assert_false(unlink(piece_at(*state, SL_PART_PAGE, OPENING + 2).text));
    reply robbed = run(&r, chat(1));
    close_rig(&r);
    assert_from_disk(&robbed, &cold, OPENING);
    assert_one_warning("No such file");

    reply healed = run_alone(on(state), chat(1));
    assert_from_disk(&healed, &cold, PAGES);
    assert_int_equal(warnings, 0);
}

static void failing_writes_get_one_line_and_leave_no_file(void **state) {
    rig r = open_rig(on(state));
    const size_t *bytes = r.engine->store->part_bytes;
    struct rlimit usual, low;
    assert_false(getrlimit(RLIMIT_FSIZE, &usual));
    low = (struct rlimit){SL_MAX(bytes[SL_PART_PAGE], bytes[SL_PART_SNAPSHOT]), usual.rlim_max};
    assert_false(setrlimit(RLIMIT_FSIZE, &low));
    reply first = run(&r, plain(1)), second = run(&r, plain(1));
    assert_false(setrlimit(RLIMIT_FSIZE, &usual));
    assert_same_reply(&second, &first);
    assert_one_warning("File too large");
    assert_int_equal(count_files(*state, ""), 0);
    assert_int_equal(counts_of(&r).store.bytes, 0);
    assert_int_equal(counts_of(&r).store.faults, 2);

    (void)run(&r, plain(1));
    assert_int_equal(count_files(*state, ""), PAGES + 1);
    close_rig(&r);
}

/* The courier's reads wait while a test holds this. */
static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;

/* The linker's --wrap gives these two their names. */
typedef sluice_status reader(sl_shelf, const sl_label *, void *, sluice_error *);
reader real_read __asm__("__real_sl_shelf_read");
reader held_read __asm__("__wrap_sl_shelf_read");

sluice_status held_read(sl_shelf shelf, const sl_label *label, void *body, sluice_error *error) {
    pthread_mutex_lock(&disk);
    pthread_mutex_unlock(&disk);
    return real_read(shelf, label, body, error);
}

static void a_hung_disk_is_given_up_until_it_answers(void **state) {
    reply cold = run_alone(on(state), plain(1)), replies[2];
    (void)run_alone(on(state), plain(2));
    rig r = open_rig(on(state));
    r.engine->store->patience_seconds = 0.01;
    pthread_mutex_lock(&disk);
    for (int i = 0; i < 2; i++) submit(&r, plain(1), &replies[i]); /* one fetches, one follows */
    while (!replies[0].ends || !replies[1].ends) step(&r);
    r.engine->store->patience_seconds = SL_DISK_PATIENCE_SECONDS;
    pthread_mutex_unlock(&disk);
    for (int i = 0; i < 2; i++) assert_same_reply(&replies[i], &cold);
    assert_int_equal(counts_of(&r).disk_tokens, 0);
    assert_int_equal(counts_of(&r).store.faults, 1);

    drain(&r);
    assert_int_equal(run(&r, plain(2)).reuse.from_disk, PAGES * PAGE);
    assert_one_warning("has not answered");
    close_rig(&r);
}

static void the_limit_evicts_what_was_used_longest_ago(void **state) {
    rig r = open_rig(on(state));
    for (int text = 1; text <= 2; text++) (void)run(&r, plain(text));
    (void)run(&r, plain(1));
    rig_options options = on(state);
    options.cache_bytes = (int64_t)counts_of(&r).store.bytes;
    close_rig(&r);

    (void)run_alone(options, plain(3));
    assert_int_equal(count_files(*state, ""), 2 * (PAGES + 1));
    assert_int_equal(run_alone(options, plain(1)).reuse.from_disk, PAGES * PAGE);
    options.cache_bytes /= 2;
    r = open_rig(options);
    assert_int_equal(run(&r, job_of(text_numbered(1), TOKENS + PAGE, 1)).reuse.from_disk,
                     PAGES * PAGE);
    assert_one_warning("more than the cache size");
    assert_int_equal(count_files(*state, ""), PAGES + 1);
    close_rig(&r);
}

/* Texts 0 to 2 share their first OPENING pages, and so do 3 to 5. */
static sl_job relative(int text) {
    sl_job job = chat(text / 3);
    job.prompt.ids[OPENING * PAGE + 20] += text;
    job.max_tokens = PAGE + 4; /* so that it needs a further page, and may be set aside */
    return job;
}

static void a_crowd_in_little_memory_and_disk_gets_its_lone_replies(void **state) {
    enum { TEXTS = 6, JOBS = 60 };
    static reply cold[TEXTS], replies[JOBS];
    uint64_t seed = 5;
    int first = sweep_from(0, JOBS - 6), chosen[JOBS];
    rig r = open_rig((rig_options){.slots = 3,
                                   .context = 8 * PAGE,
                                   .pool_tokens = 15 * PAGE,
                                   .snapshots = 2,
                                   .cache_dir = *state,
                                   .cache_bytes = 5 << 19});
    for (int text = 0; text < TEXTS; text++) cold[text] = run(&r, relative(text));
    for (int i = first; i < JOBS; i++) {
        chosen[i] = (int)random_below(&seed, TEXTS);
        submit(&r, relative(chosen[i]), &replies[i]);
        for (uint64_t steps = random_below(&seed, PAGE); steps; steps--) step(&r);
        if (!random_below(&seed, 4))
            sl_scheduler_cancel(r.scheduler,
                                replies[i - random_below(&seed, 1 + (i > first))].ticket);
        assert_true(counts_of(&r).store.bytes <= counts_of(&r).store.limit);
    }
    drain(&r);
    for (int i = first; i < JOBS; i++)
        if (replies[i].outcome.error.status != SLUICE_ERR_CANCELLED)
            assert_same_reply(&replies[i], &cold[chosen[i]]);
    if (!first) assert_true(counts_of(&r).disk_tokens > 0);
    assert_int_equal(warnings, 0);
    close_rig(&r);
    (void)run_alone(on(state), job_of(text_numbered(0), 1, 1));
    assert_false(warnings);
}

static sluice_status fail_to_import(sl_backend *backend, sl_part_kind kind, int index,
                                    const void *from, sluice_error *error) {
    (void)backend, (void)index, (void)from;
    return kind == SL_PART_PAGE ? SLUICE_OK : sl_fail(error, SLUICE_ERR_DEVICE, "no device");
}

static void a_device_that_fails_in_a_copy_ends_the_job(void **state) {
    (void)run_alone(on(state), plain(1));
    rig r = open_rig(on(state));
    sl_backend_ops failing = *r.engine->model->backend->ops;
    failing.import_part = fail_to_import;
    r.engine->model->backend->ops = &failing;
    reply out;
    submit(&r, plain(1), &out);
    while (sl_scheduler_step(r.scheduler, NULL) == SLUICE_OK) assert_false(out.ends);
    assert_int_equal(out.outcome.error.status, SLUICE_ERR_DEVICE);
    assert_int_equal(counts_of(&r).used_snapshots, 0);
    close_rig(&r);
    assert_int_equal(count_files(*state, ""), PAGES + 1);
}

static bool note_cached(void *user, const sluice_piece *piece, const sluice_error *failure) {
    assert_null(failure);
    *(int64_t *)user = piece->prompt_cached;
    return true;
}

static void the_library_takes_a_folder_for_a_scheduler_alone(void **state) {
    const char *path = "tests/engine/store/version-1/model.gguf";
    sluice_options options = {
        .size = sizeof options, .device = "cpu", .threads = 1, .cache_dir = *state};
    const int32_t tokens[TOKENS] = {1, 2, 3};
    sluice_request request = {
        .size = sizeof request, .tokens = tokens, .token_count = TOKENS, .max_tokens = 1};
    sluice_scheduler *scheduler;
    for (int life = 0; life < 2; life++) {
        int64_t cached = -1;
        assert_ok(sluice_scheduler_open(path, &options, &scheduler, NULL));
        assert_ok(sluice_scheduler_submit(scheduler, &request, note_cached, &cached, NULL, NULL));
        while (sluice_scheduler_busy(scheduler)) assert_ok(sluice_scheduler_step(scheduler, NULL));
        assert_int_equal(count_files(*state, ""), PAGES + 1);
        sluice_scheduler_close(scheduler);
        assert_int_equal(cached, life * PAGES * PAGE);
    }
    sluice_error error;
    assert_error(sluice_open(path, &options, &(sluice_engine *){NULL}, &error), &error,
                 SLUICE_ERR_ARGUMENT, "only a scheduler");
    options.cache_bytes = 1000;
    assert_error(sluice_scheduler_open(path, &options, &scheduler, &error), &error,
                 SLUICE_ERR_ARGUMENT, "too small");
    assert_int_equal(count_files(*state, ""), PAGES + 1);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        folder_test(each_kind_of_engine_resumes_from_its_own_files_alone),
        folder_test(only_a_deterministic_gpu_writes_for_a_deterministic_one),
        folder_test(a_turn_writes_only_its_new_pages_and_the_states_that_matter),
        folder_test(what_memory_has_evicted_comes_back),
        folder_test(pages_that_memory_has_are_not_read),
        folder_test(copies_leave_a_running_reply_its_pace),
        folder_test(requests_for_one_prefix_fetch_it_once_and_may_leave),
        folder_test(a_stored_prompt_does_not_wait_for_another_to_read_its_start),
        folder_test(closing_saves_what_a_cancelled_job_had_read),
        folder_test(damage_costs_what_lies_beyond_it_and_heals),
        folder_test(failing_writes_get_one_line_and_leave_no_file),
        folder_test(a_hung_disk_is_given_up_until_it_answers),
        folder_test(the_limit_evicts_what_was_used_longest_ago),
        folder_test(a_crowd_in_little_memory_and_disk_gets_its_lone_replies),
        folder_test(a_device_that_fails_in_a_copy_ends_the_job),
        folder_test(the_library_takes_a_folder_for_a_scheduler_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
