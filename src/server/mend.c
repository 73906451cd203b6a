#include "server/mend.h"

#include "text/slice.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

/* These rely on the NUL that ends a buffer. Each "mend" returns what follows the part it took. */

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF", REPLACEMENT[] = "\\ufffd", HUNDREDS[] = "e2";
static const char HIGH[] = "89abAB", LOW[] = "cdefCDEF"; /* the second digits of surrogates */

enum { ESCAPE_BYTES = sizeof REPLACEMENT - 1 };

static bool is_surrogate(const char *at, const char *half) {
    return at[0] == '\\' && at[1] == 'u' && (at[2] == 'd' || at[2] == 'D') && at[3] &&
           strchr(half, at[3]) && isxdigit((unsigned char)at[4]) && isxdigit((unsigned char)at[5]);
}

static char *mend_escape(char *at) {
    bool is_high = is_surrogate(at, HIGH);
    if (!is_high && !is_surrogate(at, LOW)) return at + (at[1] ? 2 : 1);
    char *next = at + ESCAPE_BYTES;
    if (is_high && is_surrogate(next, LOW)) return next + ESCAPE_BYTES;
    memcpy(at, REPLACEMENT, ESCAPE_BYTES);
    return next;
}

static char *mend_string(char *at) {
    for (at++; *at && *at != '"';) at = *at == '\\' ? mend_escape(at) : at + 1;
    return *at ? at + 1 : at;
}

/* Of 19 digits or more, the last two are below a double's precision, and make way for "e2". */
static char *mend_number(char *at) {
    char *end = at + strspn(at, "+-.0123456789Ee"), *end_of_integer = NULL;
    errno = 0;
    (void)strtoll(at, &end_of_integer, 10);
    if (errno == ERANGE && end_of_integer == end)
        memcpy(end - (sizeof HUNDREDS - 1), HUNDREDS, sizeof HUNDREDS - 1);
    return end;
}

void sl_mend_json(sl_buffer *text) {
    if (sl_starts_with(sl_string_of_buffer(text), sl_string_of(BYTE_ORDER_MARK)))
        memset(text->data, ' ', sizeof BYTE_ORDER_MARK - 1);
    for (char *at = text->data; at && *at;) {
        if (*at == '"')
            at = mend_string(at);
        else if (*at == '-' || isdigit((unsigned char)*at))
            at = mend_number(at);
        else
            at++;
    }
}
