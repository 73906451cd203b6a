#include "fuzz/model.h"

#include "base/sizes.h"
#include "text/markers.h"
#include "text/slice.h"

enum { TEMPLATES = SL_TEMPLATE_QWEN38 + 1 };

static sl_checkpoint checkpoint;
static int32_t byte_tokens[UINT8_MAX + 1];

static void open_model(void) {
    REQUIRE(sl_checkpoint_open(BUNDLED_MODEL, &checkpoint, NULL) == SLUICE_OK);
    for (int32_t id = 0; id < sl_tokenizer_size(checkpoint.tokenizer); id++) {
        sl_string bytes = sl_tokenizer_bytes(checkpoint.tokenizer, id);
        if (bytes.size == 1) byte_tokens[(uint8_t)bytes.data[0]] = id;
    }
}

const sl_checkpoint *bundled_model(unsigned choice) {
    if (!checkpoint.source) open_model();
    checkpoint.chat.template = (sl_template)(choice % TEMPLATES);
    return &checkpoint;
}

const sl_lexicon *bundled_lexicon(void) {
    static sl_lexicon *lexicon;
    if (!checkpoint.source) open_model();
    if (!lexicon) REQUIRE(sl_lexicon_open(checkpoint.tokenizer, &lexicon, NULL) == SLUICE_OK);
    return lexicon;
}

static int32_t first_token(sl_string text) {
    static const char *const markers[] = {SL_THINK_START,  SL_THINK_END,  SL_CALL_START,
                                          SL_CALL_END,     SL_TURN_START, SL_TURN_END,
                                          SL_RESULT_START, SL_RESULT_END, "<|endoftext|>"};
    for (size_t i = 0; text.data[0] == '<' && i < SL_COUNT(markers); i++)
        if (sl_starts_with(text, sl_string_of(markers[i])))
            return sl_tokenizer_marker(checkpoint.tokenizer, markers[i]);
    return byte_tokens[(uint8_t)text.data[0]];
}

void spell_bytes(sl_string text, sl_tokens *tokens) {
    while (text.size) {
        int32_t id = first_token(text);
        REQUIRE(id >= 0 && sl_tokens_append(tokens, id, NULL) == SLUICE_OK);
        text = sl_slice_from(text, sl_tokenizer_bytes(checkpoint.tokenizer, id).size);
    }
}
