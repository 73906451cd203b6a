/* An input becomes a model's files, in the working folder.
 *
 * Two shorthands keep mutations on the bytes that matter. A part that ends in "--fill--" and three
 * bytes goes on with that many bytes of tensor data. One that begins with "--size--" begins instead
 * with the size of the rest, without the filling, as a safetensors file does. */
#ifndef TESTS_FUZZ_FILES_H
#define TESTS_FUZZ_FILES_H

#include "fuzz/fuzz.h"

/* Takes a part off `input` for each name. An empty part means that there is no such file. */
void write_files(sl_string *input, const char *const *names, size_t count);

#endif
