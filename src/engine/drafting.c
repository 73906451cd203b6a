#include "engine/drafting.h"

#include <stdio.h>

sl_phrase sl_drafting_phrase(const sl_drafting *drafting) {
    const char *names[SL_DRAFT_SOURCES] = {"", ""};
    int count = 0;
    for (sl_draft_source source = 0; source < SL_DRAFT_SOURCES; source++)
        if (drafting->uses[source]) names[count++] = sl_draft_source_name(source);
    char length[32] = "as many tokens as pay";
    if (drafting->length)
        (void)snprintf(length, sizeof length, "%d token%s", drafting->length,
                       drafting->length == 1 ? "" : "s");
    sl_phrase phrase = {"off"};
    if (count)
        (void)snprintf(phrase.text, sizeof phrase.text, "%s%s%s, %s", names[0],
                       count > 1 ? " and " : "", names[1], length);
    return phrase;
}
