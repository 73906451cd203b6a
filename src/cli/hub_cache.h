/* One repository's part of the Hugging Face cache, laid out as huggingface_hub does it:
 *
 *     models--OWNER--REPO/blobs/ETAG               a file's contents
 *     models--OWNER--REPO/snapshots/COMMIT/NAME    a relative link to its blob
 *     models--OWNER--REPO/refs/main                the commit fetched last
 *     .locks/models--OWNER--REPO/ETAG.lock         held while a blob is written
 */
#ifndef SL_CLI_HUB_CACHE_H
#define SL_CLI_HUB_CACHE_H

#include <jansson.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    char home[PATH_MAX]; /* HF_HOME, which also holds the token */
    char folder[PATH_MAX], locks[PATH_MAX];
} sl_hub_cache;

/* NULL when the variable is unset or empty. */
const char *sl_hub_setting(const char *variable);

/* Formats a path, and fails if it does not fit. */
sluice_status sl_hub_path(char path[PATH_MAX], sluice_error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Reports errno for `path`. */
sluice_status sl_hub_fail_at(const char *path, sluice_error *error);

/* -1 when there is no such file. Follows links. */
int64_t sl_hub_file_size(const char *path);

/* The word that a file starts with; empty when the file cannot be read. */
void sl_hub_read_word(const char *path, char *word, size_t capacity);

/* Only works out the paths; nothing is created until it is needed. */
sluice_status sl_hub_cache_locate(sl_hub_cache *cache, const char *repo, sluice_error *error);

/* Writes the folder of a commit's files, or with a `name` the path of one of them. */
sluice_status sl_hub_cache_snapshot(const sl_hub_cache *cache, const char *commit, const char *name,
                                    char path[PATH_MAX], sluice_error *error);

/* Waits for the blob's lock and writes the blob's path. Closing `*lock` gives the lock up. */
sluice_status sl_hub_cache_lock_blob(const sl_hub_cache *cache, const char *etag,
                                     const volatile sig_atomic_t *cancel, int *lock,
                                     char path[PATH_MAX], sluice_error *error);

sluice_status sl_hub_cache_link(const sl_hub_cache *cache, const char *commit, const char *name,
                                const char *etag, sluice_error *error);

/* Records the commit as the main branch's. A cache that cannot be written is left as it is. */
void sl_hub_cache_set_main(const sl_hub_cache *cache, const char *commit);

/* An array of the cached commits, the main branch's first. NULL when out of memory. */
json_t *sl_hub_cache_commits(const sl_hub_cache *cache);

/* The listing (see hub_files.h) of a commit's cached files. NULL when out of memory. */
json_t *sl_hub_cache_listing(const sl_hub_cache *cache, const char *commit);

#endif
