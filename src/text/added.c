#include "text/added.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

static int compare_spellings(const void *a, const void *b) {
    sl_string left = ((const sl_added_token *)a)->spelling;
    sl_string right = ((const sl_added_token *)b)->spelling;
    int order = memcmp(left.data, right.data, SL_MIN(left.size, right.size));
    return order ? order : (left.size > right.size) - (left.size < right.size);
}

void sl_added_tokens_index(sl_added_tokens *added) {
    qsort(added->tokens, added->count, sizeof *added->tokens, compare_spellings);
    for (size_t i = 0; i < added->count; i++)
        added->starts_with[(uint8_t)added->tokens[i].spelling.data[0]] = true;
}

/* Among sorted tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static const sl_added_token *lower_bound(const sl_added_token *first, const sl_added_token *end,
                                         size_t depth, int byte) {
    while (first < end) {
        const sl_added_token *middle = first + (end - first) / 2;
        if (middle->spelling.size <= depth || (uint8_t)middle->spelling.data[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Narrows the sorted list a byte at a time, as one would walk a trie. */
const sl_added_token *sl_added_tokens_match(const sl_added_tokens *added, sl_string text,
                                            bool with_markers) {
    if (text.size == 0 || !added->starts_with[(uint8_t)text.data[0]]) return NULL;
    const sl_added_token *first = added->tokens, *end = first + added->count, *longest = NULL;
    for (size_t depth = 0; depth < text.size; depth++) {
        int byte = (uint8_t)text.data[depth];
        first = lower_bound(first, end, depth, byte);
        end = lower_bound(first, end, depth, byte + 1);
        if (first == end) break;
        if (first->spelling.size == depth + 1 && (with_markers || !first->is_marker))
            longest = first;
    }
    return longest;
}
