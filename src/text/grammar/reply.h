/* The grammar of an answer: its JSON or its calls, and its end. */
#ifndef SL_TEXT_GRAMMAR_REPLY_H
#define SL_TEXT_GRAMMAR_REPLY_H

#include "text/grammar/lexicon.h"
#include "text/grammar/rules.h"

typedef struct {
    bool is_prose; /* the answer is free until a call begins */
    /* Otherwise these give it, from the start of the reply and from the end of the thinking. */
    sl_rule_id answer, answer_after_thinking;
    sl_rule_id calls; /* from just after the first <tool_call> */
} sl_reply_rules;

bool sl_demands_anything(const sl_demands *demands);

/* Fills a zeroed grammar, which needs releasing whether or not this succeeds. */
sluice_status sl_compile_reply(const sl_lexicon *lexicon, const sl_demands *demands,
                               sl_grammar *grammar, sl_reply_rules *rules, sluice_error *error);

#endif
