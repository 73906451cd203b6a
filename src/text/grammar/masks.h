/* Finds the tokens that a position allows. Outside strings few do, and a search of the trie ends
 * early. Inside, the lexicon's sets answer for all but the special tokens, and the result is kept.
 */
#ifndef SL_TEXT_GRAMMAR_MASKS_H
#define SL_TEXT_GRAMMAR_MASKS_H

#include "text/grammar/lexicon.h"
#include "text/grammar/machine.h"

enum { SL_KEPT_SETS = 32 };

/* Sets of tokens by the hash of what they were made from. The one unused for longest makes way. */
typedef struct {
    uint32_t *sets;
    uint64_t hashes[SL_KEPT_SETS], last_used[SL_KEPT_SETS], clock;
} sl_set_cache;

typedef struct {
    const sl_lexicon *lexicon;
    sl_machine *machine;
    sl_set_cache by_position, by_state;
} sl_masker;

/* For a zeroed masker, which needs releasing whether or not this succeeds. */
bool sl_masker_init(sl_masker *masker, const sl_lexicon *lexicon, sl_machine *machine);
void sl_masker_release(sl_masker *masker);

void sl_masker_fill(sl_masker *masker, const sl_position *position, uint32_t *mask);

#endif
