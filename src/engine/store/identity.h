/* Whose pieces they are: a digest of every weight, and of all else that decides a piece's bits or
 * layout. It is part of the stored format, so docs/cache.md gives it byte for byte. */
#ifndef SL_ENGINE_STORE_IDENTITY_H
#define SL_ENGINE_STORE_IDENTITY_H

#include "engine/engine.h"
#include "engine/store/piece.h"

#include <stdatomic.h>

/* Reads all of the source's tensors, on a few threads. Once `*unwanted` is set it soon returns,
 * with a digest of no use. */
sluice_status sl_digest_weights(const sl_source *source, const atomic_bool *unwanted,
                                sl_key *digest, sluice_error *error);

typedef struct {
    sl_key model, dflash; /* the second is zero without such a drafter */
} sl_digests;

/* The engine is loaded. */
sluice_status sl_identity_of(const sluice_engine *engine, const sl_digests *digests,
                             sl_key *identity, sluice_error *error);

#endif
