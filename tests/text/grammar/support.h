/* Matchers over a small tokenizer whose tokens straddle every boundary of JSON and of calls. JSON
 * in these tests uses ' for ", as in drafts.h. */
#ifndef TESTS_TEXT_GRAMMAR_SUPPORT_H
#define TESTS_TEXT_GRAMMAR_SUPPORT_H

#include "text/chat_support.h"
#include "text/grammar/grammar.h"

#define END "<|im_end|>"

/* Set by the fixtures of a group. */
extern sl_tokenizer *test_tokenizer;
extern sl_lexicon *test_lexicon;
int open_lexicon(void **state);
int close_lexicon(void **state);

/* A strict format, and a required call of the strict tool "f". The second owns its `tools`. */
sl_demands format_demands(const json_t *schema);
sl_demands call_demands(const json_t *parameters, sl_template template);

sl_matcher *matcher_for(const sl_demands *demands);
void assert_refused(const sl_demands *demands, const char *words);

/* Whether the reply is taken, byte by byte. It may be unfinished. */
bool takes(const sl_demands *demands, const char *reply);
/* The same for a reply with " as it is, cut into tokens at random. */
bool takes_any_cut(const sl_demands *demands, sl_string reply, uint64_t *seed);

/* A whole reply without its end token, drawn at random from the masks. If `checks_masks`, each is
 * compared with what the matcher takes, token by token. */
sl_tokens random_reply(const sl_demands *demands, uint64_t *seed, bool checks_masks);
/* Through the reply parser. */
parsed parse_reply(const sl_demands *demands, const sl_tokens *reply);
/* Fails the test unless the text is one JSON value. */
json_t *json_of(const sl_buffer *text);

#endif
