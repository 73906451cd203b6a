#include "cli/hub_files.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/sizes.h"

#define DEFAULT_QUANT "Q4_K_M"
#define WHOLE_WEIGHTS "model.safetensors"
#define PART_NUMBER "[0-9][0-9][0-9][0-9][0-9]"

enum { PART_SUFFIX_BYTES = sizeof "-00001-of-00002.gguf" - 1 };

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

/* Names come from the server and become paths, so each must stay below the folder it is put in. */
static bool is_safe(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\\') return false;
    for (const char *part = name;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false;
        part += size;
        if (!*part) return true;
    }
}

static sluice_status choose(const char *repo, const char *name, json_t *listing, json_t *chosen,
                            sluice_error *error) {
    if (!is_safe(name))
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: refusing the unsafe file name \"%s\"", repo,
                       name);
    json_t *size = json_object_get(listing, name);
    if (!size) return sl_fail(error, SLUICE_ERR_FORMAT, "%s: has no %s", repo, name);
    return json_object_set(chosen, name, size) == 0 ? SLUICE_OK : sl_out_of_memory(error);
}

/* The weights come last, so a cached folder that has them has everything. */
static sluice_status choose_folder(const char *repo, bool is_drafter, json_t *listing,
                                   json_t *chosen, sluice_error *error) {
    static const char *const optional[] = {"tokenizer_config.json", "generation_config.json",
                                           "chat_template.jinja"};
    SL_TRY(choose(repo, "config.json", listing, chosen, error));
    if (!is_drafter) SL_TRY(choose(repo, "tokenizer.json", listing, chosen, error));
    for (size_t i = 0; i < SL_COUNT(optional); i++)
        if (json_object_get(listing, optional[i]))
            SL_TRY(choose(repo, optional[i], listing, chosen, error));
    const char *weights = json_object_get(listing, WHOLE_WEIGHTS) ? WHOLE_WEIGHTS : SL_HUB_INDEX;
    return choose(repo, weights, listing, chosen, error);
}

sluice_status sl_hub_choose_shards(const char *repo, const char *index_path, json_t *listing,
                                   json_t *chosen, sluice_error *error) {
    json_t *index = json_load_file(index_path, 0, NULL);
    json_t *shards = json_object_get(index, "weight_map"), *shard;
    sluice_status status = SLUICE_OK;
    if (json_object_size(shards) == 0)
        status = sl_fail(error, SLUICE_ERR_FORMAT, "%s: is not JSON with a weight_map", index_path);
    const char *tensor;
    json_object_foreach(shards, tensor, shard) {
        if (status == SLUICE_OK)
            status = choose(repo, json_is_string(shard) ? json_string_value(shard) : "", listing,
                            chosen, error);
    }
    json_decref(index);
    return status;
}

static bool is_part(const char *name) {
    return matches("*-" PART_NUMBER "-of-" PART_NUMBER ".gguf", name);
}

/* Leaves out later parts, vision projectors and importance matrices. */
static bool starts_model(const char *name) {
    return matches("*.gguf", name) && (!is_part(name) || matches("*-00001-of-?????.gguf", name)) &&
           !matches("*mmproj*", name) && !matches("imatrix*", name) &&
           !matches("*imatrix.gguf", name);
}

/* As a whole word, so that F16 does not find BF16, nor Q6_K Q6_K_L. */
static const char *find_quant(const char *name, const char *quant) {
    for (const char *at = name; (at = strcasestr(at, quant)); at++)
        if ((at == name || strchr("-._/", at[-1])) && strchr("-./", at[strlen(quant)])) return at;
    return NULL;
}

/* 0 for no fit. Q4_K_M finds UD-Q4_K_M too, but prefers the plain file. */
static int fit(const char *name, const char *quant) {
    static const char variant[] = "UD-";
    const size_t variant_size = sizeof variant - 1;
    enum { ANY_MODEL = 1, VARIANT, EXACT };
    if (!starts_model(name)) return 0;
    const char *at = find_quant(name, quant ? quant : DEFAULT_QUANT);
    if (!at) return quant ? 0 : ANY_MODEL;
    bool is_variant = (size_t)(at - name) >= variant_size &&
                      !strncasecmp(at - variant_size, variant, variant_size);
    return is_variant ? VARIANT : EXACT;
}

static sluice_status fail_to_choose(const char *repo, const char *quant, int best_fit,
                                    json_t *listing, sluice_error *error) {
    sl_buffer names = {0};
    const char *name;
    json_t *size;
    json_object_foreach(listing, name, size) {
        if (!starts_model(name) || fit(name, quant) != best_fit) continue;
        if (names.size > 0) sl_buffer_append_text(&names, ", ");
        sl_buffer_append_text(&names, name);
    }
    if (!names.data)
        sl_error_set(error, SLUICE_ERR_ARGUMENT, "%s: has no %s", repo,
                     quant ? "GGUF model; leave out the quant" : "GGUF or safetensors model");
    else if (best_fit == 0)
        sl_error_set(error, SLUICE_ERR_ARGUMENT, "%s: has no %s; it has %s", repo, quant,
                     names.data);
    else
        sl_error_set(error, SLUICE_ERR_ARGUMENT, "%s: add a colon and one of these: %s", repo,
                     names.data);
    sl_buffer_free(&names);
    return SLUICE_ERR_ARGUMENT;
}

static sluice_status find_gguf(const char *repo, const char *quant, json_t *listing,
                               const char **gguf, sluice_error *error) {
    int best_fit = 0, ties = 0;
    const char *name;
    json_t *size;
    json_object_foreach(listing, name, size) {
        int its_fit = fit(name, quant);
        ties = its_fit > best_fit ? 0 : ties + (its_fit == best_fit);
        if (its_fit > best_fit) *gguf = name;
        best_fit = SL_MAX(best_fit, its_fit);
    }
    if (best_fit > 0 && ties == 0) return SLUICE_OK;
    return fail_to_choose(repo, quant, best_fit, listing, error);
}

static sluice_status choose_parts(const char *repo, const char *first, json_t *listing,
                                  json_t *chosen, sluice_error *error) {
    SL_TRY(choose(repo, first, listing, chosen, error));
    if (!is_part(first)) return SLUICE_OK;
    const char *total = strrchr(first, '-') + 1;
    int stem = (int)strlen(first) - PART_SUFFIX_BYTES;
    for (long part = 2; part <= strtol(total, NULL, 10); part++) {
        char name[PATH_MAX];
        (void)snprintf(name, sizeof name, "%.*s-%05ld-of-%s", stem, first, part, total);
        SL_TRY(choose(repo, name, listing, chosen, error));
    }
    return SLUICE_OK;
}

sluice_status sl_hub_choose(const char *repo, const char *quant, bool is_drafter, json_t *listing,
                            json_t *chosen, const char **gguf, sluice_error *error) {
    *gguf = NULL;
    if (!quant &&
        (json_object_get(listing, SL_HUB_INDEX) || json_object_get(listing, WHOLE_WEIGHTS)))
        return choose_folder(repo, is_drafter, listing, chosen, error);
    SL_TRY(find_gguf(repo, quant, listing, gguf, error));
    return choose_parts(repo, *gguf, listing, chosen, error);
}
