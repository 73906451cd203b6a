#include "text/grammar/machine.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_FRAMES = SL_MAX_THREADS * SL_MAX_STACK,
    FRAMES_PER_BYTE = 4 * SL_MAX_THREADS, /* no rule pushes as many before its first byte */
    MAX_INDENT = 40
};

_Static_assert(sizeof(sl_thread) == 2 * sizeof(int32_t) + sizeof(sl_number_cursor),
               "threads are compared as bytes, so the first cursor must cover the others");

bool sl_position_allocate(sl_position *position) {
    *position = (sl_position){.threads = malloc(SL_MAX_THREADS * sizeof(sl_thread)),
                              .frames = malloc(MAX_FRAMES * sizeof(sl_frame))};
    return position->threads && position->frames;
}

void sl_position_free(sl_position *position) {
    free(position->frames);
    free(position->threads);
}

/* Only hostile schemas touch more than the first pages of all this. */
bool sl_machine_init(sl_machine *m, const sl_grammar *grammar, int longest) {
    m->grammar = grammar;
    m->frame_capacity = MAX_FRAMES + longest * FRAMES_PER_BYTE;
    m->threads = malloc((size_t)(longest + 1) * SL_MAX_THREADS * sizeof *m->threads);
    m->frames = malloc((size_t)m->frame_capacity * sizeof *m->frames);
    m->first_above = malloc((MAX_FRAMES + 1) * sizeof *m->first_above);
    m->beside = malloc(MAX_FRAMES * sizeof *m->beside);
    return m->threads && m->frames && m->first_above && m->beside;
}

void sl_machine_release(sl_machine *m) {
    free(m->beside);
    free(m->first_above);
    free(m->frames);
    free(m->threads);
}

static int height_of(const sl_machine *m, int32_t frame) {
    return frame == SL_NO_FRAME ? 0 : m->frames[frame].height;
}

static bool fits(const sl_machine *m, sl_rule_id rule, int height) {
    return height + sl_rule_at(m->grammar, rule)->need <= SL_MAX_STACK;
}

static void add(sl_machine *m, sl_group *out, const sl_thread *thread) {
    if (out->count < SL_MAX_THREADS) m->threads[out->first + out->count++] = *thread;
}

static void enter(sl_machine *m, sl_group *out, sl_rule_id id, int32_t count, int32_t frame);

static void call(sl_machine *m, sl_group *out, sl_rule_id id, sl_frame after) {
    after.height = height_of(m, after.below) + 1;
    if (!fits(m, id, after.height) || out->frames == m->frame_capacity) return;
    m->frames[out->frames] = after;
    enter(m, out, id, 0, out->frames++);
}

/* Every grammar ends with SL_THE_END, so there is a frame to go back to. */
static void leave(sl_machine *m, sl_group *out, int32_t frame) {
    sl_frame top = m->frames[frame];
    enter(m, out, top.rule, top.count, top.below);
}

static void repeat(sl_machine *m, sl_group *out, sl_rule_id id, int32_t count, int32_t frame) {
    const sl_rule *rule = sl_rule_at(m->grammar, id);
    bool enough = count >= rule->repeat.least;
    int32_t next = enough && rule->repeat.most == SL_UNBOUNDED ? count : count + 1;
    if (enough) enter(m, out, rule->then, 0, frame);
    if (count < rule->repeat.most) call(m, out, rule->first, (sl_frame){id, next, .below = frame});
}

static void enter(sl_machine *m, sl_group *out, sl_rule_id id, int32_t count, int32_t frame) {
    if (out->count == SL_MAX_THREADS || !fits(m, id, height_of(m, frame))) return;
    const sl_rule *rule = sl_rule_at(m->grammar, id);
    sl_thread thread = {id, frame, .number = {0}};
    switch (rule->kind) {
    case SL_RULE_NOTHING:
        leave(m, out, frame);
        return;
    case SL_RULE_EITHER:
        enter(m, out, rule->first, 0, frame);
        enter(m, out, rule->then, 0, frame);
        return;
    case SL_RULE_SEQUENCE:
        call(m, out, rule->first, (sl_frame){rule->then, .below = frame});
        return;
    case SL_RULE_REPEAT:
        repeat(m, out, id, count, frame);
        return;
    case SL_RULE_GAP:
        enter(m, out, rule->then, 0, frame);
        break;
    case SL_RULE_WORDS:
        thread.words.list = rule->words.list;
        break;
    case SL_RULE_TEXT:
        thread.text = sl_text_start(&rule->text);
        break;
    default:
        break;
    }
    add(m, out, &thread);
}

/* One space, or a line feed and an indent. */
static void step_gap(sl_machine *m, sl_group *out, const sl_rule *rule, sl_thread t, uint8_t byte) {
    bool is_line = t.blanks > 0 || byte == '\n';
    if (byte != ' ' && byte != (t.blanks > 0 ? '\t' : '\n')) return;
    enter(m, out, rule->then, 0, t.frame);
    if (is_line && t.blanks++ < MAX_INDENT) add(m, out, &t);
}

/* -1 for a word that has ended, which is how it sorts. */
static int byte_of(const sl_grammar *g, int32_t index, uint32_t at) {
    const sl_word *word = sl_word_at(g, index);
    return at < word->size ? (uint8_t)g->spellings.data[word->offset + at] : -1;
}

/* The first word whose byte is at least this. */
static int32_t first_with(const sl_grammar *g, sl_range list, uint32_t at, int byte) {
    while (list.first < list.end) {
        int32_t middle = list.first + (list.end - list.first) / 2;
        if (byte_of(g, middle, at) < byte)
            list.first = middle + 1;
        else
            list.end = middle;
    }
    return list.first;
}

static void step_words(sl_machine *m, sl_group *out, const sl_rule *rule, sl_thread t,
                       uint8_t byte) {
    const sl_grammar *g = m->grammar;
    sl_range *list = &t.words.list;
    uint32_t at = t.words.taken++;
    list->first = first_with(g, *list, at, byte);
    if (list->first == list->end || byte_of(g, list->first, at) != byte) return;
    list->end = first_with(g, *list, at, byte + 1);
    int32_t first_longer = first_with(g, *list, at + 1, 0);
    /* Words that are spelled alike come only from values that are listed twice. */
    const sl_word *word = sl_word_at(g, list->first);
    if (list->first < first_longer && sl_word_counts(rule, word))
        enter(m, out, word->then, 0, t.frame);
    for (list->first = first_longer; list->first < list->end; list->first++) {
        word = sl_word_at(g, list->first);
        if (!sl_word_counts(rule, word) || !fits(m, word->then, height_of(m, t.frame))) continue;
        add(m, out, &t);
        return;
    }
}

static void step_thread(sl_machine *m, sl_group *out, sl_thread t, uint8_t byte) {
    const sl_rule *rule = sl_rule_at(m->grammar, t.rule);
    if (rule->kind == SL_RULE_TEXT) {
        if (sl_text_ends_at(&rule->text, &t.text, byte)) leave(m, out, t.frame);
        if (sl_text_take(&rule->text, &t.text, byte)) add(m, out, &t);
    } else if (rule->kind == SL_RULE_WORDS) {
        step_words(m, out, rule, t, byte);
    } else if (rule->kind == SL_RULE_GAP) {
        step_gap(m, out, rule, t, byte);
    } else if (rule->kind == SL_RULE_NUMBER && sl_number_take(&rule->number, &t.number, byte)) {
        /* In this order, a number that cannot grow is never the only thread that is kept. */
        if (sl_number_may_end(&rule->number, &t.number)) leave(m, out, t.frame);
        add(m, out, &t);
    }
}

static sl_group beyond(sl_group group) {
    return (sl_group){group.first + group.count, 0, group.frames};
}

sl_group sl_machine_step(sl_machine *m, sl_group group, uint8_t byte) {
    sl_group out = beyond(group);
    for (int i = 0; i < group.count; i++) step_thread(m, &out, m->threads[group.first + i], byte);
    return out;
}

bool sl_machine_has_new_pattern(const sl_machine *m, int index) {
    const sl_thread *t = &m->threads[index];
    if (!t->text.state) return false;
    const sl_text_rule *rule = &sl_rule_at(m->grammar, t->rule)->text;
    for (const sl_thread *other = m->threads; other < t; other++) {
        const sl_text_rule *its = &sl_rule_at(m->grammar, other->rule)->text;
        if (other->text.state == t->text.state && other->text.room == t->text.room &&
            its->automaton == rule->automaton && its->style == rule->style)
            return false;
    }
    return true;
}

sl_group sl_machine_load(sl_machine *m, const sl_position *position, bool in_text) {
    sl_group group = {.frames = position->frame_count};
    int patterns = 0;
    memcpy(m->frames, position->frames, (size_t)group.frames * sizeof *m->frames);
    for (const sl_thread *t = position->threads; t < position->threads + position->thread_count;
         t++) {
        bool is_text = sl_rule_at(m->grammar, t->rule)->kind == SL_RULE_TEXT && !t->text.within;
        if (is_text != in_text) continue;
        add(m, &group, t);
        if (is_text && sl_machine_has_new_pattern(m, group.count - 1) &&
            ++patterns > SL_MAX_PATTERNS)
            group.count--;
    }
    return group;
}

static void clear(sl_machine *m, sl_position *position) {
    position->thread_count = position->frame_count = 0;
    m->first_above[SL_NO_FRAME + 1] = SL_NO_FRAME;
}

static int32_t keep_frame(sl_machine *m, int32_t index, sl_position *to) {
    if (index == SL_NO_FRAME) return index;
    sl_frame frame = m->frames[index];
    frame.below = keep_frame(m, frame.below, to);
    int32_t *first = &m->first_above[frame.below + 1];
    for (int32_t kept = *first; kept != SL_NO_FRAME; kept = m->beside[kept])
        if (memcmp(&to->frames[kept], &frame, sizeof frame) == 0) return kept;
    int32_t kept = to->frame_count++;
    to->frames[kept] = frame;
    m->beside[kept] = *first;
    m->first_above[kept + 1] = SL_NO_FRAME;
    return *first = kept;
}

static bool holds(const sl_position *position, const void *thread) {
    for (int i = 0; i < position->thread_count; i++)
        if (memcmp((const void *)&position->threads[i], thread, sizeof(sl_thread)) == 0)
            return true;
    return false;
}

static void keep(sl_machine *m, sl_group group, sl_position *to) {
    for (int i = 0; i < group.count && to->thread_count < SL_MAX_THREADS; i++) {
        sl_thread thread = m->threads[group.first + i];
        thread.frame = keep_frame(m, thread.frame, to);
        if (!holds(to, &thread)) to->threads[to->thread_count++] = thread;
    }
}

void sl_machine_start(sl_machine *m, sl_rule_id rule, sl_position *to) {
    sl_group group = {0};
    enter(m, &group, rule, 0, SL_NO_FRAME);
    clear(m, to);
    keep(m, group, to);
}

bool sl_machine_take_text(sl_machine *m, const sl_position *from, sl_string text, sl_position *to) {
    clear(m, to);
    for (int in_text = 0; in_text < 2; in_text++) {
        sl_group group = sl_machine_load(m, from, in_text);
        for (size_t i = 0; i < text.size && group.count > 0; i++)
            group = sl_machine_step(m, group, (uint8_t)text.data[i]);
        keep(m, group, to);
    }
    return to->thread_count > 0;
}

bool sl_machine_take_marker(sl_machine *m, const sl_position *from, int32_t token,
                            sl_position *to) {
    sl_group group = sl_machine_load(m, from, false), out = beyond(group);
    for (const sl_thread *t = m->threads; t < m->threads + group.count; t++) {
        const sl_rule *rule = sl_rule_at(m->grammar, t->rule);
        if (rule->kind == SL_RULE_TOKEN && rule->token == token)
            enter(m, &out, rule->then, 0, t->frame);
    }
    clear(m, to);
    keep(m, out, to);
    return to->thread_count > 0;
}
