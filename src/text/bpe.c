#include "text/bpe.h"

#include <stdlib.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "text/slice.h"
#include "text/unicode.h"

/* GPT-2's alphabet spells a printable Latin-1 byte as itself. The others, in order, take the code
 * points from 256 on: bytes 0 to 32, then 127 to 160, then the soft hyphen. */
enum {
    BYTE_VALUES = 256,
    NO_BREAK_SPACE = 160,
    SOFT_HYPHEN = 173,
    DELETE = 127,
    LETTER_OF_NUL = BYTE_VALUES,
    LETTER_OF_DELETE = LETTER_OF_NUL + ' ' + 1,
    LETTER_OF_SOFT_HYPHEN = LETTER_OF_DELETE + NO_BREAK_SPACE - DELETE + 1
};

/* Both hash tables probe linearly and are at most half full. */
struct sl_bpe {
    int32_t bytes[BYTE_VALUES];
    size_t mask;
    sl_merge merges[]; /* rank 0 marks a free slot */
};

/* Finds ids by spelling. It is needed only while the merges are being resolved. */
typedef struct {
    const sl_spelled_token *tokens;
    const sl_spelled_token **slots;
    size_t mask;
} spelling_index;

static int32_t letter_of(int byte) {
    if (byte <= ' ') return LETTER_OF_NUL + byte;
    if (byte >= DELETE && byte <= NO_BREAK_SPACE) return LETTER_OF_DELETE + byte - DELETE;
    return byte == SOFT_HYPHEN ? LETTER_OF_SOFT_HYPHEN : byte;
}

/* -1 for a character outside the alphabet. */
static int byte_of(int32_t letter) {
    if (letter < 0 || letter > LETTER_OF_SOFT_HYPHEN) return -1;
    if (letter == LETTER_OF_SOFT_HYPHEN) return SOFT_HYPHEN;
    if (letter >= LETTER_OF_DELETE) return letter - LETTER_OF_DELETE + DELETE;
    if (letter >= LETTER_OF_NUL) return letter - LETTER_OF_NUL;
    return letter_of(letter) == letter ? letter : -1;
}

void sl_bpe_append_bytes(sl_buffer *bytes, sl_string spelling) {
    uint8_t decoded[SL_MAX_SPELLING_BYTES];
    size_t size = 0;
    for (sl_string rest = spelling; rest.size > 0;) {
        int byte = byte_of(sl_utf8_take(&rest));
        if (byte < 0 || size == sizeof decoded) { /* like the reference, take it literally */
            sl_buffer_append(bytes, spelling.data, spelling.size);
            return;
        }
        decoded[size++] = (uint8_t)byte;
    }
    sl_buffer_append(bytes, decoded, size);
}

static size_t slots_for(size_t entries) {
    size_t slots = 2;
    while (slots < 2 * entries) slots *= 2;
    return slots;
}

static const sl_spelled_token **spelling_slot(const spelling_index *index, sl_string spelling) {
    size_t at = XXH3_64bits(spelling.data, spelling.size) & index->mask;
    while (index->slots[at] && !sl_strings_equal(index->slots[at]->spelling, spelling))
        at = (at + 1) & index->mask;
    return &index->slots[at];
}

static int32_t id_of(const spelling_index *index, sl_string spelling) {
    const sl_spelled_token *token = *spelling_slot(index, spelling);
    return token ? (int32_t)(token - index->tokens) : -1;
}

static size_t merge_slot(const sl_bpe *bpe, int32_t left, int32_t right) {
    const uint64_t golden_ratio = 0x9E3779B97F4A7C15u;
    size_t at =
        (((uint64_t)left * SL_MAX_VOCABULARY + (uint64_t)right) * golden_ratio >> 32) & bpe->mask;
    while (bpe->merges[at].rank && (bpe->merges[at].left != left || bpe->merges[at].right != right))
        at = (at + 1) & bpe->mask;
    return at;
}

static void index_tokens(const spelling_index *index, size_t count) {
    for (const sl_spelled_token *token = index->tokens; token < index->tokens + count; token++) {
        if (token->kind == SL_TOKEN_UNUSED || token->spelling.size == 0) continue;
        const sl_spelled_token **slot = spelling_slot(index, token->spelling);
        if (!*slot) *slot = token;
    }
}

static void resolve_bytes(sl_bpe *bpe, const spelling_index *index) {
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        uint8_t letter[SL_UTF8_MAX_BYTES];
        size_t size = (size_t)utf8proc_encode_char(letter_of(byte), letter);
        bpe->bytes[byte] = id_of(index, (sl_string){(const char *)letter, size});
    }
}

static bool resolve_merge(sl_bpe *bpe, const spelling_index *index, sl_spelled_merge spelled,
                          uint32_t rank) {
    char joined[SL_MAX_SPELLING_BYTES];
    size_t size = spelled.left.size + spelled.right.size;
    sl_merge merge = {id_of(index, spelled.left), id_of(index, spelled.right), .rank = rank};
    if (merge.left < 0 || merge.right < 0 || size > sizeof joined) return false;
    memcpy(joined, spelled.left.data, spelled.left.size);
    memcpy(joined + spelled.left.size, spelled.right.data, spelled.right.size);
    merge.merged = id_of(index, (sl_string){joined, size});
    bpe->merges[merge_slot(bpe, merge.left, merge.right)] = merge;
    return merge.merged >= 0;
}

static sluice_status resolve(sl_bpe *bpe, const spelling_index *index,
                             const sl_vocabulary *vocabulary, const char *path,
                             sluice_error *error) {
    index_tokens(index, vocabulary->token_count);
    resolve_bytes(bpe, index);
    for (uint32_t i = 0; i < vocabulary->merge_count; i++) {
        sl_spelled_merge merge = vocabulary->merges[i];
        if (!resolve_merge(bpe, index, merge, i + 1))
            return sl_fail(error, SLUICE_ERR_FORMAT,
                           "%s: the merge \"%.*s %.*s\" needs a token that the vocabulary lacks",
                           path, SL_QUOTED(merge.left), SL_QUOTED(merge.right));
    }
    return SLUICE_OK;
}

sluice_status sl_bpe_open(const sl_vocabulary *vocabulary, const char *path, sl_bpe **out,
                          sluice_error *error) {
    size_t token_slots = slots_for(vocabulary->token_count);
    size_t merge_slots = slots_for(vocabulary->merge_count);
    spelling_index index = {vocabulary->tokens, calloc(token_slots, sizeof(sl_spelled_token *)),
                            token_slots - 1};
    sl_bpe *bpe = calloc(1, sizeof *bpe + merge_slots * sizeof(sl_merge));
    if (bpe) bpe->mask = merge_slots - 1;
    sluice_status status = bpe && index.slots ? resolve(bpe, &index, vocabulary, path, error)
                                              : sl_out_of_memory(error);
    free(index.slots);
    if (status != SLUICE_OK) free(bpe);
    *out = status == SLUICE_OK ? bpe : NULL;
    return status;
}

void sl_bpe_close(sl_bpe *bpe) {
    free(bpe);
}

int32_t sl_bpe_byte(const sl_bpe *bpe, uint8_t byte) {
    return bpe->bytes[byte];
}

const sl_merge *sl_bpe_merge(const sl_bpe *bpe, int32_t left, int32_t right) {
    const sl_merge *merge = &bpe->merges[merge_slot(bpe, left, right)];
    return merge->rank ? merge : NULL;
}
