/* A Hugging Face folder. Links in it are followed, since the Hub's cache is made of them. */
#ifndef SL_WEIGHTS_FOLDER_H
#define SL_WEIGHTS_FOLDER_H

#include "weights/catalog.h"

/* Adds model.safetensors or, failing that, the shards that its index names, if there is one. */
sluice_status sl_folder_open(const char *folder, sl_catalog *catalog, sluice_error *error);

/* As sl_source_json and sl_source_text. */
sluice_status sl_folder_json(const char *folder, const char *name, json_t **json,
                             sluice_error *error);
sluice_status sl_folder_text(const char *folder, const char *name, sl_buffer *text,
                             sluice_error *error);

#endif
