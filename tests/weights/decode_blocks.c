/* decode_blocks TYPE < blocks > floats: the plain decoders, for blackbox/test_types.py. */
#include "weights/blocks.h"
#include "weights/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int decode(sl_type type) {
    float values[SL_K_VALUES];
    char bytes[1 + sizeof values], *misaligned = bytes + 1;
    while (fread(misaligned, sl_row_bytes(type, SL_K_VALUES), 1, stdin) == 1) {
        sl_decode_values(type, misaligned, SL_K_VALUES, values);
        if (fwrite(values, sizeof values, 1, stdout) != 1) return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    for (sl_type type = 0; argc == 2 && type < SL_TYPE_COUNT; type++)
        if (strcmp(argv[1], sl_types[type].name) == 0) return decode(type);
    (void)fputs("usage: decode_blocks TYPE < blocks > floats\n", stderr);
    return EXIT_FAILURE;
}
