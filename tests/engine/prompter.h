/* A drafter that has been told the replies, so that a test can place anything inside an accepted
 * run. It takes the place of an engine's drafters, and its drafts count as MTP's. */
#ifndef TESTS_ENGINE_PROMPTER_H
#define TESTS_ENGINE_PROMPTER_H

#include "engine/engine.h"

/* The engine speculates. The prompter forgets all texts, and is wrong at every position that
 * `wrong_every` divides, unless that is 0. */
void use_prompter(sluice_engine *engine, int wrong_every);

/* After the end of a text, or away from all of them, it drafts nonsense. */
void tell_prompter(const int32_t *prompt, int prompt_count, const int32_t *reply, int reply_count);

#endif
