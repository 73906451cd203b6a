/* Cuts text into the words inside which tokens are merged. */
#ifndef SL_TEXT_SPLITTER_H
#define SL_TEXT_SPLITTER_H

#include "base/error.h"
#include "weights/metadata.h"

typedef enum {
    SL_SPLIT_QWEN2, /* also Qwen3 */
    SL_SPLIT_QWEN35 /* combining marks count as letters */
} sl_split_rule;

/* Finds the rule that a tokenizer.json spells as this regular expression. */
bool sl_split_rule_of_pattern(sl_string pattern, sl_split_rule *rule);

typedef struct sl_splitter sl_splitter;

sluice_status sl_splitter_open(sl_split_rule rule, sl_splitter **out, sluice_error *error);
void sl_splitter_close(sl_splitter *splitter);

typedef sluice_status sl_word_sink(void *context, sl_string word, sluice_error *error);

/* Hands `sink` each word of `text`, which must be UTF-8. The words are never empty and join to
 * the whole text. */
sluice_status sl_splitter_run(const sl_splitter *splitter, sl_string text, sl_word_sink *sink,
                              void *context, sluice_error *error);

#endif
