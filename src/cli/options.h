/* Command-line options, as tables that drive both parsing and --help. */
#ifndef SL_CLI_OPTIONS_H
#define SL_CLI_OPTIONS_H

#include "base/error.h"

#include <stdio.h>

enum { SL_MAX_OPTIONS = 48, SL_MAX_LISTED = 64 };

/* What an option takes, and so the type of its target. */
typedef enum {
    SL_OPT_FLAG,   /* bool, set to true */
    SL_OPT_CHOICE, /* int, set to the option's `number` */
    SL_OPT_TEXT,   /* const char * */
    SL_OPT_TEXTS,  /* sl_texts; each use adds one */
    SL_OPT_COUNT,  /* int, at least the option's `number` */
    SL_OPT_COUNTS, /* sl_counts, from "1,2,3", each at least `number`; replaces the default */
    SL_OPT_DRAFT,  /* int, as sluice_options.draft_tokens, from "auto" or a length */
    SL_OPT_SEED,   /* int64_t, not negative */
    SL_OPT_SIZE,   /* size_t, bytes from `number` MiB to 1 PiB, from "24G", "23.5GiB" or "0" */
    SL_OPT_REAL    /* float, finite */
} sl_option_kind;

typedef struct {
    size_t count;
    const char *items[SL_MAX_LISTED];
} sl_texts;

typedef struct {
    size_t count;
    int items[SL_MAX_LISTED];
} sl_counts;

int sl_largest_count(const sl_counts *counts);

/* A table of options ends with one that has no name. */
typedef struct {
    char letter; /* or 0 */
    const char *name;
    const char *value; /* what --help calls the value; NULL for flags and choices */
    const char *help;
    sl_option_kind kind;
    int number;
    void *target;
} sl_option;

/* Reads argv[1] onwards into the targets of `tables`, a list that ends with NULL. One argument may
 * be no option; it goes to `*operand`, unless an option has set that. */
sluice_status sl_options_parse(const sl_option *const *tables, int argc, char **argv,
                               const char **operand, sluice_error *error);

/* One line for each option. */
void sl_options_print(const sl_option *const *tables, FILE *out);

#endif
