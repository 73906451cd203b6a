#include "engine/reasoning.h"

int32_t sl_forced_token(const sl_reasoning *reasoning) {
    const sl_reasoning_limit *limit = reasoning->limit;
    int grace = reasoning->in_call ? limit->call_grace : 0;
    bool due = reasoning->open && reasoning->spent - grace >= limit->budget;
    if (!due || reasoning->forced == (int)limit->closing.count) return SL_NO_TOKEN;
    return limit->closing.ids[reasoning->forced];
}

void sl_reasoning_follow(sl_reasoning *reasoning, int32_t token) {
    const sl_reasoning_limit *limit = reasoning->limit;
    if (sl_forced_token(reasoning) != SL_NO_TOKEN) {
        reasoning->forced++;
    } else if (reasoning->open && token != limit->close) {
        reasoning->spent++;
        if (token == limit->call_start) reasoning->in_call = true;
        if (token == limit->call_end) reasoning->in_call = false;
    } else {
        reasoning->open = !reasoning->begun && token == limit->open;
    }
    reasoning->begun = true;
}

int sl_unforced_drafts(sl_reasoning reasoning, const int32_t *drafts, int count) {
    if (sl_forced_token(&reasoning) != SL_NO_TOKEN) return 0;
    for (int i = 0; i < count; i++) {
        sl_reasoning_follow(&reasoning, drafts[i]);
        if (sl_forced_token(&reasoning) != SL_NO_TOKEN) return i;
    }
    return count;
}
