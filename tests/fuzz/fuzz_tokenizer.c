/* The input is the files that a folder's tokenizer and template come from, and a text to encode. */
#include "base/sizes.h"
#include "fuzz/readers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"tokenizer.json", "tokenizer_config.json",
                                        "generation_config.json", "chat_template.jinja"};
    sl_string input = {(const char *)data, size};
    write_files(&input, names, SL_COUNT(names));
    read_model(".", input);
    return 0;
}
