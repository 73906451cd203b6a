/* A cache folder for one test, and ways to look at its files and harm them. */
#ifndef TESTS_ENGINE_STORE_SCRATCH_H
#define TESTS_ENGINE_STORE_SCRATCH_H

#include "engine/store/piece.h"
#include "weights/drafts.h"

#include <limits.h>

/* A cmocka fixture: the state is the path of a new, empty folder. */
int make_folder(void **state);
#define folder_test(test) cmocka_unit_test_setup_teardown(test, make_folder, leave_scratch)

typedef struct {
    char text[PATH_MAX];
} file_path;

file_path path_in(const char *folder, const char *name);

/* Of the files whose names have this ending. */
int count_files(const char *folder, const char *ending);

/* The file of the one piece with that part which ends after so many pages. */
file_path piece_at(const char *folder, sl_part_kind part, int pages);

void flip_bit(const char *path, uint64_t bit);

#endif
