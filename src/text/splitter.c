#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "text/slice.h"

/* The reference tokenizer follows Unicode 16, and PCRE2 10.42 Unicode 14. These classes add the
 * characters assigned in between. */
#define LETTERS                                                                                    \
    "\\p{L}\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"         \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}"         \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}"           \
    "\\x{113D3}\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}"          \
    "\\x{1342F}\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}"                    \
    "\\x{16D40}-\\x{16D6C}\\x{18CFF}\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}"                     \
    "\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}"          \
    "\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define MARKS                                                                                      \
    "\\p{M}\\x{897}\\x{CF3}\\x{ECE}\\x{10D69}-\\x{10D6D}\\x{10EFC}-\\x{10EFF}\\x{11241}"           \
    "\\x{113B8}-\\x{113C0}\\x{113C2}\\x{113C5}\\x{113C7}-\\x{113CA}\\x{113CC}-\\x{113D0}"          \
    "\\x{113D2}\\x{113E1}-\\x{113E2}\\x{11F00}-\\x{11F01}\\x{11F03}\\x{11F34}-\\x{11F3A}"          \
    "\\x{11F3E}-\\x{11F42}\\x{11F5A}\\x{13440}\\x{13447}-\\x{13455}\\x{1611E}-\\x{1612F}"          \
    "\\x{1E08F}\\x{1E4EC}-\\x{1E4EF}\\x{1E5EE}-\\x{1E5EF}"
#define NUMBERS                                                                                    \
    "\\p{N}\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}"   \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"         \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"
/* Unlike the reference's, PCRE2's \s also holds U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

/* The first alternative that matches wins. */
/* clang-format off */
#define PATTERN(word) \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)"                 /* an English contraction */ \
    "|[^\\r\\n" LETTERS NUMBERS "]?[" word "]+"    /* a word, and one character before it */ \
    "|[" NUMBERS "]"                               /* one digit */ \
    "| ?[^" SPACES word NUMBERS "]+[\\r\\n]*"      /* symbols, and the line breaks after them */ \
    "|[" SPACES "]*[\\r\\n]+"                      /* space up to its last line break */ \
    "|[" SPACES "]+(?![^" SPACES "])"              /* space, less the one before a word */ \
    "|[" SPACES "]+"
/* clang-format on */

static const struct {
    const char *published, *compiled;
} patterns[] = {
    [SL_SPLIT_QWEN2] = {"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}"
                        "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+",
                        PATTERN(LETTERS)},
    [SL_SPLIT_QWEN35] = {"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}"
                         "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+",
                         PATTERN(LETTERS MARKS)},
};

struct sl_splitter {
    pcre2_code *code;
    pcre2_match_context *limits;
};

bool sl_split_rule_of_pattern(sl_string pattern, sl_split_rule *rule) {
    for (size_t i = 0; i < SL_COUNT(patterns); i++) {
        if (!sl_string_is(pattern, patterns[i].published)) continue;
        *rule = (sl_split_rule)i;
        return true;
    }
    return false;
}

static sluice_status fail_in_pcre2(int code, sluice_error *error) {
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "PCRE2 cannot split text: %s", (char *)reason);
}

sluice_status sl_splitter_open(sl_split_rule rule, sl_splitter **out, sluice_error *error) {
    *out = NULL;
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)patterns[rule].compiled, PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF | PCRE2_ANCHORED, &code, &offset, NULL);
    if (!compiled) return fail_in_pcre2(code, error);
    (void)pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE); /* where it fails, PCRE2 interprets */

    sl_splitter *splitter = malloc(sizeof *splitter);
    pcre2_match_context *limits = splitter ? pcre2_match_context_create(NULL) : NULL;
    if (!limits) {
        free(splitter);
        pcre2_code_free(compiled);
        return sl_out_of_memory(error);
    }
    /* Matching is linear in the text, but a long run of spaces would pass the default limit. */
    pcre2_set_match_limit(limits, UINT32_MAX);
    *splitter = (sl_splitter){compiled, limits};
    *out = splitter;
    return SLUICE_OK;
}

void sl_splitter_close(sl_splitter *splitter) {
    if (!splitter) return;
    pcre2_match_context_free(splitter->limits);
    pcre2_code_free(splitter->code);
    free(splitter);
}

sluice_status sl_splitter_run(const sl_splitter *splitter, sl_string text, sl_word_sink *sink,
                              void *context, sluice_error *error) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match) return sl_out_of_memory(error);
    sluice_status status = SLUICE_OK;
    for (size_t start = 0, end; status == SLUICE_OK && start < text.size; start = end) {
        int code = pcre2_match(splitter->code, (PCRE2_SPTR)text.data, text.size, start,
                               PCRE2_NO_UTF_CHECK, match, splitter->limits);
        end = pcre2_get_ovector_pointer(match)[1];
        status = code < 0 ? fail_in_pcre2(code, error)
                          : sink(context, sl_slice(text, start, end), error);
    }
    pcre2_match_data_free(match);
    return status;
}
