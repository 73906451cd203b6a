/* The `sluice` program: picks the command, reads its options, and turns failure into one line. */
#include "base/sizes.h"
#include "cli/command.h"
#include "cli/interrupt.h"
#include "cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, EXIT_INTERRUPTED = 128 + SIGINT };

static const sl_command *const COMMANDS[] = {&sl_run_command,     &sl_serve_command,
                                             &sl_bench_command,   &sl_score_command,
                                             &sl_inspect_command, &sl_tokenize_command};

static const char ABOUT_MODEL[] =
    "MODEL is a GGUF file (or the first of a split set), a Hugging Face folder, or a hub name\n"
    "such as Qwen/Qwen3.5-0.8B or owner/repo:Q4_K_M.\n";

static void print_overview(FILE *out) {
    (void)fputs("Usage: sluice COMMAND MODEL [OPTIONS]\n\nRuns Qwen's hybrid Gated DeltaNet "
                "models.\n\nCommands:\n",
                out);
    for (size_t i = 0; i < SL_COUNT(COMMANDS); i++)
        (void)fprintf(out, "  %-10s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    (void)fprintf(out, "\n%s\n'sluice COMMAND --help' lists a command's options.\n", ABOUT_MODEL);
}

static void print_help(const sl_command *command, const sl_option *const *tables) {
    printf("Usage: sluice %s %s\n\n%s\n%s\nOptions:\n", command->name, command->usage,
           command->details, ABOUT_MODEL);
    sl_options_print(tables, stdout);
}

static void print_version(void) {
    printf("sluice %s\n", sluice_version());
}

static sluice_status read_kv_bits(const char *text, sluice_options *options, sluice_error *error) {
    if (strcmp(text, "16") != 0 && strcmp(text, "8") != 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--kv-bits takes 16 or 8, not '%s'", text);
    options->kv_bits = (int)strtol(text, NULL, 10);
    return SLUICE_OK;
}

static sluice_status run_command(const sl_command *command, int argc, char **argv,
                                 sluice_error *error) {
    sl_common common = {.engine.draft_tokens =
                            command->speculates ? SLUICE_DRAFT_AUTO : SLUICE_DRAFT_OFF};
    sluice_options *engine = &common.engine;
    const char *kv_bits = NULL;
    bool help = false, version = false;
    const sl_option common_options[] = {
        {'m', "model", "MODEL", "the model, if not given as an argument", SL_OPT_TEXT, 0,
         &common.model},
        {'h', "help", NULL, "print this help", SL_OPT_FLAG, 0, &help},
        {0, "version", NULL, "print the version", SL_OPT_FLAG, 0, &version},
        {0}};
    const sl_option engine_options[] = {
        {0, "device", "DEVICE", "auto (the default), cpu, cuda or cuda:N", SL_OPT_TEXT, 0,
         &engine->device},
        {'c', "context", "N", "most tokens in a prompt with its reply (default: automatic)",
         SL_OPT_COUNT, 0, &engine->context},
        {0, "kv-bits", "16|8", "size of a cached key or value (default: 16)", SL_OPT_TEXT, 0,
         &kv_bits},
        {'t', "threads", "N", "CPU threads (default: one per core)", SL_OPT_COUNT, 0,
         &engine->threads},
        {0, "deterministic", NULL, "on a GPU, let no batching or caching change a reply",
         SL_OPT_FLAG, 0, &engine->deterministic},
        {0, "simd", "NAME", "force the CPU kernels portable, avx2 or avx512", SL_OPT_TEXT, 0,
         &engine->simd},
        {0, "gdn-kernel", "NAME", "auto (the default), naive, recurrent or chunked", SL_OPT_TEXT, 0,
         &engine->gdn_kernel},
        {0, "no-fuse", NULL, "run a GDN layer's steps separately", SL_OPT_FLAG, 0,
         &engine->no_fuse},
        {0}};
    const sl_option draft_options[] = {
        {0, "draft", "N", "tokens to draft at once: auto (the default), 0 (off) or 1 to 15",
         SL_OPT_DRAFT, 0, &engine->draft_tokens},
        SL_DRAFTER_OPTION(&engine->drafter),
        SL_DRAFT_MODEL_OPTION(&engine->draft_model),
        {0}};
    const sl_option no_options[] = {{0}};
    const sl_option *const tables[] = {
        command->options, command->speculates ? draft_options : no_options,
        command->needs_no_engine ? no_options : engine_options, common_options, NULL};

    sluice_status status = sl_options_parse(tables, argc, argv, &common.model, error);
    if (status == SLUICE_OK && kv_bits) status = read_kv_bits(kv_bits, engine, error);
    if (status == SLUICE_OK && !common.model && !help && !version)
        status = sl_fail(error, SLUICE_ERR_ARGUMENT, "no model was given");
    if (status != SLUICE_OK)
        return sl_fail(error, status, "%s; see 'sluice %s --help'", error->message, command->name);
    if (help)
        print_help(command, tables);
    else if (version)
        print_version();
    else
        return command->run(&common, error);
    return SLUICE_OK;
}

static sluice_status find_command(const char *name, const sl_command **command,
                                  sluice_error *error) {
    for (size_t i = 0; i < SL_COUNT(COMMANDS); i++) {
        *command = COMMANDS[i];
        if (strcmp(name, COMMANDS[i]->name) == 0) return SLUICE_OK;
    }
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "unknown command '%s'; see 'sluice --help'", name);
}

static sluice_status dispatch(int argc, char **argv, sluice_error *error) {
    const char *word = argv[1];
    bool version = strcmp(word, "--version") == 0;
    bool help = strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
    const sl_command *command = NULL;
    if (!help && !version) {
        SL_TRY(find_command(word, &command, error));
        return run_command(command, argc - 1, argv + 1, error);
    }
    int most = help ? 3 : 2;
    if (argc > most)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "unexpected argument '%s'", argv[most]);
    if (argc == 3) {
        SL_TRY(find_command(argv[2], &command, error));
        return run_command(command, 2, (char *[]){argv[2], "--help", NULL}, error);
    }
    if (version)
        print_version();
    else
        print_overview(stdout);
    return SLUICE_OK;
}

/* GCC's OpenMP lets a waiting thread spin for milliseconds. When another program wants a core, the
 * spinner holds up the very thread that it waits for, hundreds of times a token. The limit can be
 * set only in the environment and is read before main, so the program starts again with it. */
static void restart_with_short_spins(char **argv) {
    static const char variable[] = "GOMP_SPINCOUNT", spins[] = "1000"; /* tens of microseconds */
    if (getenv(variable) || getenv("OMP_WAIT_POLICY")) return;
    const char *program = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (program && setenv(variable, spins, 0) == 0) (void)execv(program, argv);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    restart_with_short_spins(argv);
    sl_catch_interrupts();
    (void)signal(SIGPIPE,
                 SIG_DFL); /* a reader that leaves ends us quietly, whatever we inherited */

    sluice_error error = {0};
    sluice_status status = dispatch(argc, argv, &error);
    if (status == SLUICE_OK) status = sl_flush(&error);
    if (status == SLUICE_OK) return EXIT_SUCCESS;
    if (sl_interrupted) {
        sl_notice("sluice: interrupted");
        return EXIT_INTERRUPTED;
    }
    sl_notice("sluice: %s", error.message);
    return status == SLUICE_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
}
