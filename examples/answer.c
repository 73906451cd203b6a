/* Answers one question with libsluice:  answer MODEL QUESTION */
#include <sluice.h>
#include <stdio.h>

static sluice_status answer(sluice_engine *engine, const char *question, sluice_error *error) {
    sluice_message message = {.size = sizeof message, .role = "user", .content = question};
    sluice_request request = {
        .size = sizeof request, .messages = &message, .message_count = 1, .max_tokens = 200};
    sluice_piece piece = {.size = sizeof piece};

    sluice_sequence *sequence = NULL;
    sluice_status status = sluice_sequence_open(engine, &sequence, error);
    if (status == SLUICE_OK) status = sluice_prompt(sequence, &request, error);
    while (status == SLUICE_OK && piece.finish == SLUICE_UNFINISHED) {
        status = sluice_next(sequence, &piece, error);
        if (status == SLUICE_OK) (void)fwrite(piece.text, 1, piece.length, stdout);
    }
    sluice_sequence_close(sequence);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("Usage: answer MODEL QUESTION\n", stderr);
        return 2;
    }
    sluice_error error;
    sluice_engine *engine = NULL;
    sluice_status status = sluice_open(argv[1], NULL, &engine, &error);
    if (status == SLUICE_OK) status = answer(engine, argv[2], &error);
    if (status != SLUICE_OK) (void)fprintf(stderr, "%s\n", error.message);
    sluice_close(engine);
    return status != SLUICE_OK;
}
