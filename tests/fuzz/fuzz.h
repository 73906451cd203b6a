/* What every harness needs. run.py builds and runs them. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/error.h"
#include "weights/metadata.h"

#include <stdio.h>
#include <stdlib.h>

/* Unlike assert, it stays in a release build. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (condition) break;                                                                      \
        (void)fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);             \
        abort();                                                                                   \
    } while (0)

/* Each harness defines this, for libFuzzer to call. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whether a call succeeded. A failure must have left its status and a message in `error`, and
 * must not be for want of memory: no small input should ask for much. */
bool succeeded(sluice_status status, const sluice_error *error);

/* `text` must be one JSON object. */
void require_object(sl_string text);

/* Takes what comes before the next "\n--next--\n" off the front of `input`, or all that is left. */
sl_string next_part(sl_string *input);

#endif
