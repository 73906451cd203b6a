#include "model/binder.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DESCRIPTION_BYTES = 384 };

bool sl_binder_has(const sl_binder *binder, sl_tensor_role role) {
    char name[SL_MAX_TENSOR_NAME];
    return sl_find_role(binder->source, role, binder->place, name) != NULL;
}

static sluice_status report_missing(const sl_binder *binder, const char *name) {
    const char *path = sl_source_path(binder->source);
    int layer = binder->place.layer;
    if (layer == SL_NO_LAYER || binder->place.drafter)
        return sl_fail(binder->error, SLUICE_ERR_FORMAT, "%s: tensor %s is missing", path, name);
    const sl_config *config = binder->config;
    return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                   "%s: tensor %s is missing; %s gives %d layers, and layer %d should be %s", path,
                   name, config->keys[SL_SET_LAYERS], sl_config_get(config, SL_SET_LAYERS), layer,
                   config->is_gdn[layer] ? "Gated DeltaNet" : "attention");
}

static sluice_status report_type(const sl_binder *binder, const sl_stored_tensor *tensor) {
    sl_type last =
        sl_source_format_of(binder->source) == SL_SOURCE_FOLDER ? SL_BF16 : SL_TYPE_COUNT - 1;
    char known[DESCRIPTION_BYTES];
    int used = 0;
    for (sl_type type = 0; type < last; type++)
        used += snprintf(known + used, sizeof known - (size_t)used, "%s%s", used ? ", " : "",
                         sl_types[type].name);
    return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: tensor %s has type %s, which is not supported; use a model in %s or %s",
                   tensor->file, tensor->name, tensor->type_name, known, sl_types[last].name);
}

/* Dimensions of 1 change no layout, and the formats differ in which they keep. */
static bool has_shape(const sl_stored_tensor *tensor, const sl_role_shape *wanted) {
    for (int own = 0, other = 0;; own++, other++) {
        while (own < tensor->rank && tensor->dims[own] == 1) own++;
        while (other < SL_ROLE_RANK && wanted->sizes[other] == 1) other++;
        if (own == tensor->rank || other == SL_ROLE_RANK)
            return own == tensor->rank && other == SL_ROLE_RANK;
        if (tensor->dims[own] != (uint64_t)wanted->sizes[other]) return false;
    }
}

static void describe_settings(const sl_config *config, unsigned settings,
                              char text[DESCRIPTION_BYTES]) {
    int used = 0;
    for (sl_setting setting = 0; setting < SL_SETTING_COUNT && used < DESCRIPTION_BYTES; setting++)
        if (settings >> setting & 1)
            used +=
                snprintf(text + used, (size_t)(DESCRIPTION_BYTES - used), "%s%s = %d",
                         used ? ", " : "", config->keys[setting], sl_config_get(config, setting));
}

/* Outermost first, as in "rows x columns". */
static void describe_dims(const uint64_t *dims, int rank, char text[DESCRIPTION_BYTES]) {
    (void)snprintf(text, DESCRIPTION_BYTES, "1");
    for (int i = rank - 1, used = 0; i >= 0; i--)
        used += snprintf(text + used, (size_t)(DESCRIPTION_BYTES - used), "%s%" PRIu64,
                         used ? " x " : "", dims[i]);
}

static sluice_status report_shape(const sl_binder *binder, const sl_stored_tensor *tensor,
                                  const sl_role_shape *shape) {
    uint64_t dims[SL_ROLE_RANK];
    unsigned causes = 0;
    for (int i = 0; i < SL_ROLE_RANK; i++) {
        dims[i] = (uint64_t)shape->sizes[i];
        causes |= shape->settings[i];
    }
    char found[DESCRIPTION_BYTES], wanted[DESCRIPTION_BYTES], settings[DESCRIPTION_BYTES];
    describe_dims(tensor->dims, tensor->rank, found);
    describe_dims(dims, shape->settings[SL_MATRICES] ? SL_ROLE_RANK : SL_MATRICES, wanted);
    describe_settings(binder->config, causes, settings);
    return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                   "%s: tensor %s is %s, but should be %s according to %s", tensor->file,
                   tensor->name, found, wanted, settings);
}

static sluice_status bind_tensor(sl_binder *binder, sl_tensor_role role,
                                 const sl_stored_tensor **stored, sl_tensor *tensor) {
    sl_role_shape shape = sl_shape_of_role(role, binder->shape);
    *tensor = (sl_tensor){.rows = shape.sizes[SL_ROWS], .columns = shape.sizes[SL_COLUMNS]};

    char name[SL_MAX_TENSOR_NAME];
    const sl_stored_tensor *found = *stored =
        sl_find_role(binder->source, role, binder->place, name);
    if (!found) return report_missing(binder, name);
    if (!found->decodable) return report_type(binder, found);
    if (!has_shape(found, &shape)) return report_shape(binder, found, &shape);

    size_t count;
    binder->bound[found - sl_source_tensors(binder->source, &count)] = true;
    tensor->type = found->type;
    tensor->data = found->data;
    return SLUICE_OK;
}

sluice_status sl_bind_matrix(sl_binder *binder, sl_tensor_role role, sl_stack *stack) {
    const sl_stored_tensor *stored;
    sl_tensor *part = &stack->parts[stack->count++];
    SL_TRY(bind_tensor(binder, role, &stored, part));
    if (part->columns % SL_WIDTH_UNIT == 0) return SLUICE_OK;
    char settings[DESCRIPTION_BYTES];
    describe_settings(binder->config, sl_shape_of_role(role, binder->shape).settings[SL_COLUMNS],
                      settings);
    return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: tensor %s has %d columns (%s); only multiples of %d are supported",
                   stored->file, stored->name, part->columns, settings, SL_WIDTH_UNIT);
}

sluice_status sl_bind_override(sl_binder *binder, sl_tensor_role role, const sl_stack *usual,
                               sl_stack *stack) {
    if (!sl_binder_has(binder, role)) return SLUICE_OK;
    SL_TRY(sl_bind_matrix(binder, role, stack));
    const sl_tensor *own = stack->parts, *other = usual->parts;
    if (own->type == other->type && memcmp(own->data, other->data, sl_tensor_bytes(own)) == 0)
        *stack = (sl_stack){0};
    return SLUICE_OK;
}

sluice_status sl_bind_like(sl_binder *binder, sl_tensor_role role, const sl_tensor *first,
                           const void **data) {
    const sl_stored_tensor *stored;
    sl_tensor tensor;
    SL_TRY(bind_tensor(binder, role, &stored, &tensor));
    *data = tensor.data;
    if (tensor.type == first->type) return SLUICE_OK;
    return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: tensor %s has type %s, but the first expert's has %s; they must be alike",
                   stored->file, stored->name, stored->type_name, sl_types[first->type].name);
}

static float undo(sl_convention stored_as, float value) {
    if (stored_as == SL_ZERO_CENTRED) return 1 + value;
    return stored_as == SL_NEGATED_LOG ? -expf(value) : value;
}

sluice_status sl_bind_vector(sl_binder *binder, sl_tensor_role role, float **values) {
    const sl_stored_tensor *stored;
    sl_tensor tensor;
    SL_TRY(bind_tensor(binder, role, &stored, &tensor));
    size_t count = (size_t)tensor.rows * (size_t)tensor.columns;
    float *vector = *values = malloc(count * sizeof *vector);
    if (!vector) return sl_out_of_memory(binder->error);
    sl_decode_values(tensor.type, tensor.data, count, vector);

    bool plain = sl_source_format_of(binder->source) == SL_SOURCE_GGUF || !binder->config->hybrid;
    sl_convention stored_as = plain ? SL_PLAIN : sl_convention_of_role(role);
    for (size_t i = 0; i < count; i++) {
        vector[i] = undo(stored_as, vector[i]);
        if (!isfinite(vector[i]))
            return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                           "%s: tensor %s gives a value that is not finite", stored->file,
                           stored->name);
        if (role == SL_ROLE_DECAY_RATE && vector[i] > 0)
            return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                           "%s: tensor %s has a positive value, but should hold -exp(A_log)",
                           stored->file, stored->name);
    }
    return SLUICE_OK;
}

static bool begins_with(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) == 0;
}

static bool is_of_vision(const char *name) {
    static const char *const parts[] = {"v.", "mm.", "visual.", "model.visual.",
                                        "model.language_model.visual."};
    for (size_t i = 0; i < SL_COUNT(parts); i++)
        if (begins_with(name, parts[i])) return true;
    return false;
}

/* Which MTP layer has this tensor, or SL_NO_LAYER. */
static long mtp_layer_of(const sl_config *config, const char *name) {
    if (begins_with(name, "blk.")) {
        long block = strtol(name + strlen("blk."), NULL, 10),
             first = sl_config_get(config, SL_SET_LAYERS);
        return block >= first && block < first + config->mtp_layers ? block - first : SL_NO_LAYER;
    }
    if (begins_with(name, "model.")) name += strlen("model.");
    if (!begins_with(name, "mtp.")) return SL_NO_LAYER;
    return begins_with(name, "mtp.layers.") ? strtol(name + strlen("mtp.layers."), NULL, 10) : 0;
}

static sluice_status check_unbound(const sl_binder *binder, const sl_stored_tensor *tensor) {
    const sl_config *config = binder->config;
    long mtp_layer = mtp_layer_of(config, tensor->name);
    const char *key = config->keys[SL_SET_LAYERS];
    int layers = sl_config_get(config, SL_SET_LAYERS);
    if (binder->place.drafter == SL_DFLASH)
        return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                       "%s: tensor %s has no place in a DFlash drafter whose %s gives %d layers; "
                       "extensions such as DSpark and DFlash2 are not supported",
                       tensor->file, tensor->name, key, layers);
    if (binder->place.drafter == SL_MTP) {
        if (mtp_layer != 0) return SLUICE_OK;
        return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                       "%s: tensor %s has no place in an MTP layer", tensor->file, tensor->name);
    }
    if (mtp_layer != SL_NO_LAYER || is_of_vision(tensor->name)) return SLUICE_OK;
    return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: tensor %s has no place in a %s model whose %s gives %d layers",
                   tensor->file, tensor->name, config->architecture, key, layers);
}

sluice_status sl_bind_all(sl_binder binder, sluice_status (*bind)(sl_binder *, sl_weights *),
                          sl_weights *weights) {
    size_t count;
    const sl_stored_tensor *tensors = sl_source_tensors(binder.source, &count);
    bool *bound = binder.bound = calloc(count + 1, sizeof *bound);
    if (!bound) return sl_out_of_memory(binder.error);
    sluice_status status = bind(&binder, weights);
    for (size_t i = 0; i < count && status == SLUICE_OK; i++)
        if (!bound[i]) status = check_unbound(&binder, &tensors[i]);
    free(bound);
    return status;
}
