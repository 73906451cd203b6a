/* The three requests that a download makes of the hub. */
#ifndef SL_CLI_HUB_HTTP_H
#define SL_CLI_HUB_HTTP_H

#include <jansson.h>
#include <signal.h>
#include <stdint.h>

#include "base/error.h"

enum { SL_HUB_ID_BYTES = 129 };

/* One file of one commit. The etag is safe to use as a file name. */
typedef struct {
    const char *commit, *name;
    char etag[SL_HUB_ID_BYTES];
    int64_t size;
} sl_hub_file;

typedef struct sl_hub_client sl_hub_client;

/* Borrows `repo` and `cancel`. `home` is where the token file is looked for. */
sluice_status sl_hub_client_open(const char *repo, const char *home,
                                 const volatile sig_atomic_t *cancel, sl_hub_client **out,
                                 sluice_error *error);
void sl_hub_client_close(sl_hub_client *client);

/* Gets the main branch's commit, which is safe to use as a file name, and adds its files to
 * `listing` (see hub_files.h). */
sluice_status sl_hub_list(sl_hub_client *client, char commit[SL_HUB_ID_BYTES], json_t *listing,
                          sluice_error *error);

/* Fills in the etag and the size. */
sluice_status sl_hub_describe(sl_hub_client *client, sl_hub_file *file, sluice_error *error);

/* Downloads what `path` still lacks of the file. What arrives is kept for the next attempt. */
sluice_status sl_hub_download(sl_hub_client *client, const sl_hub_file *file, const char *path,
                              sluice_error *error);

#endif
