#include "server/record.h"

#include <stdio.h>

static double seconds_per_token(const sl_job_run *run) {
    int gaps = run->outcome.reply_tokens - 1;
    return gaps > 0 ? (run->ended_at - run->first_token_at) / gaps : 0;
}

static void tally_times(const sl_call *call, const sl_job_run *run) {
    sl_tally *tally = &call->site->tally;
    sl_histogram_add(&tally->first_token, run->first_token_at - call->arrived);
    sl_histogram_add(&tally->whole, run->ended_at - call->arrived);
    double each = seconds_per_token(run);
    if (each > 0) sl_histogram_add(&tally->between_tokens, each);
}

static sl_phrase speed_phrase(const sl_call *call, const sl_job_run *run) {
    const sl_outcome *outcome = &run->outcome;
    char rate[32] = "", drafts[64] = "";
    double each = seconds_per_token(run);
    if (each > 0) (void)snprintf(rate, sizeof rate, " at %.1f tok/s", 1 / each);
    if (outcome->drafted)
        (void)snprintf(drafts, sizeof drafts, "; %d of %d drafts accepted", outcome->accepted,
                       outcome->drafted);
    sl_phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text, "; first token after %.3f s; %d generated%s%s",
                   run->first_token_at - call->arrived, outcome->reply_tokens, rate, drafts);
    return phrase;
}

static const char *ending_of(const sl_outcome *outcome) {
    static const char *const reasons[] = {[SLUICE_FINISH_END] = "complete",
                                          [SLUICE_FINISH_STOP] = "stop string",
                                          [SLUICE_FINISH_LENGTH] = "token limit",
                                          [SLUICE_FINISH_CONTEXT] = "context full"};
    return outcome->error.status == SLUICE_OK ? reasons[outcome->finish] : outcome->error.message;
}

void sl_record(const sl_call *call, const sl_job_run *run, const char *abandoned) {
    bool started = run->started_at != 0, drew = run->first_token_at != 0;
    if (drew) tally_times(call, run);
    sl_phrase reuse = started ? sl_reuse_phrase(&run->reuse) : (sl_phrase){"queued"};
    sl_phrase speed = drew ? speed_phrase(call, run) : (sl_phrase){""};
    sl_call_log(call, abandoned ? SL_HTTP_CLIENT_LEFT : HTTP_OK, "%s%s; %s", reuse.text, speed.text,
                abandoned ? abandoned : ending_of(&run->outcome));
}
