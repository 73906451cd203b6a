#include "engine/sampling.h"

#include "base/clock.h"

#include <limits.h>
#include <sys/random.h>

static const float MAX_SETTING = 100, MIN_REPETITION_PENALTY = 0.01f;

static const sluice_sampling RECOMMENDED_THINKING = {.size = sizeof(sluice_sampling),
                                                     .temperature = 1,
                                                     .top_k = 20,
                                                     .top_p = 0.95f,
                                                     .repetition_penalty = 1};
static const sluice_sampling RECOMMENDED_ANSWERING = {.size = sizeof(sluice_sampling),
                                                      .temperature = 0.7f,
                                                      .top_k = 20,
                                                      .top_p = 0.8f,
                                                      .presence_penalty = 1.5f,
                                                      .repetition_penalty = 1};

static sluice_status check_range(const char *name, float value, float low, float high,
                                 sluice_error *error) {
    if (value >= low && value <= high) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s is %g; it must be from %g to %g", name, value,
                   low, high);
}

static sluice_status check(const sluice_sampling *settings, sluice_error *error) {
    if (settings->top_k < 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "top-k is %d; it must be 0 (all) or more",
                       settings->top_k);
    if (!(settings->top_p > 0 && settings->top_p <= 1))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "top-p is %g; it must be above 0 and at most 1",
                       settings->top_p);
    SL_TRY(check_range("the temperature", settings->temperature, 0, MAX_SETTING, error));
    SL_TRY(check_range("min-p", settings->min_p, 0, 1, error));
    SL_TRY(check_range("the presence penalty", settings->presence_penalty, -MAX_SETTING,
                       MAX_SETTING, error));
    SL_TRY(check_range("the frequency penalty", settings->frequency_penalty, -MAX_SETTING,
                       MAX_SETTING, error));
    return check_range("the repetition penalty", settings->repetition_penalty,
                       MIN_REPETITION_PENALTY, MAX_SETTING, error);
}

sluice_status sl_sampling_from(const sluice_sampling *settings, sl_sampling *sampling,
                               sluice_error *error) {
    /* Dividing by a smaller temperature could overflow, and would pick the best token anyway. */
    const float coldest = 1e-6f;
    SL_TRY(check(settings, error));
    *sampling = (sl_sampling){
        .temperature = settings->temperature < coldest ? 0 : settings->temperature,
        .top_k = settings->top_k,
        .top_p = settings->top_p,
        .min_p = settings->min_p,
        .presence_penalty = settings->presence_penalty,
        .frequency_penalty = settings->frequency_penalty,
        .repetition_penalty = settings->repetition_penalty,
        .seed = settings->seed,
    };
    return SLUICE_OK;
}

/* A source has either GGUF keys or a generation_config.json, never both. */
static void read_setting(const sl_source *source, const char *key, const json_t *config,
                         const char *member, float *setting) {
    const json_t *number = json_object_get(config, member);
    double value = json_number_value(number);
    if (json_is_number(number) || sl_value_real(sl_source_value(source, key), &value))
        *setting = (float)value;
}

static sluice_sampling with_file_settings(const sl_source *source, const json_t *config,
                                          sluice_sampling settings) {
    float top_k = (float)settings.top_k;
    read_setting(source, "general.sampling.temp", config, "temperature", &settings.temperature);
    read_setting(source, "general.sampling.top_k", config, "top_k", &top_k);
    read_setting(source, "general.sampling.top_p", config, "top_p", &settings.top_p);
    read_setting(source, "general.sampling.min_p", config, "min_p", &settings.min_p);
    read_setting(source, "general.sampling.penalty_repeat", config, "repetition_penalty",
                 &settings.repetition_penalty);
    /* Files write "no limit" as 0 or -1. */
    settings.top_k = top_k >= 1 && top_k < (float)INT_MAX ? (int)top_k : 0;
    if (json_is_false(json_object_get(config, "do_sample"))) settings.temperature = 0;
    return settings;
}

sluice_status sl_sampling_defaults_read(const sl_source *source, sl_sampling_defaults *defaults,
                                        sluice_error *error) {
    json_t *config = NULL;
    SL_TRY(sl_source_json(source, "generation_config.json", &config, error));
    *defaults = (sl_sampling_defaults){
        .thinking = with_file_settings(source, config, RECOMMENDED_THINKING),
        .answering = with_file_settings(source, config, RECOMMENDED_ANSWERING),
    };
    json_decref(config);
    if (check(&defaults->thinking, NULL) != SLUICE_OK)
        *defaults = (sl_sampling_defaults){
            RECOMMENDED_THINKING, RECOMMENDED_ANSWERING,
            "the model's sampling defaults are out of range; using the usual ones"};
    return SLUICE_OK;
}

uint64_t sl_fresh_seed(void) {
    uint32_t seed = 0;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed)
        seed = (uint32_t)(uint64_t)(sl_now() * 1e9);
    return seed;
}
