/* UTF-8 and normalization. */
#ifndef SL_TEXT_UNICODE_H
#define SL_TEXT_UNICODE_H

#include "base/buffer.h"
#include "base/error.h"
#include "weights/metadata.h"

enum { SL_UTF8_MAX_BYTES = 4 };

/* Takes the first character off `text`. Gives -1, and takes nothing, when `text` is empty or does
 * not start with a whole character. */
int32_t sl_utf8_take(sl_string *text);

/* Fails with SLUICE_ERR_ARGUMENT unless `text` is UTF-8. `name` is its subject in the message. */
sluice_status sl_utf8_check(sl_string text, const char *name, sluice_error *error);

/* Removes what Python's str.strip() does, and so Jinja's trim, from UTF-8. */
sl_string sl_trim(sl_string text);

/* Appends the NFC form of `text`, which must be UTF-8. */
sluice_status sl_append_nfc(sl_buffer *out, sl_string text, sluice_error *error);

#endif
