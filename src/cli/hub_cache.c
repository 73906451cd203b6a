#include "cli/hub_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

enum { LOCK_POLL_MICROSECONDS = 100000 };

const char *sl_hub_setting(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

sluice_status sl_hub_path(char path[PATH_MAX], sluice_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (size >= 0 && size < PATH_MAX) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "%.200s...: the path is too long", path);
}

sluice_status sl_hub_fail_at(const char *path, sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_IO, "%s: %s", path, strerror(errno));
}

int64_t sl_hub_file_size(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) ? file.st_size : -1;
}

void sl_hub_read_word(const char *path, char *word, size_t capacity) {
    word[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fgets(word, (int)capacity, file)) word[strcspn(word, " \t\r\n")] = '\0';
    (void)fclose(file);
}

/* Settings from service files and containers reach us with their ~ unexpanded. */
static sluice_status expand(char path[PATH_MAX], const char *folder, const char *below,
                            sluice_error *error) {
    if (folder[0] != '~' || (folder[1] != '/' && folder[1] != '\0'))
        return sl_hub_path(path, error, "%s%s", folder, below);
    const char *home = sl_hub_setting("HOME");
    if (!home) return sl_fail(error, SLUICE_ERR_IO, "set HOME or HF_HOME, to say where models go");
    return sl_hub_path(path, error, "%s%s%s", home, folder + 1, below);
}

static sluice_status locate_home(char home[PATH_MAX], sluice_error *error) {
    const char *given = sl_hub_setting("HF_HOME"), *caches = sl_hub_setting("XDG_CACHE_HOME");
    if (given) return expand(home, given, "", error);
    return expand(home, caches ? caches : "~/.cache", "/huggingface", error);
}

sluice_status sl_hub_cache_locate(sl_hub_cache *cache, const char *repo, sluice_error *error) {
    const char *given = sl_hub_setting("HF_HUB_CACHE");
    if (!given) given = sl_hub_setting("HUGGINGFACE_HUB_CACHE");
    sluice_status status = locate_home(cache->home, error);
    if (status != SLUICE_OK && !given) return status;
    if (status != SLUICE_OK) cache->home[0] = '\0';

    char root[PATH_MAX], name[PATH_MAX];
    SL_TRY(expand(root, given ? given : cache->home, given ? "" : "/hub", error));
    int owner = (int)strcspn(repo, "/");
    SL_TRY(sl_hub_path(name, error, "models--%.*s--%s", owner, repo, repo + owner + 1));
    SL_TRY(sl_hub_path(cache->folder, error, "%s/%s", root, name));
    return sl_hub_path(cache->locks, error, "%s/.locks/%s", root, name);
}

sluice_status sl_hub_cache_snapshot(const sl_hub_cache *cache, const char *commit, const char *name,
                                    char path[PATH_MAX], sluice_error *error) {
    return sl_hub_path(path, error, "%s/snapshots/%s%s%s", cache->folder, commit, name ? "/" : "",
                       name ? name : "");
}

static sluice_status make_parents(const char *path, sluice_error *error) {
    char folder[PATH_MAX];
    for (int size = 1; path[size]; size++) {
        if (path[size] != '/') continue;
        SL_TRY(sl_hub_path(folder, error, "%.*s", size, path));
        if (mkdir(folder, ACCESSPERMS) != 0 && errno != EEXIST)
            return sl_hub_fail_at(folder, error);
    }
    return SLUICE_OK;
}

/* On a file system without locks this returns at once. Two writers of one blob then put the same
 * bytes at the same offsets. */
static sluice_status wait_for_lock(int lock, const volatile sig_atomic_t *cancel,
                                   sluice_error *error) {
    for (bool said = false; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
         said = true) {
        if (!said) (void)fputs("Waiting for another download of the same file\n", stderr);
        if (*cancel) return sl_fail(error, SLUICE_ERR_CANCELLED, "the download was cancelled");
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return SLUICE_OK;
}

sluice_status sl_hub_cache_lock_blob(const sl_hub_cache *cache, const char *etag,
                                     const volatile sig_atomic_t *cancel, int *lock,
                                     char path[PATH_MAX], sluice_error *error) {
    char lock_path[PATH_MAX];
    SL_TRY(sl_hub_path(path, error, "%s/blobs/%s", cache->folder, etag));
    SL_TRY(sl_hub_path(lock_path, error, "%s/%s.lock", cache->locks, etag));
    SL_TRY(make_parents(path, error));
    SL_TRY(make_parents(lock_path, error));
    *lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (*lock < 0) return sl_hub_fail_at(lock_path, error);
    sluice_status status = wait_for_lock(*lock, cancel, error);
    if (status != SLUICE_OK) close(*lock);
    return status;
}

/* Files and links are made under this name and then renamed, so no reader sees half of one. */
static sluice_status draft_path(char draft[PATH_MAX], const char *path, sluice_error *error) {
    return sl_hub_path(draft, error, "%s.%d.draft", path, (int)getpid());
}

static sluice_status replace_link(const char *target, const char *path, sluice_error *error) {
    char draft[PATH_MAX];
    SL_TRY(draft_path(draft, path, error));
    if (symlink(target, draft) == 0 && rename(draft, path) == 0) return SLUICE_OK;
    sluice_status status = sl_hub_fail_at(path, error);
    unlink(draft);
    return status;
}

sluice_status sl_hub_cache_link(const sl_hub_cache *cache, const char *commit, const char *name,
                                const char *etag, sluice_error *error) {
    char path[PATH_MAX];
    SL_TRY(sl_hub_cache_snapshot(cache, commit, name, path, error));
    SL_TRY(make_parents(path, error));
    sl_buffer target = {0};
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        sl_buffer_append_text(&target, "../");
    sl_buffer_append_text(&target, "../../blobs/");
    sl_buffer_append_text(&target, etag);
    sluice_status status =
        target.failed ? sl_out_of_memory(error) : replace_link(target.data, path, error);
    sl_buffer_free(&target);
    return status;
}

static sluice_status main_path(const sl_hub_cache *cache, char path[PATH_MAX]) {
    return sl_hub_path(path, NULL, "%s/refs/main", cache->folder);
}

void sl_hub_cache_set_main(const sl_hub_cache *cache, const char *commit) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (main_path(cache, path) != SLUICE_OK || draft_path(draft, path, NULL) != SLUICE_OK ||
        make_parents(path, NULL) != SLUICE_OK)
        return;
    FILE *file = fopen(draft, "we");
    if (!file) return;
    bool written = fputs(commit, file) >= 0;
    if (fclose(file) != 0 || !written || rename(draft, path) != 0) unlink(draft);
}

json_t *sl_hub_cache_commits(const sl_hub_cache *cache) {
    char path[PATH_MAX], main_commit[NAME_MAX] = "";
    if (main_path(cache, path) == SLUICE_OK)
        sl_hub_read_word(path, main_commit, sizeof main_commit);
    json_t *commits = json_array();
    DIR *snapshots =
        sl_hub_cache_snapshot(cache, "", NULL, path, NULL) == SLUICE_OK ? opendir(path) : NULL;
    if (!snapshots) return commits;
    for (const struct dirent *entry; (entry = readdir(snapshots));) {
        size_t at = strcmp(entry->d_name, main_commit) == 0 ? 0 : json_array_size(commits);
        if (entry->d_name[0] != '.') json_array_insert_new(commits, at, json_string(entry->d_name));
    }
    closedir(snapshots);
    return commits;
}

json_t *sl_hub_cache_listing(const sl_hub_cache *cache, const char *commit) {
    char path[PATH_MAX];
    json_t *listing = json_object();
    if (sl_hub_cache_snapshot(cache, commit, NULL, path, NULL) != SLUICE_OK) return listing;
    FTS *walk = fts_open((char *[]){path, NULL}, FTS_LOGICAL, NULL);
    if (!walk) return listing;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            json_object_set_new(listing, entry->fts_path + strlen(path) + 1, json_null());
    fts_close(walk);
    return listing;
}
