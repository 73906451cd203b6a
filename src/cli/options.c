#include "cli/options.h"

#include "base/sizes.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    OPERAND = 1,      /* what getopt returns for an argument that is no option */
    FIRST_CODE = 256, /* and for the first option that has no letter */
    HELP_COLUMN = 30
};

/* The tables in getopt's form. */
typedef struct {
    int count;
    const sl_option *options[SL_MAX_OPTIONS];
    struct option names[SL_MAX_OPTIONS + 1];
    char letters[sizeof "-:" + (size_t)2 * SL_MAX_OPTIONS];
} grammar;

static sluice_status build_grammar(const sl_option *const *tables, grammar *out,
                                   sluice_error *error) {
    *out = (grammar){.letters = "-:"};
    char *letter = out->letters + strlen(out->letters);
    for (; *tables; tables++) {
        for (const sl_option *option = *tables; option->name; option++) {
            if (out->count == SL_MAX_OPTIONS)
                return sl_fail(error, SLUICE_ERR_ARGUMENT, "a command has too many options");
            int code = option->letter ? option->letter : FIRST_CODE + out->count;
            int argument = option->value ? required_argument : no_argument;
            out->names[out->count] = (struct option){option->name, argument, NULL, code};
            out->options[out->count++] = option;
            if (option->letter) *letter++ = option->letter;
            if (option->letter && option->value) *letter++ = ':';
        }
    }
    return SLUICE_OK;
}

static const sl_option *option_for(const grammar *known, int code) {
    for (int i = 0; i < known->count; i++)
        if (known->names[i].val == code) return known->options[i];
    return NULL;
}

/* llama.cpp's spellings of our options, where they are neither our letter nor our name. */
static char *respelled(const grammar *known, char *argument) {
    static char spellings[][2][24] = {{"-np", "--parallel"},
                                      {"-to", "--timeout"},
                                      {"--ctx-size", "--context"},
                                      {"-md", "--draft-model"},
                                      {"--model-draft", "--draft-model"},
                                      {"--spec-draft-model", "--draft-model"},
                                      {"--draft-max", "--draft"},
                                      {"--spec-draft-n-max", "--draft"}};
    for (size_t i = 0; i < SL_COUNT(spellings); i++) {
        if (strcmp(argument, spellings[i][0]) != 0) continue;
        for (int j = 0; j < known->count; j++)
            if (strcmp(known->names[j].name, spellings[i][1] + strlen("--")) == 0)
                return spellings[i][1];
    }
    return argument;
}

/* Reads decimal digits and moves `*text` past them. */
static bool take_integer(const char **text, int64_t low, int64_t high, int64_t *integer) {
    if (!isdigit((unsigned char)**text)) return false;
    char *end = NULL;
    errno = 0;
    *integer = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0 && *integer >= low && *integer <= high;
}

static sluice_status read_integer(const sl_option *option, const char *text, int64_t high,
                                  int64_t *integer, sluice_error *error) {
    const char *rest = text;
    if (take_integer(&rest, option->number, high, integer) && !*rest) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "--%s takes a whole number from %d to %lld, not '%s'", option->name,
                   option->number, (long long)high, text);
}

static sluice_status read_count(const sl_option *option, const char *text, sluice_error *error) {
    int64_t count = 0;
    SL_TRY(read_integer(option, text, INT_MAX, &count, error));
    *(int *)option->target = (int)count;
    return SLUICE_OK;
}

static sluice_status read_counts(const sl_option *option, const char *text, sluice_error *error) {
    sl_counts *counts = option->target;
    counts->count = 0;
    int64_t count = 0;
    for (const char *rest = text; counts->count < SL_MAX_LISTED; rest++) {
        if (!take_integer(&rest, option->number, INT_MAX, &count)) break;
        counts->items[counts->count++] = (int)count;
        if (!*rest) return SLUICE_OK;
        if (*rest != ',') break;
    }
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "--%s takes up to %d whole numbers joined by commas, not '%s'", option->name,
                   SL_MAX_LISTED, text);
}

int sl_largest_count(const sl_counts *counts) {
    int largest = 0;
    for (size_t i = 0; i < counts->count; i++) largest = SL_MAX(largest, counts->items[i]);
    return largest;
}

static sluice_status read_draft(const sl_option *option, const char *text, sluice_error *error) {
    const char *rest = text;
    int64_t length = 0;
    if (strcmp(text, "auto") == 0)
        *(int *)option->target = SLUICE_DRAFT_AUTO;
    else if (take_integer(&rest, 0, SLUICE_DRAFT_MAX, &length) && !*rest)
        *(int *)option->target = length ? (int)length : SLUICE_DRAFT_OFF;
    else
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "--%s takes auto or a whole number from 0 to %d, not '%s'", option->name,
                       SLUICE_DRAFT_MAX, text);
    return SLUICE_OK;
}

static sluice_status read_real(const sl_option *option, const char *text, sluice_error *error) {
    char *end = NULL;
    float real = strtof(text, &end);
    if (end == text || *end || !isfinite(real))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--%s takes a number such as 0.5, not '%s'",
                       option->name, text);
    *(float *)option->target = real;
    return SLUICE_OK;
}

/* G, GB and GiB are all 2^30 bytes, as they are on a graphics card's box. 0 for an unknown unit. */
static double bytes_of_unit(const char *unit) {
    int prefix = toupper((unsigned char)*unit);
    if (prefix != 'M' && prefix != 'G') return 0;
    if (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0) return 0;
    return prefix == 'G' ? SL_GIB : SL_MIB;
}

static sluice_status read_size(const sl_option *option, const char *text, sluice_error *error) {
    const double largest = 0x1p50;
    char *unit = NULL;
    double number = strtod(text, &unit), bytes = number * bytes_of_unit(unit);
    bool is_size = unit > text && unit == text + strspn(text, "0123456789.") &&
                   (bytes_of_unit(unit) > 0 || strcmp(text, "0") == 0);
    if (!is_size || !(bytes >= option->number * (double)SL_MIB && bytes <= largest))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "--%s takes a size such as 24G, 23.5G or 8192M, not '%s'", option->name,
                       text);
    *(size_t *)option->target = (size_t)bytes;
    return SLUICE_OK;
}

static sluice_status add_text(const sl_option *option, const char *text, sluice_error *error) {
    sl_texts *texts = option->target;
    if (texts->count == SL_MAX_LISTED)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--%s can be given at most %d times",
                       option->name, SL_MAX_LISTED);
    texts->items[texts->count++] = text;
    return SLUICE_OK;
}

static sluice_status apply(const sl_option *option, const char *text, sluice_error *error) {
    switch (option->kind) {
    case SL_OPT_FLAG:
        *(bool *)option->target = true;
        break;
    case SL_OPT_CHOICE:
        *(int *)option->target = option->number;
        break;
    case SL_OPT_TEXT:
        *(const char **)option->target = text;
        break;
    case SL_OPT_TEXTS:
        return add_text(option, text, error);
    case SL_OPT_COUNT:
        return read_count(option, text, error);
    case SL_OPT_COUNTS:
        return read_counts(option, text, error);
    case SL_OPT_DRAFT:
        return read_draft(option, text, error);
    case SL_OPT_SEED:
        return read_integer(option, text, INT64_MAX, option->target, error);
    case SL_OPT_SIZE:
        return read_size(option, text, error);
    case SL_OPT_REAL:
        return read_real(option, text, error);
    }
    return SLUICE_OK;
}

static sluice_status take_operand(const char *text, const char **operand, sluice_error *error) {
    if (*operand)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "unexpected argument '%s' beside '%s'", text,
                       *operand);
    *operand = text;
    return SLUICE_OK;
}

/* getopt takes any unique start of a name, which a later release's options could make ambiguous. */
static bool is_abbreviated(const sl_option *option, const char *argument) {
    return strncmp(argument, "--", 2) == 0 && strcspn(argument + 2, "=") < strlen(option->name);
}

/* getopt would read llama.cpp's -ngl as -n gl, and -alias as -a lias. */
static bool joins_letters(const char *argument) {
    return argument[0] == '-' && isalpha((unsigned char)argument[1]) &&
           isalpha((unsigned char)argument[2]);
}

static sluice_status refuse(const sl_option *option, const char *argument, sluice_error *error) {
    if (option && is_abbreviated(option, argument))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "unknown option '%s' (did you mean --%s?)",
                       argument, option->name);
    if (option)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--%s %s", option->name,
                       option->value ? "needs a value" : "takes no value");
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "unknown option '%s'", argument);
}

sluice_status sl_options_parse(const sl_option *const *tables, int argc, char **argv,
                               const char **operand, sluice_error *error) {
    grammar known;
    SL_TRY(build_grammar(tables, &known, error));
    const char *found = NULL;
    optind = 0; /* makes getopt start afresh */
    for (int at = 1;; at = optind) {
        if (at < argc) argv[at] = respelled(&known, argv[at]);
        int code = getopt_long(argc, argv, known.letters, known.names, NULL);
        if (code == -1) break;
        const sl_option *option = option_for(&known, code);
        if (joins_letters(argv[at])) return refuse(NULL, argv[at], error);
        if (code == OPERAND)
            SL_TRY(take_operand(optarg, &found, error));
        else if (option && !is_abbreviated(option, argv[at]))
            SL_TRY(apply(option, optarg, error));
        else
            return refuse(option ? option : option_for(&known, optopt), argv[at], error);
    }
    for (; optind < argc; optind++) SL_TRY(take_operand(argv[optind], &found, error));
    return found ? take_operand(found, operand, error) : SLUICE_OK;
}

void sl_options_print(const sl_option *const *tables, FILE *out) {
    for (; *tables; tables++) {
        for (const sl_option *option = *tables; option->name; option++) {
            int width =
                option->letter ? fprintf(out, "  -%c,", option->letter) : fprintf(out, "     ");
            width += fprintf(out, " --%s %s", option->name, option->value ? option->value : "");
            (void)fprintf(out, "%*s  %s\n", HELP_COLUMN - width, "", option->help);
        }
    }
}
