/* How `bench` and `inspect` describe a model's place on a device: memory and kernels. */
#ifndef SL_CLI_SETUP_H
#define SL_CLI_SETUP_H

#include "engine/engine.h"

/* Both need the engine's checkpoint, target and plan, but no loaded weights. */
void sl_print_setup(const sluice_engine *engine);

/* An object with `device`, `context`, `kernels` and `memory`; NULL when out of memory. */
json_t *sl_setup_json(const sluice_engine *engine);

#endif
