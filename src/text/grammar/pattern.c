/* A pattern becomes a graph by Thompson's construction, and sets of its nodes become states. */
#include "text/grammar/pattern.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/grammar/symbols.h"
#include "text/slice.h"

enum { MAX_NODES = 4096, MAX_GROUP_DEPTH = 32, MAX_REPEATS = 1 << 20, WORD_BITS = 64 };
enum { NOWHERE, MATCH }; /* the first two nodes */

typedef enum { NODE_FORK, NODE_SYMBOL, NODE_AT_START, NODE_AT_END } node_kind;

typedef struct {
    node_kind kind;
    int next, other; /* a fork goes to both */
    sl_symbols symbols;
} node;

/* `last` has no `next` yet. */
typedef struct {
    int first, last;
} fragment;

typedef struct {
    sl_string source;
    sl_budget *budget;
    bool generous, failed;
    int depth, count;
    node nodes[MAX_NODES];
} graph;

static int add_node(graph *g, node_kind kind) {
    g->failed |= g->count == MAX_NODES || !sl_spend(g->budget, SL_SYMBOLS / 8);
    if (g->failed) return NOWHERE;
    g->nodes[g->count] = (node){.kind = kind};
    return g->count++;
}

static fragment single(graph *g, node_kind kind) {
    int index = add_node(g, kind);
    return (fragment){index, index};
}

static fragment one_of(graph *g, const sl_symbols *symbols) {
    fragment f = single(g, NODE_SYMBOL);
    g->nodes[f.first].symbols = *symbols;
    return f;
}

static fragment join(graph *g, fragment a, fragment b) {
    g->nodes[a.last].next = b.first;
    return (fragment){a.first, b.last};
}

static fragment loop(graph *g, fragment body) {
    fragment fork = single(g, NODE_FORK);
    g->nodes[fork.first].other = join(g, body, fork).first;
    return fork;
}

static bool take_count(sl_string *source, int32_t *count) {
    size_t size = source->size;
    int32_t value = 0;
    while (source->size > 0 && source->data[0] >= '0' && source->data[0] <= '9' &&
           value < MAX_REPEATS)
        value = value * 10 + sl_take_bytes(source, 1).data[0] - '0';
    if (source->size < size) *count = value;
    return source->size < size;
}

/* Takes nothing unless a sound quantifier is next. */
static bool take_quantifier(sl_string *source, int32_t *least, int32_t *most) {
    sl_string rest = *source;
    *least = 0;
    *most = SL_UNBOUNDED;
    if (sl_take(&rest, "{")) {
        if (!take_count(&rest, least)) return false;
        if (!sl_take(&rest, ",")) *most = *least;
        take_count(&rest, most);
        if (!sl_take(&rest, "}") || *least > *most) return false;
    } else if (sl_take(&rest, "+")) {
        *least = 1;
    } else if (sl_take(&rest, "?")) {
        *most = 1;
    } else if (!sl_take(&rest, "*")) {
        return false;
    }
    sl_take(&rest, "?"); /* a lazy one matches the same strings */
    *source = rest;
    return true;
}

static fragment take_choice(graph *g);

static fragment take_atom(graph *g) {
    if (sl_take(&g->source, "^")) return single(g, NODE_AT_START);
    if (sl_take(&g->source, "$")) return single(g, NODE_AT_END);
    if (sl_take(&g->source, "(?:") || sl_take(&g->source, "(")) {
        g->failed |= ++g->depth > MAX_GROUP_DEPTH;
        fragment group = take_choice(g);
        g->depth--;
        g->failed |= !sl_take(&g->source, ")");
        return group;
    }
    sl_symbols symbols = {0};
    size_t size = g->source.size;
    g->failed |= !sl_symbols_take(&g->source, g->generous, &symbols);
    sl_spend(g->budget, (size - g->source.size) * SL_SYMBOLS / 4);
    return one_of(g, &symbols);
}

static fragment take_copy(graph *g, sl_string atom) {
    sl_string rest = g->source;
    g->source = atom;
    fragment copy = take_atom(g);
    g->source = rest;
    return copy;
}

static fragment take_repeated(graph *g) {
    sl_string atom = g->source;
    int before = g->count;
    fragment once = take_atom(g);
    int32_t least, most;
    if (g->failed || !take_quantifier(&g->source, &least, &most)) return once;
    g->count = before;
    fragment all = single(g, NODE_FORK), exit = single(g, NODE_FORK);
    for (int32_t i = 0; i < least && !g->failed; i++) all = join(g, all, take_copy(g, atom));
    if (most == SL_UNBOUNDED) return join(g, all, loop(g, take_copy(g, atom)));
    for (int32_t i = least; i < most && !g->failed; i++) {
        all = join(g, all, single(g, NODE_FORK));
        g->nodes[all.last].other = exit.first;
        all = join(g, all, take_copy(g, atom));
    }
    return join(g, all, exit);
}

static fragment take_choice(graph *g) {
    fragment all = single(g, NODE_FORK), exit = single(g, NODE_FORK), branch = all;
    while (!g->failed && g->source.size > 0 && g->source.data[0] != ')') {
        if (sl_take(&g->source, "|")) {
            join(g, branch, exit);
            fragment next = single(g, NODE_FORK);
            g->nodes[branch.first].other = next.first;
            branch = next;
        } else {
            branch = join(g, branch, take_repeated(g));
        }
    }
    return (fragment){all.first, join(g, branch, exit).last};
}

/* A key has a bit for each node that waits for a symbol or for the end. That of NOWHERE says that
 * no symbol has passed. */
static bool has(const uint64_t *set, int index) {
    return set[index / WORD_BITS] >> index % WORD_BITS & 1;
}

static void put(uint64_t *set, int index) {
    set[index / WORD_BITS] |= (uint64_t)1 << index % WORD_BITS;
}

typedef struct {
    const graph *g;
    bool at_start, at_end;
    uint64_t *key, seen[MAX_NODES / WORD_BITS];
} closure;

static void reach(closure *c, int index) {
    while (index != NOWHERE && !has(c->seen, index)) {
        put(c->seen, index);
        sl_spend(c->g->budget, 1);
        const node *n = &c->g->nodes[index];
        if (n->kind == NODE_AT_START && !c->at_start) return;
        if (n->kind == NODE_SYMBOL || (n->kind == NODE_AT_END && !c->at_end)) {
            put(c->key, index);
            return;
        }
        reach(c, n->other);
        index = n->next;
    }
}

/* The first node of the set after `index`, or NOWHERE. */
static int next_in(const graph *g, const uint64_t *set, int index) {
    for (index++; index < g->count; index += WORD_BITS - index % WORD_BITS) {
        uint64_t rest = set[index / WORD_BITS] >> index % WORD_BITS;
        if (rest) return index + __builtin_ctzll(rest);
    }
    return NOWHERE;
}

static bool step_nodes(void *context, const void *key, int symbol, void *next) {
    const graph *g = context;
    closure c = {g, .key = next};
    sl_spend(g->budget, SL_COUNT(c.seen) / 4);
    for (int i = next_in(g, key, NOWHERE); i != NOWHERE; i = next_in(g, key, i)) {
        sl_spend(g->budget, 1);
        if (g->nodes[i].symbols.has[symbol]) reach(&c, g->nodes[i].next);
    }
    return next_in(g, next, NOWHERE) != NOWHERE;
}

static bool nodes_accept(void *context, const void *key) {
    const graph *g = context;
    uint64_t ends[MAX_NODES / WORD_BITS] = {0};
    closure c = {g, .at_start = has(key, NOWHERE), .at_end = true, .key = ends};
    for (int i = next_in(g, key, NOWHERE); i != NOWHERE; i = next_in(g, key, i)) reach(&c, i);
    return has(ends, MATCH);
}

static bool act_alike(const graph *g, int a, int b) {
    for (int i = MATCH; i < g->count; i++)
        if (g->nodes[i].symbols.has[a] != g->nodes[i].symbols.has[b]) return false;
    return true;
}

static sl_automaton *determinize(graph *g, int start) {
    uint8_t like[SL_SYMBOLS];
    for (int symbol = 0; symbol < SL_SYMBOLS; symbol++)
        like[symbol] = symbol > 0 && act_alike(g, symbol - 1, symbol) ? symbol - 1 : symbol;
    uint64_t first[MAX_NODES / WORD_BITS] = {0};
    put(first, NOWHERE);
    reach(&(closure){g, .at_start = true, .key = first}, start);
    size_t key_size = SL_DIVIDE_UP((size_t)g->count, WORD_BITS) * sizeof *first;
    return sl_automaton_build(&(sl_blueprint){key_size, first, like, step_nodes, nodes_accept, g},
                              g->budget);
}

static sl_symbols all_symbols(void) {
    sl_symbols all;
    memset(all.has, true, sizeof all.has);
    return all;
}

static void start_graph(graph *g, bool generous) {
    g->generous = generous;
    g->count = MATCH + 1;
    g->nodes[NOWHERE] = (node){.kind = NODE_FORK};
    g->nodes[MATCH] = (node){NODE_SYMBOL, .next = MATCH, .symbols = all_symbols()};
}

/* Takes alternatives up to a closing parenthesis or the end. */
static sl_automaton *take_automaton(graph *g, bool anchored, bool generous) {
    start_graph(g, generous);
    fragment all = take_choice(g);
    if (!anchored) all = join(g, loop(g, one_of(g, &g->nodes[MATCH].symbols)), all);
    g->nodes[all.last].next = MATCH;
    return g->failed ? NULL : determinize(g, all.first);
}

/* Takes what follows the first ^. Looking ahead from there is a filter on the whole string. */
static sl_automaton *take_filtered(graph *g) {
    bool wanted = sl_take(&g->source, "(?=");
    if (!wanted && !sl_take(&g->source, "(?!")) return take_automaton(g, true, false);
    sl_automaton *filter = take_automaton(g, true, !wanted), *rest = NULL, *both = NULL;
    if (filter && sl_take(&g->source, ")") && ++g->depth < MAX_GROUP_DEPTH) rest = take_filtered(g);
    if (rest) both = sl_automaton_filter(rest, filter, wanted, g->budget);
    free(rest);
    free(filter);
    return both;
}

/* ^[a-z]{1,64}$ as a loop and a length has one state, whose mask serves for every character. */
static bool take_counted_class(graph *g, sl_pattern *pattern) {
    sl_string rest = g->source;
    sl_symbols symbols;
    int32_t least, most;
    if (!sl_take(&rest, "^") || !sl_symbols_take(&rest, false, &symbols) ||
        !take_quantifier(&rest, &least, &most) || !sl_string_is(rest, "$"))
        return false;
    start_graph(g, false);
    fragment all = loop(g, one_of(g, &symbols));
    all = join(g, all, single(g, NODE_AT_END));
    g->nodes[all.last].next = MATCH;
    *pattern = (sl_pattern){g->failed ? NULL : determinize(g, all.first), least, most};
    g->source.size = 0;
    return true;
}

sl_pattern sl_pattern_compile(sl_string source, sl_budget *budget) {
    sl_pattern pattern = {.longest = SL_UNBOUNDED};
    graph *g = sl_spend(budget, source.size * SL_SYMBOLS / 4) ? malloc(sizeof *g) : NULL;
    budget->out_of_memory |= !g && sl_budget_holds(budget);
    if (!g) return pattern;
    g->source = source;
    g->budget = budget;
    g->failed = false;
    g->depth = 0;
    if (sl_starts_with(source, sl_string_of("^(?!")) ||
        sl_starts_with(source, sl_string_of("^(?="))) {
        sl_take(&g->source, "^");
        pattern.automaton = take_filtered(g);
    } else if (!take_counted_class(g, &pattern)) {
        pattern.automaton = take_automaton(g, false, false);
    }
    if (g->source.size > 0) {
        free(pattern.automaton);
        pattern.automaton = NULL;
    }
    free(g);
    return pattern;
}
