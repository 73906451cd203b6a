/* What main needs to know of a command. */
#ifndef SL_CLI_COMMAND_H
#define SL_CLI_COMMAND_H

#include "cli/options.h"

/* The part of the command line that the commands share. */
typedef struct {
    const char *model;
    sluice_options engine;
} sl_common;

typedef struct {
    const char *name;
    const char *summary;      /* one line */
    const char *usage;        /* the arguments after the name */
    const char *details;      /* paragraphs for --help */
    const sl_option *options; /* its own, which write into its settings */
    bool needs_no_engine;     /* so it takes no options of the device, context or kernels */
    bool speculates;          /* it takes the options of speculation, which is otherwise off */
    sluice_status (*run)(const sl_common *common, sluice_error *error);
} sl_command;

extern const sl_command sl_run_command, sl_serve_command, sl_bench_command, sl_score_command,
    sl_inspect_command, sl_tokenize_command;

/* The rows of --think and --no-think, which set an int to a sluice_thinking. */
#define SL_THINK_OPTION(target)                                                                    \
    { 0, "think", NULL, "reason before answering", SL_OPT_CHOICE, SLUICE_THINK_ON, target }
#define SL_NO_THINK_OPTION(target)                                                                 \
    { 0, "no-think", NULL, "answer at once", SL_OPT_CHOICE, SLUICE_THINK_OFF, target }

/* The rows of --drafter and --draft-model, which set a const char *. */
#define SL_DRAFTER_OPTION(target)                                                                  \
    { 0, "drafter", "NAME", "auto (the default), mtp, dflash or lookup", SL_OPT_TEXT, 0, target }
#define SL_DRAFT_MODEL_OPTION(target)                                                              \
    {                                                                                              \
        0, "draft-model", "MODEL", "a DFlash drafter that was made for this model", SL_OPT_TEXT,   \
            0, target                                                                              \
    }

#endif
