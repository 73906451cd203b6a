/* Each pattern matches only valid values of its format, though not every rare one. */
#include "text/grammar/pattern.h"

#include "base/sizes.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" DAY "|" LEAP_YEAR "-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" MINUTE ")"
#define AMOUNT "\\d{1,6}"
#define MINUTES AMOUNT "M(" AMOUNT "S)?"
#define HOURS "T(" AMOUNT "H(" MINUTES ")?|" MINUTES "|" AMOUNT "S)"
#define MONTHS AMOUNT "M(" AMOUNT "D)?"
#define YEARS "(" AMOUNT "Y(" MONTHS ")?|" MONTHS "|" AMOUNT "D)"
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUPS(more) "(" HEX "{1,4}(:" HEX "{1,4}){" more "})"
#define LABEL "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
#define MAILBOX "[\\w+-]+(\\.[\\w+-]+)*"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?-]|%" HEX HEX ")*"

const char *sl_format_pattern(sl_string format) {
    static const struct {
        const char *name, *pattern;
    } formats[] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^P(" YEARS "(" HOURS ")?|" HOURS "|" AMOUNT "W)$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
        {"ipv6", "^(" GROUPS("7") "|" GROUPS("0,3") "?::" GROUPS("0,2") "?)$"},
        {"hostname", "^" LABEL "(\\." LABEL ")*$"},
        {"email", "^" MAILBOX "@(" LABEL "\\.)+[a-zA-Z][a-zA-Z]+$"},
        {"uri", "^[a-z]+://[a-zA-Z0-9.-]+(:\\d{1,4})?([/?]" URI_PART ")?(#" URI_PART ")?$"}};
    for (size_t i = 0; i < SL_COUNT(formats); i++)
        if (sl_string_is(format, formats[i].name)) return formats[i].pattern;
    return NULL;
}
