/* The bundled model, for the harnesses that need a tokenizer and a template. */
#ifndef TESTS_FUZZ_MODEL_H
#define TESTS_FUZZ_MODEL_H

#include "engine/checkpoint.h"
#include "fuzz/fuzz.h"
#include "text/grammar/grammar.h"

/* Opened once, with the template that `choice` picks. */
const sl_checkpoint *bundled_model(unsigned choice);

/* Of that model's tokenizer. */
const sl_lexicon *bundled_lexicon(void);

/* Appends a reply that spells `text`, whatever its bytes: a token for each marker, and one for each
 * other byte. */
void spell_bytes(sl_string text, sl_tokens *tokens);

#endif
