/* The input is a GGUF file, the second part of its set if it has one, and a text to encode. */
#include "base/sizes.h"
#include "fuzz/readers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};
    sl_string input = {(const char *)data, size};
    write_files(&input, names, SL_COUNT(names));
    read_model(names[0], input);
    return 0;
}
