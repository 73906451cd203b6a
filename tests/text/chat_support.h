/* A small tokenizer with every byte and Qwen's markers, and replies parsed with it. */
#ifndef TESTS_TEXT_CHAT_SUPPORT_H
#define TESTS_TEXT_CHAT_SUPPORT_H

#include "text/chat.h"
#include "text/random_text.h"
#include "text/reply_parser.h"
#include "weights/drafts.h"

enum { MAX_CALLS = 64 };

/* Set by the fixtures of a group. The second has no markers but those of a turn. */
extern sl_tokenizer *chat_tokenizer, *plain_tokenizer;
int open_tokenizers(void **state);
int close_tokenizers(void **state);
/* Like the first, with these tokens too. It writes a file, so call it in a scratch folder. */
sl_tokenizer *tokenizer_with(const char *const *words, size_t count);

/* A token for each byte and each marker. A marker with "\1" inside is spelled out, without it. */
sl_tokens tokens_of(const sl_tokenizer *tokenizer, sl_string text);

/* A reply's pieces, joined. */
typedef struct {
    sl_buffer reasoning, text, names[MAX_CALLS], arguments[MAX_CALLS];
    size_t calls;
    bool in_call;
    sl_piece_kind last;
    sl_buffer story; /* all of it in order, as in "R:hm|T:so|f({})" */
} parsed;

/* A sink that fills a zeroed `parsed`, and fails the test if the pieces break their contract. */
void collect(void *context, const sl_piece *piece);
/* `options` needs no sink. */
parsed parse_tokens(sl_reply_parser_options options, const int32_t *ids, size_t count,
                    bool cut_short);
void parsed_free(parsed *reply);

#endif
