/* Answers several questions at once with libsluice's scheduler:  batch MODEL QUESTION... */
#include <sluice.h>
#include <stdio.h>
#include <string.h>

enum { MAX_QUESTIONS = 64, MAX_TOKENS = 200 };

typedef struct {
    const char *question;
    char text[4096];
    bool failed;
} answer;

/* Pieces of all the answers arrive mixed, so each is printed only when it is whole. */
static bool receive(void *user, const sluice_piece *piece, const sluice_error *failure) {
    answer *so_far = user;
    strncat(so_far->text, piece->text, sizeof so_far->text - 1 - strlen(so_far->text));
    so_far->failed = failure != NULL;
    if (failure)
        (void)fprintf(stderr, "%s: %s\n", so_far->question, failure->message);
    else if (piece->finish != SLUICE_UNFINISHED)
        printf("%s\n%s\n\n", so_far->question, so_far->text);
    return true; /* false would end this request */
}

static sluice_status ask(sluice_scheduler *scheduler, answer *wanted, sluice_error *error) {
    sluice_message message = {.size = sizeof message, .role = "user", .content = wanted->question};
    sluice_request request = {
        .size = sizeof request, .messages = &message, .message_count = 1, .max_tokens = MAX_TOKENS};
    return sluice_scheduler_submit(scheduler, &request, receive, wanted, NULL, error);
}

int main(int argc, char **argv) {
    static answer answers[MAX_QUESTIONS];
    int count = argc - 2;
    if (count < 1 || count > MAX_QUESTIONS) {
        (void)fprintf(stderr, "Usage: batch MODEL QUESTION... (up to %d)\n", MAX_QUESTIONS);
        return 2;
    }
    sluice_error error;
    sluice_scheduler *scheduler = NULL;
    sluice_status status = sluice_scheduler_open(argv[1], NULL, &scheduler, &error);
    for (int i = 0; i < count && status == SLUICE_OK; i++) {
        answers[i].question = argv[2 + i];
        status = ask(scheduler, &answers[i], &error);
    }
    while (status == SLUICE_OK && sluice_scheduler_pending(scheduler))
        status = sluice_scheduler_step(scheduler, &error);
    if (status != SLUICE_OK) (void)fprintf(stderr, "%s\n", error.message);
    sluice_scheduler_close(scheduler);

    bool failed = status != SLUICE_OK;
    for (int i = 0; i < count; i++) failed |= answers[i].failed;
    return failed;
}
