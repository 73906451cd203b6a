#include "engine/store/shelf.h"

#include "base/sizes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char UNFINISHED[] = "sluice-unfinished.tmp";
static const int64_t NANOSECONDS = 1000000000;

static sluice_status system_failure(const char *name, sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_IO, "%s: %s", name, strerror(errno));
}

/* The folder */

static sluice_status make_folders(const char *path, sluice_error *error) {
    char *start = strdup(path);
    if (!start) return sl_out_of_memory(error);
    for (char *slash = start; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(start, S_IRWXU); /* what matters shows in the last */
        *slash = '/';
    }
    free(start);
    if (mkdir(path, S_IRWXU) == 0 || errno == EEXIST) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "%s: the cache folder cannot be made: %s", path,
                   strerror(errno));
}

static sluice_status claim(int folder, const char *path, sluice_error *error) {
    struct stat status;
    if (folder < 0 || fstat(folder, &status) != 0) return system_failure(path, error);
    if (status.st_uid != geteuid())
        return sl_fail(error, SLUICE_ERR_IO, "%s: the cache folder belongs to another user", path);
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return sl_fail(error, SLUICE_ERR_IO,
                       "%s: others can write to the cache folder; use chmod 700, or another folder",
                       path);
    if (faccessat(folder, ".", W_OK | X_OK, AT_EACCESS) != 0) return system_failure(path, error);
    if (flock(folder, LOCK_EX | LOCK_NB) == 0) return SLUICE_OK;
    if (errno == EWOULDBLOCK)
        return sl_fail(error, SLUICE_ERR_IO,
                       "%s: the cache folder is in use; give each server one of its own", path);
    return sl_fail(error, SLUICE_ERR_IO, "%s: the cache folder cannot be locked: %s", path,
                   strerror(errno));
}

sluice_status sl_shelf_open(const char *path, sl_shelf *shelf, sluice_error *error) {
    shelf->folder = -1;
    if (!*path) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the cache folder's name is empty");
    SL_TRY(make_folders(path, error));
    shelf->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    sluice_status status = claim(shelf->folder, path, error);
    if (status != SLUICE_OK) sl_shelf_close(shelf);
    return status;
}

void sl_shelf_close(sl_shelf *shelf) {
    if (shelf->folder >= 0) close(shelf->folder);
    shelf->folder = -1;
}

/* Files */

typedef enum { ABSENT, OURS, FOREIGN } ownership;

static ownership look_at(sl_shelf shelf, const char *name, struct stat *status) {
    if (fstatat(shelf.folder, name, status, AT_SYMLINK_NOFOLLOW) != 0) return ABSENT;
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() ? OURS : FOREIGN;
}

static void remove_ours(sl_shelf shelf, const char *name) {
    struct stat status;
    if (look_at(shelf, name, &status) == OURS) (void)unlinkat(shelf.folder, name, 0);
}

void sl_shelf_remove(sl_shelf shelf, const sl_label *label) {
    remove_ours(shelf, sl_name_of(label).text);
}

static int64_t nanoseconds_of(struct timespec time) {
    return SL_MIN(SL_MAX(time.tv_sec, 0), INT64_MAX / NANOSECONDS - 1) * NANOSECONDS + time.tv_nsec;
}

int64_t sl_time_of_use(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds_of(now);
}

static void set_time(sl_shelf shelf, const char *name, int64_t used) {
    struct timespec time = {used / NANOSECONDS, used % NANOSECONDS};
    struct stat status;
    if (look_at(shelf, name, &status) == OURS)
        (void)utimensat(shelf.folder, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
}

void sl_shelf_touch(sl_shelf shelf, const sl_label *label, int64_t used) {
    set_time(shelf, sl_name_of(label).text, used);
}

/* Writing */

static bool write_all(int file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t more = write(file, (const char *)bytes + done, size - done);
        if (more < 0 && errno != EINTR) return false;
        if (more > 0) done += (size_t)more;
    }
    return true;
}

/* There is no fsync: what a power cut leaves of a piece fails its checksum. */
static sluice_status write_unfinished(sl_shelf shelf, const sl_label *label, const void *body,
                                      const char *name, sluice_error *error) {
    uint8_t header[SL_PIECE_HEADER_BYTES];
    sl_header_write(label, body, header);
    int file = openat(shelf.folder, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (file < 0) return system_failure(UNFINISHED, error);
    bool written = write_all(file, header, sizeof header) && write_all(file, body, label->bytes);
    sluice_status status = written ? SLUICE_OK : system_failure(name, error);
    return close(file) == 0 || !written ? status : system_failure(name, error);
}

sluice_status sl_shelf_write(sl_shelf shelf, const sl_label *label, const void *body, int64_t used,
                             sluice_error *error) {
    sl_piece_name name = sl_name_of(label);
    if (look_at(shelf, name.text, &(struct stat){0}) == FOREIGN)
        return sl_fail(error, SLUICE_ERR_IO, "%s: something else has this name", name.text);
    sluice_status status = write_unfinished(shelf, label, body, name.text, error);
    if (status == SLUICE_OK) {
        set_time(shelf, UNFINISHED, used);
        if (renameat(shelf.folder, UNFINISHED, shelf.folder, name.text) == 0) return SLUICE_OK;
        status = system_failure(name.text, error);
    }
    remove_ours(shelf, UNFINISHED);
    return status;
}

/* Reading. Messages read on from the file's name. */

static sluice_status read_all(int file, void *bytes, size_t size, sluice_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t more = read(file, (char *)bytes + done, size - done);
        if (more == 0) return sl_fail(error, SLUICE_ERR_FORMAT, "is cut off");
        if (more < 0 && errno != EINTR)
            return sl_fail(error, SLUICE_ERR_IO, "cannot be read: %s", strerror(errno));
        if (more > 0) done += (size_t)more;
    }
    return SLUICE_OK;
}

/* With a `body`, the file must hold the piece that `*label` describes. */
static sluice_status read_open_file(int file, const char *name, sl_label *label, void *body,
                                    sluice_error *error) {
    uint8_t header[SL_PIECE_HEADER_BYTES];
    struct stat status;
    sl_label found;
    if (file < 0 || fstat(file, &status) != 0)
        return sl_fail(error, SLUICE_ERR_IO, "cannot be read: %s", strerror(errno));
    SL_TRY(read_all(file, header, sizeof header, error));
    SL_TRY(sl_header_read(header, (uint64_t)status.st_size, &found, error));
    if (!body) *label = found;
    if (memcmp(&found, label, sizeof found) != 0 || strcmp(sl_name_of(label).text, name) != 0)
        return sl_fail(error, SLUICE_ERR_FORMAT, "holds another piece than its name says");
    if (!body) return SLUICE_OK;
    SL_TRY(read_all(file, body, label->bytes, error));
    return sl_body_check(header, body, error);
}

static sluice_status read_file(sl_shelf shelf, const char *name, sl_label *label, void *body,
                               sluice_error *error) {
    /* A named pipe in its place would block. */
    int file = openat(shelf.folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    sluice_error why;
    sluice_status status = read_open_file(file, name, label, body, &why);
    if (file >= 0) close(file);
    return status == SLUICE_OK ? status : sl_fail(error, status, "%s %s", name, why.message);
}

sluice_status sl_shelf_read(sl_shelf shelf, const sl_label *label, void *body,
                            sluice_error *error) {
    sl_label wanted = *label;
    return read_file(shelf, sl_name_of(label).text, &wanted, body, error);
}

/* Returns whether the file is ours. */
static bool add_to_stock(sl_shelf shelf, const char *name, sl_stock *stock) {
    bool unfinished = strcmp(name, UNFINISHED) == 0;
    struct stat status;
    if (!(unfinished || sl_is_piece_name(name)) || look_at(shelf, name, &status) != OURS)
        return false;
    sl_shelved piece = {.used = nanoseconds_of(status.st_mtim)};
    if (unfinished) {
        sl_error_set(&stock->why, SLUICE_ERR_FORMAT, "a write was cut short");
    } else if (read_file(shelf, name, &piece.label, NULL, &stock->why) == SLUICE_OK) {
        sl_buffer_append(&stock->pieces, &piece, sizeof piece);
        return true;
    }
    remove_ours(shelf, name);
    stock->removed++;
    return true;
}

sluice_status sl_shelf_take_stock(sl_shelf shelf, sl_stock *stock, sluice_error *error) {
    int folder = openat(shelf.folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        sluice_status status = system_failure("the cache folder cannot be listed", error);
        if (folder >= 0) close(folder);
        return status;
    }
    bool all_ours = true;
    for (const struct dirent *item; (item = readdir(listing));)
        if (strcmp(item->d_name, ".") != 0 && strcmp(item->d_name, "..") != 0)
            all_ours &= add_to_stock(shelf, item->d_name, stock);
    closedir(listing);
    /* Even a name can confirm a guessed prompt. A folder with other uses is left as it is. */
    if (all_ours) (void)fchmod(shelf.folder, S_IRWXU);
    return stock->pieces.failed ? sl_out_of_memory(error) : SLUICE_OK;
}
