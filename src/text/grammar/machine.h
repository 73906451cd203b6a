/* Runs a grammar. Where alternatives begin alike, each is followed by a thread of its own. A rule
 * is entered only if it can finish on the stack that is left, so no thread ever meets a dead end,
 * and those beyond the limits can safely be dropped. */
#ifndef SL_TEXT_GRAMMAR_MACHINE_H
#define SL_TEXT_GRAMMAR_MACHINE_H

#include "text/grammar/rules.h"

enum {
    SL_MAX_THREADS = 512,
    SL_MAX_PATTERNS = 8, /* that are followed at once; each may cost a search of every token */
    SL_NO_FRAME = -1
};

/* What to do once the rule above has finished. Threads share the frames that they have in common.
 */
typedef struct {
    sl_rule_id rule;
    int32_t count; /* of a repetition */
    int32_t below, height;
} sl_frame;

/* It waits inside a rule that takes bytes or a marker. Unused bytes are zero. */
typedef struct {
    sl_rule_id rule;
    int32_t frame;
    union {
        sl_number_cursor number;
        sl_text_cursor text;
        struct {
            sl_range list; /* of those that begin with the bytes so far */
            uint32_t taken;
        } words;
        int32_t blanks;
    };
} sl_thread;

/* A place in a reply, which stands by itself and holds nothing twice. */
typedef struct {
    sl_thread *threads;
    sl_frame *frames;
    int thread_count, frame_count;
} sl_position;

bool sl_position_allocate(sl_position *position);
void sl_position_free(sl_position *position);

typedef struct {
    const sl_grammar *grammar;
    sl_thread *threads;
    sl_frame *frames;
    int frame_capacity;
    int32_t *first_above, *beside; /* link the frames of the position that is being made */
} sl_machine;

/* For tokens of up to `longest` bytes. It needs releasing whether or not this succeeds. */
bool sl_machine_init(sl_machine *m, const sl_grammar *grammar, int longest);
void sl_machine_release(sl_machine *m);

void sl_machine_start(sl_machine *m, sl_rule_id rule, sl_position *to);
/* These two are false if no thread is left. */
bool sl_machine_take_text(sl_machine *m, const sl_position *from, sl_string text, sl_position *to);
bool sl_machine_take_marker(sl_machine *m, const sl_position *from, int32_t token, sl_position *to);

/* Threads in the machine's scratch space. A step writes just beyond the group that it reads, so a
 * search can come back to any group on its path. */
typedef struct {
    int first, count;
    int frames; /* in use */
} sl_group;

/* Masks treat the threads that are between the characters of a string apart from the others. Taking
 * a token does too, so that both drop the same threads. */
sl_group sl_machine_load(sl_machine *m, const sl_position *position, bool in_text);
/* For the group in text: whether no earlier thread is at the same point of the same pattern. */
bool sl_machine_has_new_pattern(const sl_machine *m, int index);
sl_group sl_machine_step(sl_machine *m, sl_group group, uint8_t byte);

#endif
