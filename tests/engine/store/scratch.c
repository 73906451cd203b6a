#include "engine/store/scratch.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

int make_folder(void **state) {
    const char *parent = getenv("TMPDIR");
    *state = strdup(path_in(parent ? parent : "/tmp", "sluice-test-XXXXXX").text);
    return *state && mkdtemp(*state) ? 0 : -1;
}

file_path path_in(const char *folder, const char *name) {
    file_path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) < PATH_MAX);
    return path;
}

static glob_t files_ending(const char *folder, const char *ending) {
    char pattern[NAME_MAX];
    (void)snprintf(pattern, sizeof pattern, "*%s", ending);
    glob_t found = {0};
    (void)glob(path_in(folder, pattern).text, 0, NULL, &found);
    return found;
}

int count_files(const char *folder, const char *ending) {
    glob_t found = files_ending(folder, ending);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

static sl_label label_in(const char *path) {
    uint8_t header[SL_PIECE_HEADER_BYTES];
    int file = open(path, O_RDONLY);
    assert_int_equal(read(file, header, sizeof header), sizeof header);
    sl_label label;
    assert_false(sl_header_read(header, (uint64_t)lseek(file, 0, SEEK_END), &label, NULL));
    close(file);
    return label;
}

file_path piece_at(const char *folder, sl_part_kind part, int pages) {
    glob_t found = files_ending(folder, part == SL_PART_PAGE ? ".page" : ".state");
    file_path path = {""};
    int matches = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        sl_label label = label_in(found.gl_pathv[i]);
        if ((int)label.pages != pages) continue;
        path = path_in(folder, sl_name_of(&label).text);
        matches++;
    }
    globfree(&found);
    assert_int_equal(matches, 1);
    return path;
}

void flip_bit(const char *path, uint64_t bit) {
    int file = open(path, O_RDWR);
    uint8_t byte = 0;
    assert_int_equal(pread(file, &byte, 1, (off_t)(bit / CHAR_BIT)), 1);
    byte ^= 1 << bit % CHAR_BIT;
    assert_int_equal(pwrite(file, &byte, 1, (off_t)(bit / CHAR_BIT)), 1);
    close(file);
}
