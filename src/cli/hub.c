#include "cli/hub.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/hub_cache.h"
#include "cli/hub_files.h"
#include "cli/hub_http.h"

#define NAME_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-."

enum { MAX_NAME_PART = 96 }; /* the hub's own limit */

typedef struct {
    char repo[MAX_NAME_PART + sizeof "/" + MAX_NAME_PART];
    const char *quant; /* or NULL */
    bool is_drafter;
    const volatile sig_atomic_t *cancel;
    sl_hub_cache cache;
    sl_hub_client *client; /* NULL when only the cache may be used */
} job;

/* The size of the owner's or repository's name that `text` starts with, or 0. Two dashes are what
 * separates them in the cache. */
static size_t name_part(const char *text) {
    size_t size = strspn(text, NAME_CHARACTERS);
    bool valid = size <= MAX_NAME_PART && text[0] != '.' && text[0] != '-' &&
                 !memmem(text, size, "--", 2) && !memmem(text, size, "..", 2);
    return valid ? size : 0;
}

bool sl_hub_is_name(const char *name) {
    size_t owner = name_part(name);
    if (owner == 0 || name[owner] != '/') return false;
    const char *repo = name + owner + 1, *end = repo + name_part(repo);
    return end > repo && (end[0] == '\0' || (end[0] == ':' && end[1] != '\0'));
}

static sluice_status fetch_blob(const job *j, const sl_hub_file *file, const char *blob,
                                sluice_error *error) {
    if (sl_hub_file_size(blob) == file->size) return SLUICE_OK;
    char partial[PATH_MAX];
    SL_TRY(sl_hub_path(partial, error, "%s.incomplete", blob));
    SL_TRY(sl_hub_download(j->client, file, partial, error));
    return rename(partial, blob) == 0 ? SLUICE_OK : sl_hub_fail_at(blob, error);
}

static sluice_status fetch_file(const job *j, const char *commit, const char *name,
                                const json_t *listed_size, sluice_error *error) {
    char path[PATH_MAX];
    SL_TRY(sl_hub_cache_snapshot(&j->cache, commit, name, path, error));
    int64_t size = sl_hub_file_size(path);
    if (size >= 0 && (!json_is_integer(listed_size) || size == json_integer_value(listed_size)))
        return SLUICE_OK;
    if (!j->client) return sl_hub_fail_at(path, error);

    sl_hub_file file = {.commit = commit, .name = name};
    int lock;
    SL_TRY(sl_hub_describe(j->client, &file, error));
    SL_TRY(sl_hub_cache_lock_blob(&j->cache, file.etag, j->cancel, &lock, path, error));
    sluice_status status = fetch_blob(j, &file, path, error);
    if (status == SLUICE_OK) status = sl_hub_cache_link(&j->cache, commit, name, file.etag, error);
    close(lock);
    return status;
}

static sluice_status fetch_files(const job *j, const char *commit, json_t *chosen,
                                 sluice_error *error) {
    const char *name;
    json_t *size;
    json_object_foreach(chosen, name, size) {
        SL_TRY(fetch_file(j, commit, name, size, error));
    }
    return SLUICE_OK;
}

static sluice_status choose_and_fetch(const job *j, const char *commit, json_t *listing,
                                      json_t *chosen, char path[PATH_MAX], sluice_error *error) {
    const char *gguf;
    SL_TRY(sl_hub_choose(j->repo, j->quant, j->is_drafter, listing, chosen, &gguf, error));
    SL_TRY(fetch_files(j, commit, chosen, error));
    if (json_object_get(chosen, SL_HUB_INDEX)) {
        SL_TRY(sl_hub_cache_snapshot(&j->cache, commit, SL_HUB_INDEX, path, error));
        SL_TRY(sl_hub_choose_shards(j->repo, path, listing, chosen, error));
        SL_TRY(fetch_files(j, commit, chosen, error));
    }
    return sl_hub_cache_snapshot(&j->cache, commit, gguf, path, error);
}

static sluice_status fetch_commit(const job *j, const char *commit, json_t *listing,
                                  char path[PATH_MAX], sluice_error *error) {
    json_t *chosen = json_object();
    if (!chosen) return sl_out_of_memory(error);
    sluice_status status = choose_and_fetch(j, commit, listing, chosen, path, error);
    json_decref(chosen);
    return status;
}

static sluice_status fetch_from_hub(job *j, char path[PATH_MAX], sluice_error *error) {
    SL_TRY(sl_hub_client_open(j->repo, j->cache.home, j->cancel, &j->client, error));
    char commit[SL_HUB_ID_BYTES];
    json_t *listing = json_object();
    sluice_status status =
        listing ? sl_hub_list(j->client, commit, listing, error) : sl_out_of_memory(error);
    if (status == SLUICE_OK) status = fetch_commit(j, commit, listing, path, error);
    if (status == SLUICE_OK) sl_hub_cache_set_main(&j->cache, commit);
    json_decref(listing);
    sl_hub_client_close(j->client);
    j->client = NULL;
    return status;
}

/* An older commit may hold a quant that the newest lacks, so each is tried in turn. */
static bool find_in_cache(const job *j, char path[PATH_MAX]) {
    json_t *commits = sl_hub_cache_commits(&j->cache);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(commits); i++) {
        const char *commit = json_string_value(json_array_get(commits, i));
        json_t *listing = sl_hub_cache_listing(&j->cache, commit);
        found = fetch_commit(j, commit, listing, path, NULL) == SLUICE_OK;
        json_decref(listing);
    }
    json_decref(commits);
    return found;
}

static bool is_offline(void) {
    const char *value = sl_hub_setting("HF_HUB_OFFLINE");
    for (const char **yes = (const char *[]){"1", "on", "yes", "true", NULL}; value && *yes; yes++)
        if (strcasecmp(value, *yes) == 0) return true;
    return false;
}

sluice_status sl_hub_fetch(const char *name, bool is_drafter, const volatile sig_atomic_t *cancel,
                           char path[PATH_MAX], sluice_error *error) {
    if (!sl_hub_is_name(name))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s: is not of the form owner/repo[:quant]",
                       name);
    size_t repo_size = strcspn(name, ":");
    job j = {.quant = name[repo_size] ? name + repo_size + 1 : NULL,
             .is_drafter = is_drafter,
             .cancel = cancel};
    memcpy(j.repo, name, repo_size);
    SL_TRY(sl_hub_cache_locate(&j.cache, j.repo, error));
    if (is_offline()) {
        if (find_in_cache(&j, path)) return SLUICE_OK;
        return sl_fail(error, SLUICE_ERR_IO, "%s: is not in the cache, and HF_HUB_OFFLINE is set",
                       name);
    }

    sluice_error cause;
    sluice_status status = fetch_from_hub(&j, path, &cause);
    if (status == SLUICE_OK) return SLUICE_OK;
    if (status != SLUICE_ERR_IO || !find_in_cache(&j, path))
        return sl_fail(error, status, "%s", cause.message);
    (void)fprintf(stderr, "Using the cached copy (%s)\n", cause.message);
    return SLUICE_OK;
}
