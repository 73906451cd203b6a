#ifndef TESTS_TEXT_RANDOM_TEXT_H
#define TESTS_TEXT_RANDOM_TEXT_H

#include "base/sizes.h"
#include "support/check.h"
#include "text/slice.h"

/* Up to `most` of the pieces, in any order and with repeats. `data` is never NULL. */
static inline sl_buffer random_text(uint64_t *seed, const char *const *pieces, size_t count,
                                    size_t most) {
    sl_buffer text = {0};
    sl_buffer_append_text(&text, "");
    for (uint64_t left = random_below(seed, most + 1); left > 0; left--)
        sl_buffer_append_text(&text, pieces[random_below(seed, count)]);
    return text;
}

#endif
