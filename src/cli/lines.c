#include "cli/lines.h"

#include "cli/input.h"
#include "cli/interrupt.h"
#include "text/tokenizer.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HISTORY_LINES = 1000 };

struct sl_lines {
    EditLine *editor; /* NULL when the input is no terminal */
    History *history;
    sl_buffer message;
};

static char *prompt_for(EditLine *editor) {
    static char first[] = "> ", further[] = ". ";
    sl_lines *lines = NULL;
    el_get(editor, EL_CLIENTDATA, &lines);
    return lines->message.size ? further : first;
}

static sluice_status start_editor(sl_lines *lines, sluice_error *error) {
    /* In any other locale libedit would drop or recode what is not ASCII. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    lines->editor = el_init("sluice", stdin, stderr, stderr);
    lines->history = history_init();
    if (!lines->editor || !lines->history) return sl_out_of_memory(error);
    HistEvent event;
    history(lines->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(lines->editor, EL_HIST, history, lines->history);
    el_set(lines->editor, EL_CLIENTDATA, lines);
    el_set(lines->editor, EL_PROMPT, prompt_for);
    el_set(lines->editor, EL_EDITOR, "emacs");
    el_set(lines->editor, EL_SIGNAL, 1);
    el_set(lines->editor, EL_BIND, "\t", "ed-insert", NULL); /* pasted code keeps its tabs */
    return SLUICE_OK;
}

sluice_status sl_lines_open(sl_lines **lines, sluice_error *error) {
    *lines = calloc(1, sizeof **lines);
    if (!*lines) return sl_out_of_memory(error);
    sluice_status status = isatty(STDIN_FILENO) ? start_editor(*lines, error) : SLUICE_OK;
    if (status != SLUICE_OK) {
        sl_lines_close(*lines);
        *lines = NULL;
    }
    return status;
}

void sl_lines_close(sl_lines *lines) {
    if (!lines) return;
    if (lines->editor) el_end(lines->editor);
    if (lines->history) history_end(lines->history);
    sl_buffer_free(&lines->message);
    free(lines);
}

bool sl_lines_are_typed(const sl_lines *lines) {
    return lines->editor != NULL;
}

/* These two append a line with its line end, and return false if reading failed. */
static bool append_typed(sl_lines *lines) {
    int count = 0;
    const char *line = el_gets(lines->editor, &count);
    if (!line) {
        (void)fputc('\n', stderr);
        return count == 0;
    }
    HistEvent event;
    if (count > 1) history(lines->history, &event, H_ENTER, line);
    sl_buffer_append_text(&lines->message, line);
    return true;
}

static bool append_piped(sl_lines *lines) {
    for (int c = 0; c != '\n' && lines->message.size <= SL_MAX_TEXT_BYTES;) {
        c = getchar();
        if (c == EOF || lines->message.failed) break;
        sl_buffer_append(&lines->message, &(char){(char)c}, 1);
    }
    return !ferror(stdin);
}

static bool drop_last(sl_buffer *text, char last) {
    if (!text->size || text->data[text->size - 1] != last) return false;
    sl_buffer_truncate(text, text->size - 1);
    return true;
}

/* Nobody types that fast: input that is waiting at the end of a line has been pasted. */
static bool is_pasting(const sl_lines *lines) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return lines->editor && poll(&input, 1, 0) > 0 && input.revents == POLLIN;
}

sluice_status sl_lines_read(sl_lines *lines, const char **message, sluice_error *error) {
    sl_buffer *text = &lines->message;
    *message = NULL;
    sl_buffer_truncate(text, 0);
    for (;;) {
        size_t before = text->size;
        bool read = lines->editor ? append_typed(lines) : append_piped(lines);
        SL_TRY(sl_check_interrupt(error));
        if (!read) return sl_fail(error, SLUICE_ERR_IO, "standard input: %s", strerror(errno));
        if (text->failed) return sl_out_of_memory(error);
        if (text->size > SL_MAX_TEXT_BYTES)
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "a message is longer than %d MiB",
                           SL_MAX_TEXT_BYTES >> 20);
        if (!text->size) return SLUICE_OK;
        if (text->size == before) break;
        drop_last(text, '\n');
        drop_last(text, '\r');
        if (!is_pasting(lines) && !drop_last(text, '\\')) break;
        sl_buffer_append_text(text, "\n");
    }
    *message = text->data;
    return sl_check_text("the message", text->data, text->size, error);
}
