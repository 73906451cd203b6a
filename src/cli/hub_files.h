/* Which files of a repository make up the model that was asked for.
 *
 * A listing is a JSON object from each file's name to its size, or to null where that is unknown.
 * The chosen names are added to `chosen`, another listing, in the order to fetch them. */
#ifndef SL_CLI_HUB_FILES_H
#define SL_CLI_HUB_FILES_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define SL_HUB_INDEX "model.safetensors.index.json"

/* `quant` may be NULL. Sets `*gguf` to the name of the file to open, borrowed from the listing, or
 * to NULL for a folder. Of a sharded folder it chooses the index, but not yet the shards. */
sluice_status sl_hub_choose(const char *repo, const char *quant, bool is_drafter, json_t *listing,
                            json_t *chosen, const char **gguf, sluice_error *error);

/* Chooses the shards that the downloaded index names. */
sluice_status sl_hub_choose_shards(const char *repo, const char *index_path, json_t *listing,
                                   json_t *chosen, sluice_error *error);

#endif
