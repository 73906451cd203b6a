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
#define PORT "([1-5]?\\d{1,4}|6[0-4]\\d{3}|65[0-4]\\d\\d|655[0-2]\\d|6553[0-5])"
#define AUTHORITY "([\\w.~:-]+@)?[\\w.-]+(:" PORT ")?"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?-]|%" HEX HEX ")*"

const sl_format *sl_format_named(sl_string name) {
    static const sl_format formats[] = {
        {"date", "^" DATE "$", SL_UNBOUNDED},
        {"time", "^" TIME "$", SL_UNBOUNDED},
        {"date-time", "^" DATE "T" TIME "$", SL_UNBOUNDED},
        {"duration", "^P(" YEARS "(" HOURS ")?|" HOURS "|" AMOUNT "W)$", SL_UNBOUNDED},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", SL_UNBOUNDED},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$", SL_UNBOUNDED},
        {"ipv6", "^(" GROUPS("7") "|" GROUPS("0,3") "?::" GROUPS("0,2") "?)$", SL_UNBOUNDED},
        {"hostname", "^(?!.*[\\w-]{64})" LABEL "(\\." LABEL ")*$", 253},
        /* At this length no part can be too long. Counting each would take hundreds of states. */
        {"email", "^" MAILBOX "@(" LABEL "\\.)+[a-zA-Z][a-zA-Z]+$", 68},
        {"uri",
         "^([a-z][a-z0-9+.-]*://" AUTHORITY "([/?]" URI_PART ")?|file:///" URI_PART ")(#" URI_PART
         ")?$",
         SL_UNBOUNDED}};
    for (size_t i = 0; i < SL_COUNT(formats); i++)
        if (sl_string_is(name, formats[i].name)) return &formats[i];
    return NULL;
}
