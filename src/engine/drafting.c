#include "engine/drafting.h"

#include "model/describe.h"

#include <stdio.h>

_Static_assert((int)SLUICE_DRAFT_MAX == (int)SL_MAX_DRAFTS, "sluice.h states the limit");

/* SL_DRAFT_SOURCES stands for "auto". */
static sluice_status read_drafter(const sluice_options *options, sl_draft_source *source,
                                  sluice_error *error) {
    const char *name = options->drafter ? options->drafter : "auto";
    *source = 0;
    while (*source < SL_DRAFT_SOURCES && strcmp(name, sl_draft_source_name(*source)) != 0)
        ++*source;
    if (*source == SL_DRAFT_SOURCES && strcmp(name, "auto") != 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "unknown drafter '%s'; use auto, mtp, dflash or lookup", name);
    if (*source == SL_BY_DFLASH && !options->draft_model)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the drafter dflash needs a draft model");
    if ((*source == SL_BY_MTP || *source == SL_BY_LOOKUP) && options->draft_model)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the drafter %s takes no draft model", name);
    return SLUICE_OK;
}

static sluice_status read_wishes(const sluice_options *options, const sl_weights *weights,
                                 sl_drafting *drafting, sluice_error *error) {
    *drafting = (sl_drafting){0};
    if (options->draft_tokens < SLUICE_DRAFT_OFF || options->draft_tokens > SLUICE_DRAFT_MAX)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "drafts of %d tokens were asked for; they can have 1 to %d",
                       options->draft_tokens, SLUICE_DRAFT_MAX);
    sl_draft_source source;
    SL_TRY(read_drafter(options, &source, error));
    if (options->draft_tokens == SLUICE_DRAFT_OFF) return SLUICE_OK;
    drafting->length = options->draft_tokens;
    drafting->named = source != SL_DRAFT_SOURCES || options->draft_model;
    if (source == SL_DRAFT_SOURCES) {
        drafting->uses[SL_BY_DFLASH] = options->draft_model;
        drafting->uses[SL_BY_MTP] = !options->draft_model && weights->mtp_layers;
        source = SL_BY_LOOKUP;
    }
    drafting->uses[source] = true;
    return SLUICE_OK;
}

static sluice_status add_network(const sluice_options *options, const sl_drafting *drafting,
                                 sl_checkpoint *checkpoint, const sl_target *target,
                                 sluice_error *error) {
    sl_weights *weights = &checkpoint->weights;
    if (drafting->uses[SL_BY_DFLASH]) {
        SL_TRY(sl_source_open(options->draft_model, &checkpoint->draft_source, error));
        SL_TRY(sl_describe_dflash(checkpoint->draft_source, weights, error));
    } else if (drafting->uses[SL_BY_MTP]) {
        SL_TRY(sl_describe_mtp(checkpoint->source, weights, error));
    }
    return target->ops->check_shape(&target->device, &weights->shape, error);
}

sluice_status sl_drafting_choose(const sluice_options *options, sl_checkpoint *checkpoint,
                                 sl_target *target, sl_drafting *drafting, sluice_error *notice,
                                 sluice_error *error) {
    sl_weights *weights = &checkpoint->weights;
    notice->status = SLUICE_OK;
    SL_TRY(read_wishes(options, weights, drafting, error));
    if (options->draft_tokens == SLUICE_DRAFT_OFF) return SLUICE_OK;
    if (weights->shape.gdn_layers && target->device.gdn.kernel == GDN_KERNEL_CHUNKED) {
        bool gave_way = sl_drafting_turn_off(drafting, target);
        sl_error_set(gave_way ? notice : error, SLUICE_ERR_ARGUMENT,
                     "the chunked GDN kernel cannot verify drafts");
        return gave_way ? SLUICE_OK : SLUICE_ERR_ARGUMENT;
    }

    target->drafts = drafting->length ? drafting->length : SL_MAX_DRAFTS;
    sluice_error failure;
    if (add_network(options, drafting, checkpoint, target, &failure) == SLUICE_OK) return SLUICE_OK;
    if (!sl_drafting_drop_mtp(drafting, weights))
        return sl_fail(error, failure.status, "%s", failure.message);
    *notice = failure;
    return SLUICE_OK;
}

bool sl_drafting_drop_mtp(sl_drafting *drafting, sl_weights *weights) {
    if (drafting->named || !drafting->uses[SL_BY_MTP]) return false;
    drafting->uses[SL_BY_MTP] = false;
    sl_drafter_release(weights);
    return true;
}

bool sl_drafting_turn_off(sl_drafting *drafting, sl_target *target) {
    if (drafting->named || drafting->length || !drafting->uses[SL_BY_LOOKUP]) return false;
    *drafting = (sl_drafting){0};
    target->drafts = 0;
    return true;
}

sl_phrase sl_drafting_phrase(const sl_drafting *drafting) {
    const char *names[SL_DRAFT_SOURCES] = {"", ""};
    int count = 0;
    for (sl_draft_source source = 0; source < SL_DRAFT_SOURCES; source++)
        if (drafting->uses[source]) names[count++] = sl_draft_source_name(source);
    char length[32] = "as many tokens as pay";
    if (drafting->length)
        (void)snprintf(length, sizeof length, "%d token%s", drafting->length,
                       drafting->length == 1 ? "" : "s");
    sl_phrase phrase = {"off"};
    if (count)
        (void)snprintf(phrase.text, sizeof phrase.text, "%s%s%s, %s", names[0],
                       count > 1 ? " and " : "", names[1], length);
    return phrase;
}
