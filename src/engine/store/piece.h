/* The stored format, which docs/cache.md gives byte for byte. A piece is one file: a header, and a
 * page or a snapshot as its back end exports it. Users keep these, so nothing here may change. */
#ifndef SL_ENGINE_STORE_PIECE_H
#define SL_ENGINE_STORE_PIECE_H

#include "backend/backend.h"

enum { SL_PIECE_VERSION = 1, SL_PIECE_HEADER_BYTES = 336 };

/* An XXH3-128 digest, with its high byte first. */
typedef struct {
    uint8_t bytes[16];
} sl_key;

typedef enum {
    SL_PLAIN_PAGE = 1,  /* of a model without GDN layers: a prompt can go on from it */
    SL_HYBRID_PAGE = 2, /* of use only on the way to a state */
    SL_STATE = 3
} sl_label_kind;

/* What a piece is. Its key is the digest of this, and so stands for the whole prompt up to it. */
typedef struct {
    uint32_t kind;  /* an sl_label_kind */
    uint32_t pages; /* of the prompt, up to the piece's end */
    uint64_t bytes; /* after the header */
    sl_key identity;
    sl_key parent;                  /* the page before it; for a first page, the identity */
    int32_t tokens[SL_PAGE_TOKENS]; /* a state's are 0 */
} sl_label;

typedef struct {
    char text[48];
} sl_piece_name;

sl_key sl_key_of(const void *bytes, size_t size);
sl_piece_name sl_key_in_hex(sl_key key);

static inline bool sl_same_key(sl_key a, sl_key b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

static inline sl_key sl_label_key(const sl_label *label) {
    return sl_key_of(label, sizeof *label);
}

static inline sl_part_kind sl_part_of(const sl_label *label) {
    return label->kind == SL_STATE ? SL_PART_SNAPSHOT : SL_PART_PAGE;
}

sl_piece_name sl_name_of(const sl_label *label);
bool sl_is_piece_name(const char *name);

void sl_header_write(const sl_label *label, const void *body,
                     uint8_t header[SL_PIECE_HEADER_BYTES]);

/* `header` has the start of a file of `file_bytes`, or all of a shorter one. Messages here read on
 * from the file's name. */
sluice_status sl_header_read(const uint8_t *header, uint64_t file_bytes, sl_label *label,
                             sluice_error *error);

/* The header has passed sl_header_read. */
sluice_status sl_body_check(const uint8_t *header, const void *body, sluice_error *error);

#endif
