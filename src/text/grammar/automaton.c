#include "text/grammar/automaton.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/sizes.h"
#include "text/slice.h"

enum { SLOTS = 2 * SL_MAX_STATES };

/* Numbers the keys of a blueprint in the order in which they are reached. */
typedef struct {
    const sl_blueprint *blueprint;
    sl_budget *budget;
    sl_buffer keys, states;
    char *next_key;
    uint16_t slots[SLOTS];
} explorer;

static bool is_known_symbol(int symbol) {
    return symbol >= ' ' || symbol == '\t' || symbol == '\n' || symbol == '\r';
}

static int count_of(const explorer *e) {
    return (int)(e->states.size / sizeof(sl_state));
}

static const char *key_of(const explorer *e, int state) {
    return e->keys.data + (size_t)state * e->blueprint->key_size;
}

static bool add_state(explorer *e, const void *key) {
    if (count_of(e) == SL_MAX_STATES) return false;
    sl_buffer_append(&e->keys, key, e->blueprint->key_size);
    sl_buffer_append(&e->states, &(sl_state){0}, sizeof(sl_state));
    e->budget->out_of_memory |= e->keys.failed || e->states.failed;
    return sl_spend(e->budget, sizeof(sl_state));
}

/* -1 if there is no room for it. */
static int state_for(explorer *e, const void *key) {
    size_t size = e->blueprint->key_size, slot = XXH3_64bits(key, size) % SLOTS;
    for (; e->slots[slot]; slot = (slot + 1) % SLOTS)
        if (memcmp(key_of(e, e->slots[slot]), key, size) == 0) return e->slots[slot];
    if (!add_state(e, key)) return -1;
    return e->slots[slot] = (uint16_t)(count_of(e) - 1);
}

static bool explore_state(explorer *e, int index) {
    const sl_blueprint *b = e->blueprint;
    sl_state state = {.accepts = b->accepts(b->context, key_of(e, index))};
    for (int symbol = 0; symbol < SL_SYMBOLS; symbol++) {
        if (!is_known_symbol(symbol)) continue;
        if (b->like && b->like[symbol] < symbol && is_known_symbol(b->like[symbol])) {
            state.next[symbol] = state.next[b->like[symbol]];
            continue;
        }
        memset(e->next_key, 0, b->key_size);
        bool goes_on = b->step(b->context, key_of(e, index), symbol, e->next_key);
        int next = goes_on ? state_for(e, e->next_key) : SL_DEAD_STATE;
        if (next < 0 || !sl_spend(e->budget, 2)) return false;
        state.next[symbol] = (uint16_t)next;
    }
    memcpy(e->states.data + (size_t)index * sizeof state, &state, sizeof state);
    return true;
}

static bool explore(explorer *e) {
    if (!add_state(e, e->next_key) || state_for(e, e->blueprint->first_key) < 0) return false;
    for (int i = SL_FIRST_STATE; i < count_of(e); i++)
        if (!explore_state(e, i)) return false;
    return true;
}

static bool revise_distance(const sl_automaton *a, sl_state *state) {
    int before = state->distance;
    for (int s = 0; s < SL_SYMBOLS; s++)
        state->distance = (uint16_t)SL_MIN(state->distance, a->states[state->next[s]].distance + 1);
    return state->distance < before;
}

static bool revise_freedom(const sl_automaton *a, sl_state *state) {
    bool elastic = state->elastic, settled = state->settled, goes_on = false;
    if (!elastic) return false;
    for (int s = 0; s < SL_SYMBOLS; s++) {
        const sl_state *next = &a->states[state->next[s]];
        goes_on |= state->next[s] != SL_DEAD_STATE;
        elastic &= next->elastic || state->next[s] == SL_DEAD_STATE;
        settled &= next->settled || !is_known_symbol(s);
    }
    elastic &= goes_on;
    bool changed = !elastic || settled != state->settled;
    state->elastic = elastic;
    state->settled = settled && elastic;
    return changed;
}

/* Facts flow backwards, so going from the last state to the first needs the fewest rounds. */
static bool revise_all(sl_automaton *a, bool (*revise)(const sl_automaton *, sl_state *),
                       sl_budget *budget) {
    for (bool changed = true; changed;) {
        if (!sl_spend(budget, (size_t)a->count * SL_SYMBOLS / 4)) return false;
        changed = false;
        for (int i = a->count - 1; i >= SL_FIRST_STATE; i--) changed |= revise(a, &a->states[i]);
    }
    return true;
}

uint8_t sl_class_of(uint8_t byte) {
    enum { LOWER, UPPER, DIGIT, UNDERSCORE, SPACE, CONTROL, PUNCTUATION, BEYOND_ASCII };
    if (byte >= SL_BEYOND_ASCII) return 1 << BEYOND_ASCII;
    if (byte <= ' ') return 1 << (byte == ' ' ? SPACE : CONTROL);
    if (byte >= 'a' && byte <= 'z') return 1 << LOWER;
    if (byte >= 'A' && byte <= 'Z') return 1 << UPPER;
    if (byte >= '0' && byte <= '9') return 1 << DIGIT;
    return 1 << (byte == '_' ? UNDERSCORE : PUNCTUATION);
}

static void cut_dead_ends(const sl_automaton *a, sl_state *state) {
    for (int s = 0; s < SL_SYMBOLS; s++)
        if (a->states[state->next[s]].distance == SL_NO_WAY) state->next[s] = SL_DEAD_STATE;
}

/* Most tokens are letters, so the run that is worth knowing is the one that they take. A state that
 * has not had its turn yet has none, which is safe. */
static void find_run(const sl_automaton *a, sl_state *state) {
    uint16_t target = state->next['a'];
    if (target == SL_DEAD_STATE) return;
    state->run_classes = UINT8_MAX;
    for (int s = 0; s < SL_SYMBOLS; s++)
        if (is_known_symbol(s) && state->next[s] != target)
            state->run_classes &= (uint8_t)~sl_class_of((uint8_t)s);
    const sl_state *next = &a->states[target];
    int further = state->run_classes & ~next->run_classes ? 0 : next->run;
    state->run = (uint8_t)(next == state ? UINT8_MAX : SL_MIN(further + 1, UINT8_MAX));
}

static bool analyse(sl_automaton *a, sl_budget *budget) {
    for (sl_state *state = a->states; state < a->states + a->count; state++) {
        state->distance = state->accepts ? 0 : SL_NO_WAY;
        state->elastic = state->settled = state->accepts;
    }
    if (!revise_all(a, revise_distance, budget)) return false;
    a->farthest = 0;
    for (sl_state *state = a->states + a->count - 1; state > a->states; state--) {
        cut_dead_ends(a, state);
        find_run(a, state);
        if (state->distance != SL_NO_WAY) a->farthest = SL_MAX(a->farthest, state->distance);
    }
    return revise_all(a, revise_freedom, budget);
}

static sl_automaton *finish(const explorer *e) {
    sl_automaton *a = malloc(sizeof *a + e->states.size);
    e->budget->out_of_memory |= !a;
    if (!a) return NULL;
    a->count = count_of(e);
    memcpy(a->states, e->states.data, e->states.size);
    if (analyse(a, e->budget)) return a;
    free(a);
    return NULL;
}

sl_automaton *sl_automaton_build(const sl_blueprint *blueprint, sl_budget *budget) {
    char *next_key = calloc(1, blueprint->key_size);
    explorer e = {blueprint, budget, .next_key = next_key};
    budget->out_of_memory |= !next_key;
    sl_automaton *a = next_key && explore(&e) ? finish(&e) : NULL;
    free(next_key);
    sl_buffer_free(&e.states);
    sl_buffer_free(&e.keys);
    return a;
}

typedef struct {
    const sl_automaton *a, *b;
    bool in_b;
} filter;

static bool step_filter(void *context, const void *key, int symbol, void *next) {
    const filter *f = context;
    const uint16_t *from = key;
    uint16_t *to = next;
    to[0] = f->a ? f->a->states[from[0]].next[symbol] : SL_FIRST_STATE;
    to[1] = f->b->states[from[1]].next[symbol];
    return to[0] != SL_DEAD_STATE && (to[1] != SL_DEAD_STATE || !f->in_b);
}

static bool filter_accepts(void *context, const void *key) {
    const filter *f = context;
    const uint16_t *at = key;
    return (!f->a || f->a->states[at[0]].accepts) && f->b->states[at[1]].accepts == f->in_b;
}

sl_automaton *sl_automaton_filter(const sl_automaton *a, const sl_automaton *b, bool in_b,
                                  sl_budget *budget) {
    static const uint16_t first[] = {SL_FIRST_STATE, SL_FIRST_STATE};
    filter f = {a, b, in_b};
    return sl_automaton_build(
        &(sl_blueprint){sizeof first, first, NULL, step_filter, filter_accepts, &f}, budget);
}

typedef struct {
    const sl_automaton *a;
    int32_t shortest;
} bound;

typedef struct {
    int32_t state, length;
} counted;

static bool step_counted(void *context, const void *key, int symbol, void *next) {
    const bound *b = context;
    const counted *from = key;
    counted *to = next;
    to->state = b->a->states[from->state].next[symbol];
    if (!b->a->states[to->state].elastic) to->length = SL_MIN(from->length + 1, b->shortest);
    return to->state != SL_DEAD_STATE;
}

static bool counted_accepts(void *context, const void *key) {
    const bound *b = context;
    const counted *at = key;
    const sl_state *state = &b->a->states[at->state];
    return state->elastic || (state->accepts && at->length >= b->shortest);
}

sl_automaton *sl_automaton_prune(const sl_automaton *a, int32_t shortest, sl_budget *budget) {
    static const counted first = {SL_FIRST_STATE, 0};
    bound b = {a, shortest};
    return sl_automaton_build(
        &(sl_blueprint){sizeof first, &first, NULL, step_counted, counted_accepts, &b}, budget);
}

bool sl_automaton_takes(const sl_automaton *a, uint8_t ascii, sl_budget *budget) {
    sl_spend(budget, (size_t)a->count);
    for (int i = SL_FIRST_STATE; i < a->count; i++)
        if (a->states[i].next[ascii] != SL_DEAD_STATE) return true;
    return false;
}

bool sl_has_line_separator(sl_string text) {
    return sl_contains(text, "\u2028") || sl_contains(text, "\u2029");
}

bool sl_is_known_text(sl_string text) {
    for (size_t i = 0; i < text.size; i++)
        if (!is_known_symbol((uint8_t)text.data[i])) return false;
    return !sl_has_line_separator(text);
}

bool sl_automaton_accepts(const sl_automaton *a, sl_string text) {
    uint16_t state = SL_FIRST_STATE;
    for (size_t i = 0; i < text.size && !a->states[state].settled; i++)
        state = sl_automaton_step(a, state, (uint8_t)text.data[i]);
    return a->states[state].accepts;
}
