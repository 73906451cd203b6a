/* How `bench` and `inspect` describe a model's place on a device: memory and kernels. */
#ifndef SL_CLI_SETUP_H
#define SL_CLI_SETUP_H

#include "engine/engine.h"

/* Both need the engine's checkpoint, target and plan, but no loaded weights. The kernels of an
 * imagined GPU are not known, and are left out. */
void sl_print_setup(const sluice_engine *engine);

/* An object with `device`, `context`, `kv_bits`, `kernels` and `memory`; NULL when out of memory.
 */
json_t *sl_setup_json(const sluice_engine *engine);

#endif
