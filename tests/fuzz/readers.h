/* Reads a model's files as the engine does, and checks whatever the readers accept. */
#ifndef TESTS_FUZZ_READERS_H
#define TESTS_FUZZ_READERS_H

#include "fuzz/files.h"

/* Describes the model at `path` and decodes its matrices; opens its tokenizer, and encodes `text`
 * alone and as a chat. */
void read_model(const char *path, sl_string text);

#endif
