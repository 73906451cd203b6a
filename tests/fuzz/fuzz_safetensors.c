/* The input is a folder's configuration and its weights, in one file or in two shards. */
#include "base/sizes.h"
#include "fuzz/readers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {
        "config.json", "model.safetensors", "model.safetensors.index.json",
        "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"};
    sl_string input = {(const char *)data, size};
    write_files(&input, names, SL_COUNT(names));
    read_model(".", input);
    return 0;
}
