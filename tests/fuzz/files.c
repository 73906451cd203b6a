#include "fuzz/files.h"

#include "base/sizes.h"

#include <string.h>
#include <unistd.h>

enum {
    WORD_BYTES = 8,
    COUNT_BYTES = 3,
    MAX_FILLING = 1 << 18,
    FILLER = 0xBF /* about -1.5 in each type of float: valid as a weight and as a decay rate */
};

static size_t take_filling(sl_string *part) {
    if (part->size < WORD_BYTES + COUNT_BYTES) return 0;
    size_t kept = part->size - WORD_BYTES - COUNT_BYTES;
    if (memcmp(part->data + kept, "--fill--", WORD_BYTES) != 0) return 0;
    uint32_t count = 0;
    memcpy(&count, part->data + kept + WORD_BYTES, COUNT_BYTES);
    part->size = kept;
    return SL_MIN(count, MAX_FILLING);
}

static void write_file(const char *name, sl_string part) {
    size_t filling = take_filling(&part), size = part.size + filling;
    char *bytes = malloc(size + 1);
    REQUIRE(bytes);
    memcpy(bytes, part.data, part.size);
    memset(bytes + part.size, FILLER, filling);
    if (part.size >= WORD_BYTES && memcmp(bytes, "--size--", WORD_BYTES) == 0)
        memcpy(bytes, &(uint64_t){part.size - WORD_BYTES}, WORD_BYTES);
    FILE *file = fopen(name, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    free(bytes);
}

void write_files(sl_string *input, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sl_string part = next_part(input);
        (void)remove(names[i]);
        if (part.size) write_file(names[i], part);
    }
}

/* AddressSanitizer cannot see a read past the end of a mapped file, so the linker sends the
 * readers' calls here, and they get a copy on the heap. */
void *map_copy(void *place, size_t size, int access, int flags, int descriptor,
               off_t offset) __asm__("__wrap_mmap");
int free_copy(void *copy, size_t size) __asm__("__wrap_munmap");

void *map_copy(void *place, size_t size, int access, int flags, int descriptor, off_t offset) {
    (void)place, (void)access, (void)flags;
    void *copy = malloc(size);
    REQUIRE(copy && pread(descriptor, copy, size, offset) == (ssize_t)size);
    return copy;
}

int free_copy(void *copy, size_t size) {
    (void)size;
    free(copy);
    return 0;
}
