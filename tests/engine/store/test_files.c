/* The files of a cache folder: what is read back, what is refused, and what is left alone. */
#include "engine/store/scratch.h"
#include "engine/store/shelf.h"

#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 600, TRIALS = 400, VERSION_AT = 12 };

typedef struct {
    sl_label label;
    uint8_t body[MOST_BYTES];
    file_path path;
} piece;

static sluice_error error;

static sl_shelf open_shelf(const char *folder) {
    sl_shelf shelf;
    if (sl_shelf_open(folder, &shelf, &error)) fail_msg("%s", error.message);
    return shelf;
}

static void fill(uint64_t *seed, void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)bytes)[i] = (uint8_t)random_bits(seed);
}

static piece random_piece(uint64_t *seed, const char *folder) {
    piece made;
    fill(seed, &made, sizeof made);
    made.label.kind = SL_PLAIN_PAGE + (uint32_t)random_below(seed, SL_STATE);
    made.label.pages |= 1;
    made.label.bytes = 1 + random_below(seed, MOST_BYTES);
    made.path = path_in(folder, sl_name_of(&made.label).text);
    return made;
}

static piece written_piece(uint64_t *seed, sl_shelf shelf, const char *folder) {
    piece made = random_piece(seed, folder);
    assert_false(sl_shelf_write(shelf, &made.label, made.body, 1234567890123, NULL));
    return made;
}

/* The body has just the room that it needs, so that a sanitizer sees any overrun. */
static sluice_status read_back(sl_shelf shelf, const piece *wanted) {
    void *body = must_allocate(wanted->label.bytes, 1);
    sluice_status status = sl_shelf_read(shelf, &wanted->label, body, &error);
    if (status == SLUICE_OK) assert_memory_equal(body, wanted->body, wanted->label.bytes);
    free(body);
    return status;
}

/* Returns the number of sound pieces. */
static size_t take_stock(sl_shelf shelf, int removed) {
    sl_stock stock = {0};
    assert_false(sl_shelf_take_stock(shelf, &stock, NULL));
    assert_int_equal(stock.removed, removed);
    size_t count = stock.pieces.size / sizeof(sl_shelved);
    sl_buffer_free(&stock.pieces);
    return count;
}

static mode_t mode_of(const char *path) {
    struct stat status;
    assert_false(lstat(path, &status));
    return status.st_mode;
}

static void a_piece_comes_back_and_only_its_owner_can_read_it(void **state) {
    uint64_t seed = 1;
    file_path folder = path_in(*state, "new/cache/");
    mode_t mask = umask(0);
    sl_shelf shelf = open_shelf(folder.text);
    piece made = written_piece(&seed, shelf, folder.text);
    umask(mask);
    assert_int_equal(mode_of(folder.text), S_IFDIR | 0700);
    assert_int_equal(mode_of(made.path.text), S_IFREG | 0600);
    assert_false(read_back(shelf, &made));

    sl_shelf_touch(shelf, &made.label, 77000000000);
    sl_stock stock = {0};
    assert_false(sl_shelf_take_stock(shelf, &stock, NULL));
    assert_int_equal(stock.pieces.size, sizeof(sl_shelved));
    assert_memory_equal(stock.pieces.data, (&(sl_shelved){made.label, 77000000000}),
                        sizeof(sl_shelved));
    sl_buffer_free(&stock.pieces);
    sl_shelf_close(&shelf);
}

static void every_flipped_bit_is_noticed(void **state) {
    uint64_t seed = 2;
    sl_shelf shelf = open_shelf(*state);
    piece made = written_piece(&seed, shelf, *state);
    for (uint64_t bit = 0; bit < CHAR_BIT * (SL_PIECE_HEADER_BYTES + made.label.bytes); bit++) {
        flip_bit(made.path.text, bit);
        assert_int_not_equal(read_back(shelf, &made), SLUICE_OK);
        flip_bit(made.path.text, bit);
    }
    assert_false(read_back(shelf, &made));
    sl_shelf_close(&shelf);
}

static void harm(uint64_t *seed, const piece *made, const char *folder, sl_shelf shelf) {
    uint64_t size = SL_PIECE_HEADER_BYTES + made->label.bytes;
    uint8_t noise[SL_PIECE_HEADER_BYTES + MOST_BYTES];
    sl_buffer bytes = {0};
    switch (random_below(seed, 5)) {
    case 0:
        assert_false(truncate(made->path.text, (off_t)random_below(seed, size)));
        break;
    case 1:
        assert_false(truncate(made->path.text, (off_t)(size + 1 + random_below(seed, 1 << 20))));
        break;
    case 2:
        flip_bit(made->path.text, random_below(seed, (uint64_t)CHAR_BIT * SL_PIECE_HEADER_BYTES));
        break;
    case 3:
        fill(seed, noise, size);
        sl_buffer_append(&bytes, noise, size);
        save(made->path.text, bytes);
        break;
    default:
        assert_false(rename(written_piece(seed, shelf, folder).path.text, made->path.text));
    }
}

static void a_harmed_file_is_refused_by_name_and_removed_at_the_next_start(void **state) {
    sl_shelf shelf = open_shelf(*state);
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        uint64_t seed = trial << 32;
        piece made = written_piece(&seed, shelf, *state);
        harm(&seed, &made, *state, shelf);
        assert_int_not_equal(read_back(shelf, &made), SLUICE_OK);
        assert_non_null(strstr(error.message, sl_name_of(&made.label).text));
        assert_int_equal(take_stock(shelf, 1), 0);
        assert_int_equal(count_files(*state, ""), 0);
    }
    sl_shelf_close(&shelf);
}

static void a_later_version_is_named(void **state) {
    uint64_t seed = 3;
    sl_shelf shelf = open_shelf(*state);
    piece made = written_piece(&seed, shelf, *state);
    flip_bit(made.path.text, CHAR_BIT * VERSION_AT + 1);
    assert_error(read_back(shelf, &made), &error, SLUICE_ERR_UNSUPPORTED, "format version 3");
    sl_shelf_close(&shelf);
}

static void what_is_not_ours_is_neither_used_nor_harmed(void **state) {
    uint64_t seed = 4;
    sl_shelf shelf = open_shelf(*state);
    piece linked = written_piece(&seed, shelf, *state), pipe = random_piece(&seed, *state),
          folder = random_piece(&seed, *state);
    file_path target = path_in(*state, "sluice-notes.page");
    assert_false(rename(linked.path.text, target.text));
    assert_false(symlink(target.text, linked.path.text));
    assert_false(mkfifo(pipe.path.text, 0600));
    assert_false(mkdir(folder.path.text, 0700));
    assert_false(symlink(target.text, path_in(*state, "sluice-unfinished.tmp").text));
    assert_false(chmod(*state, 0755));

    assert_int_equal(take_stock(shelf, 0), 0);
    const piece *const impostors[] = {&linked, &pipe, &folder};
    for (int i = 0; i < 3; i++) {
        assert_int_not_equal(read_back(shelf, impostors[i]), SLUICE_OK);
        assert_true(sl_shelf_write(shelf, &impostors[i]->label, impostors[i]->body, 0, NULL));
        sl_shelf_remove(shelf, &impostors[i]->label);
    }
    piece other = random_piece(&seed, *state);
    assert_true(sl_shelf_write(shelf, &other.label, other.body, 0, NULL));
    assert_int_equal(count_files(*state, ""), 5);
    assert_int_equal(mode_of(*state), S_IFDIR | 0755);
    assert_false(rename(target.text, linked.path.text));
    assert_false(read_back(shelf, &linked));
    sl_shelf_close(&shelf);
}

static void assert_refused(const char *folder, const char *words) {
    sl_shelf shelf;
    assert_error(sl_shelf_open(folder, &shelf, &error), &error, SLUICE_ERR_IO, words);
    assert_non_null(strstr(error.message, folder));
}

static void an_unsafe_or_busy_folder_is_refused(void **state) {
    sl_shelf first = open_shelf(*state);
    assert_refused(*state, "is in use");
    sl_shelf_close(&first);
    assert_false(chmod(*state, 0770));
    assert_refused(*state, "others can write");
    assert_false(chmod(*state, 01707));
    assert_refused(*state, "others can write");
    save(path_in(*state, "file").text, text_bytes("text"));
    assert_refused(path_in(*state, "file").text, "Not a directory");
    assert_refused(path_in(*state, "file/cache").text, "cannot be made");
}

static void another_users_folder_is_refused(void **state) {
    if (chown(*state, geteuid() + 1, (gid_t)-1) != 0) skip();
    assert_refused(*state, "belongs to another user");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(a_piece_comes_back_and_only_its_owner_can_read_it),
        folder_test(every_flipped_bit_is_noticed),
        folder_test(a_harmed_file_is_refused_by_name_and_removed_at_the_next_start),
        folder_test(a_later_version_is_named),
        folder_test(what_is_not_ours_is_neither_used_nor_harmed),
        folder_test(an_unsafe_or_busy_folder_is_refused),
        folder_test(another_users_folder_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
