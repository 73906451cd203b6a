#include "engine/store/piece.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define MAGIC "sluice cache"
#define NAME_START "sluice-"
#define PAGE_ENDING ".page"
#define STATE_ENDING ".state"

static const char HEX_DIGITS[] = "0123456789abcdef";

typedef struct {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
    sl_label label;
    uint64_t body_sum, header_sum;
} header_fields;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");
_Static_assert(sizeof(header_fields) == SL_PIECE_HEADER_BYTES, "the header has no padding");

sl_key sl_key_of(const void *bytes, size_t size) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes, size));
    sl_key key;
    memcpy(key.bytes, canonical.digest, sizeof key.bytes);
    return key;
}

sl_piece_name sl_key_in_hex(sl_key key) {
    sl_piece_name hex = {""};
    for (size_t i = 0; i < sizeof key.bytes; i++) {
        hex.text[2 * i] = HEX_DIGITS[key.bytes[i] / 16];
        hex.text[2 * i + 1] = HEX_DIGITS[key.bytes[i] % 16];
    }
    return hex;
}

sl_piece_name sl_name_of(const sl_label *label) {
    sl_piece_name name;
    (void)snprintf(name.text, sizeof name.text, NAME_START "%.32s%s",
                   sl_key_in_hex(sl_label_key(label)).text,
                   label->kind == SL_STATE ? STATE_ENDING : PAGE_ENDING);
    return name;
}

bool sl_is_piece_name(const char *name) {
    if (strncmp(name, NAME_START, strlen(NAME_START)) != 0) return false;
    const char *digits = name + strlen(NAME_START), *ending = digits + strspn(digits, HEX_DIGITS);
    return ending == digits + 2 * sizeof(sl_key) &&
           (strcmp(ending, PAGE_ENDING) == 0 || strcmp(ending, STATE_ENDING) == 0);
}

static uint64_t header_sum(const header_fields *fields) {
    return XXH3_64bits(fields, offsetof(header_fields, header_sum));
}

void sl_header_write(const sl_label *label, const void *body,
                     uint8_t header[SL_PIECE_HEADER_BYTES]) {
    header_fields fields = {.magic = MAGIC,
                            .version = SL_PIECE_VERSION,
                            .label = *label,
                            .body_sum = XXH3_64bits(body, label->bytes)};
    fields.header_sum = header_sum(&fields);
    memcpy(header, &fields, sizeof fields);
}

sluice_status sl_header_read(const uint8_t *header, uint64_t file_bytes, sl_label *label,
                             sluice_error *error) {
    header_fields fields;
    if (file_bytes < sizeof fields) return sl_fail(error, SLUICE_ERR_FORMAT, "is cut off");
    memcpy(&fields, header, sizeof fields);
    if (memcmp(fields.magic, MAGIC, sizeof fields.magic) != 0)
        return sl_fail(error, SLUICE_ERR_FORMAT, "does not begin as a cache file does");
    if (fields.version != SL_PIECE_VERSION)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "is of format version %" PRIu32 ", and this release reads version %d",
                       fields.version, SL_PIECE_VERSION);
    *label = fields.label;
    if (fields.header_sum != header_sum(&fields) || label->kind < SL_PLAIN_PAGE ||
        label->kind > SL_STATE || !label->pages)
        return sl_fail(error, SLUICE_ERR_FORMAT, "has a damaged header");
    uint64_t body_bytes = file_bytes - sizeof fields;
    if (body_bytes != label->bytes)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       body_bytes < label->bytes ? "is cut off" : "has bytes after its end");
    return SLUICE_OK;
}

sluice_status sl_body_check(const uint8_t *header, const void *body, sluice_error *error) {
    header_fields fields;
    memcpy(&fields, header, sizeof fields);
    if (XXH3_64bits(body, fields.label.bytes) == fields.body_sum) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT, "does not match its checksum");
}
