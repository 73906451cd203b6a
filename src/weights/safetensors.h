/* Safetensors files, the weights of a Hugging Face folder. */
#ifndef SL_WEIGHTS_SAFETENSORS_H
#define SL_WEIGHTS_SAFETENSORS_H

#include "weights/catalog.h"

/* Reads one file's header, adding its tensors to the catalog. */
sluice_status sl_safetensors_parse(const sl_file *file, sl_catalog *catalog, sluice_error *error);

#endif
