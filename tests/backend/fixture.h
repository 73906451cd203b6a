/* A small model with random weights on the back end under test, and ways to read texts with it. */
#ifndef TESTS_BACKEND_FIXTURE_H
#define TESTS_BACKEND_FIXTURE_H

#include "base/sizes.h"
#include "model/model.h"
#include "support/device.h"

#ifdef TEST_ON_GPU
#define BACKEND sl_cuda_backend
enum { CONTEXT = 4096 }; /* the longest pass, and more pages than attention has splits */
#else
#define BACKEND sl_cpu_backend
enum { CONTEXT = 384 };
#endif
enum {
    MAX_LAYERS = 3,
    MAX_DRAFTER_LAYERS = 2,
    VOCABULARY = 300,
    POISON = VOCABULARY - 1, /* a token that is in no text */
    SLOTS = 6,
    SNAPSHOTS = 4,
    SLOT_PAGES = CONTEXT / SL_PAGE_TOKENS
};

/* The two kinds of attention head that every back end runs, as members of an sl_shape. */
#define HYBRID_LAYERS                                                                              \
    .gdn_layers = 1, .attention_layers = 1, .attention = {6, 1, 256, 64, 1e7f, true},              \
    .gdn = {2, 6, 128, 128, GDN_PAIRING_TILED}
#define PLAIN_LAYERS(count) .attention_layers = (count), .attention = {10, 5, 128, 128, 1e6f, false}

typedef struct {
    sl_type gate, up, down;
} ffn_types;

/* A type that is left out is F32. */
typedef struct {
    const char *name;
    sl_shape shape; /* without its vocabulary and epsilon */
    sl_kv_type kv;
    sl_type embedding, input, output;
    ffn_types ffn, experts;
    sl_gdn_options gdn;
    bool may_split;  /* the device is not asked to be deterministic */
    int drafts;      /* as in sl_limits */
    int window;      /* of the drafter's first layer */
    bool causal;     /* that layer does not look ahead */
    bool own_tables; /* the drafter has an embedding and a head of its own */
} recipe;

typedef struct {
    const recipe *recipe;
    sl_weights weights;
    sl_layer_weights layers[MAX_LAYERS], drafter_layers[MAX_DRAFTER_LAYERS];
    sl_model *model;                                          /* NULL until a test loads it */
    int32_t tokens[SLOTS][CONTEXT], pages[SLOTS][SLOT_PAGES]; /* a text and pages for each slot */
} fixture;

/* The same recipe, with any drafter, gives the same model and texts. It must outlive the fixture.
 */
fixture *new_fixture(const recipe *wanted);
void free_fixture(fixture *f);

sl_model *load(const fixture *f, const sl_backend_ops *ops, int pass_rows);

/* A loaded fixture whose embeddings of POISON hold a NaN. It changes the recipe to suit. */
fixture *new_poisoned_fixture(recipe *wanted);

/* Runs tests whose state is one loaded fixture, with passes of two pages. */
int run_on_model(const recipe *wanted, const struct CMUnitTest *tests, size_t count);

/* All that a token gave. */
typedef struct {
    float logits[VOCABULARY];
    int used;
    int32_t experts[MAX_LAYERS][SL_MAX_USED_EXPERTS];
} result;

/* Holds NaN and experts of -1, so that what is never delivered shows. The caller frees it. */
result *new_results(const fixture *f, int count);
void clear_results(const fixture *f, result *results, int count);

/* Tokens `first` up to `end` of a text, with their results kept by position. */
sl_span span_of(const fixture *f, int slot, int text, sl_row_kind kind, int first, int end,
                result *results);

void step(sl_model *model, sl_span *spans, int count);

/* Reads a text alone: as a prompt up to `prompt`, then token by token up to `end`. */
result *read_alone(const fixture *f, sl_model *model, int slot, int text, int prompt, int end);

/* The relative L2 error of a row's logits. */
double logit_distance(const result *got, const result *wanted);

#endif
