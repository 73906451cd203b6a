/* Sampling settings: their ranges, and their defaults for a model. */
#ifndef SL_ENGINE_SAMPLING_H
#define SL_ENGINE_SAMPLING_H

#include "backend/sampling.h"
#include "weights/source.h"

typedef struct {
    sluice_sampling thinking, answering;
    const char *warning; /* NULL, or a line for the user: the files' values were not usable */
} sl_sampling_defaults;

/* Qwen's recommendations, overridden by what the model's files give. */
sluice_status sl_sampling_defaults_read(const sl_source *source, sl_sampling_defaults *defaults,
                                        sluice_error *error);

/* Checks every setting and puts them in the back ends' form. */
sluice_status sl_sampling_from(const sluice_sampling *settings, sl_sampling *sampling,
                               sluice_error *error);

/* Differs from call to call, and is short enough to type. */
uint64_t sl_fresh_seed(void);

#endif
