#include "engine/speculation/lookup.h"

#include "base/sizes.h"

#include <stdbool.h>
#include <stdlib.h>

/* Common pairs have long chains, in which a longer match would be out of reach. So each of these
 * lengths has chains of its own. */
static const int GRAMS[] = {8, 4, SL_SHORTEST_MATCH};

enum {
    LEAST_CAPACITY = 1024,
    /* After an edit, a copy of LONG_COPY tokens mostly goes on near where it broke off. For NEARBY
     * tokens, a match within NEARBY of there counts for RESUME_BONUS more, and one token will do.
     */
    LONG_COPY = 8,
    NEARBY = 64,
    RESUME_BONUS = 2
};

typedef struct {
    int32_t *heads, *earlier; /* by hash, and by place; 0 ends a chain */
} chains;

static chains chains_of(const sl_lookup *lookup, size_t gram) {
    int32_t *heads = lookup->index + 2 * gram * (size_t)lookup->capacity;
    return (chains){heads, heads + lookup->capacity};
}

static size_t hash_before(const sl_lookup *lookup, const int32_t *tokens, int place, int length) {
    uint64_t hash = 0;
    for (int i = place - length; i < place; i++)
        hash = (hash + (uint32_t)tokens[i] + 1) * 0x9E3779B97F4A7C15u;
    return (hash >> 32) & (size_t)(lookup->capacity - 1);
}

/* A text that outgrows its index gets a new one, which is then filled as the first was. */
static bool make_room(sl_lookup *lookup, int count) {
    if (count <= lookup->capacity) return lookup->index;
    lookup->capacity = LEAST_CAPACITY;
    while (lookup->capacity < count + count / 4) lookup->capacity *= 2;
    lookup->indexed = 0;
    free(lookup->index);
    lookup->index = calloc(2 * SL_COUNT(GRAMS) * (size_t)lookup->capacity, sizeof *lookup->index);
    return lookup->index;
}

static void extend_index(sl_lookup *lookup, const int32_t *tokens, int count) {
    int end = SL_MIN(count, lookup->indexed + SL_INDEXED_AT_ONCE);
    for (size_t gram = 0; gram < SL_COUNT(GRAMS); gram++) {
        chains index = chains_of(lookup, gram);
        for (int place = SL_MAX(lookup->indexed, GRAMS[gram]); place < end; place++) {
            int32_t *head = &index.heads[hash_before(lookup, tokens, place, GRAMS[gram])];
            index.earlier[place] = *head;
            *head = place;
        }
    }
    lookup->indexed = end;
}

/* Moves the source on over the new tokens, unless they depart from it. */
static void follow(sl_lookup *lookup, const int32_t *tokens, int count) {
    for (int at = lookup->seen; at < count && lookup->length; at++) {
        if (tokens[at] == tokens[lookup->source]) {
            lookup->source++;
            lookup->length = SL_MIN(lookup->length + 1, SL_LONGEST_MATCH);
            continue;
        }
        if (lookup->length >= LONG_COPY) lookup->left = lookup->source, lookup->left_at = at;
        lookup->length = 0;
    }
    lookup->seen = count;
}

static bool may_resume(const sl_lookup *lookup) {
    return lookup->left && lookup->seen - lookup->left_at <= NEARBY;
}

static int evidence_of(const sl_lookup *lookup, int place, int length) {
    bool resumes = may_resume(lookup) && place >= lookup->left && place < lookup->left + NEARBY;
    if (length && resumes) return length + RESUME_BONUS;
    return length >= SL_SHORTEST_MATCH ? length : 0;
}

static int evidence(const sl_lookup *lookup) {
    return evidence_of(lookup, lookup->source, lookup->length);
}

/* Of equal sources the first stays. Returns the length of this one's match. */
static int consider(sl_lookup *lookup, const int32_t *tokens, int place) {
    int most = SL_MIN(place, SL_LONGEST_MATCH), length = 0;
    while (length < most && tokens[place - 1 - length] == tokens[lookup->seen - 1 - length])
        length++;
    if (length && evidence_of(lookup, place, length) > evidence(lookup))
        lookup->source = place, lookup->length = length;
    return length;
}

static void search_nearby(sl_lookup *lookup, const int32_t *tokens) {
    int end = SL_MIN(lookup->left + NEARBY, lookup->seen);
    for (int place = lookup->left; place < end; place++) consider(lookup, tokens, place);
}

static void search_index(sl_lookup *lookup, const int32_t *tokens) {
    enum { MOST_LINKS = 4 * SL_LOOKUP_CANDIDATES }; /* other tokens can have the same hash */
    for (size_t gram = 0, found = 0; gram < SL_COUNT(GRAMS) && !found; gram++) {
        if (lookup->seen < GRAMS[gram]) continue;
        chains index = chains_of(lookup, gram);
        int place = index.heads[hash_before(lookup, tokens, lookup->seen, GRAMS[gram])];
        for (int links = 0; place && links < MOST_LINKS && found < SL_LOOKUP_CANDIDATES; links++) {
            found += consider(lookup, tokens, place) >= GRAMS[gram];
            place = index.earlier[place];
        }
    }
}

int sl_lookup_match(sl_lookup *lookup, const int32_t *tokens, int count) {
    follow(lookup, tokens, count);
    bool has_index = make_room(lookup, count);
    if (has_index) extend_index(lookup, tokens, count);
    if (lookup->length == SL_LONGEST_MATCH) return SL_LONGEST_MATCH;
    if (may_resume(lookup)) search_nearby(lookup, tokens);
    if (has_index) search_index(lookup, tokens);
    return SL_MIN(evidence(lookup), SL_LONGEST_MATCH);
}

void sl_lookup_propose(const sl_lookup *lookup, const int32_t *tokens, int count, int32_t *drafts) {
    for (int i = 0, from = lookup->source; i < count; i++, from++)
        drafts[i] = from < lookup->seen ? tokens[from] : drafts[from - lookup->seen];
}

void sl_lookup_free(sl_lookup *lookup) {
    free(lookup->index);
    *lookup = (sl_lookup){0};
}
