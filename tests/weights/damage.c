#include "weights/damage.h"

#include "weights/drafts.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MUTATIONS = 4 };

static uint8_t *copy_of(const sl_buffer *bytes, size_t size) {
    return memcpy(malloc(size), bytes->data, size);
}

static sluice_status read_and_free(uint8_t *data, size_t size, file_reader *read,
                                   sluice_error *error) {
    char path[] = "copy";
    sluice_status status = read(&(sl_file){path, data, size}, error);
    free(data);
    return status;
}

void assert_notices_every_cut(sl_buffer bytes, file_reader *read) {
    sluice_error error;
    for (size_t size = 1; size <= bytes.size; size++) {
        sluice_status status = read_and_free(copy_of(&bytes, size), size, read, &error);
        if (size < bytes.size)
            assert_error(status, &error, SLUICE_ERR_FORMAT, "copy: is cut off");
        else
            assert_int_equal(status, SLUICE_OK);
    }
    sl_buffer_free(&bytes);
}

static void mutate(uint8_t *data, size_t span, uint64_t *seed) {
    static const uint8_t telling[] = {0, 1, 8, 9, 0x7F, 0x80, 0xFF, '-', '0', '9'};
    for (uint64_t left = 1 + random_below(seed, MAX_MUTATIONS); left; left--) {
        uint64_t pick = random_below(seed, 2 * sizeof telling), at = random_below(seed, span);
        data[at] = pick < sizeof telling ? telling[pick] : (uint8_t)random_bits(seed);
    }
}

void assert_survives_mutation(sl_buffer bytes, size_t span, int rounds, file_reader *read) {
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < rounds; round++) {
        uint8_t *data = copy_of(&bytes, bytes.size);
        mutate(data, span, &seed);
        sluice_error error = {0};
        sluice_status status = read_and_free(data, bytes.size, read, &error);
        assert_int_equal(status, error.status);
        if (status == SLUICE_OK)
            accepted++;
        else
            assert_non_null(strstr(error.message, "copy: "));
    }
    assert_in_range(accepted, 1, rounds - 1); /* both outcomes were exercised */
    sl_buffer_free(&bytes);
}

void assert_tensors_inside(const sl_catalog *catalog, const sl_file *file) {
    size_t count;
    for (const sl_stored_tensor *tensor = sl_catalog_tensors(catalog, &count); count;
         tensor++, count--) {
        if (!tensor->decodable) continue;
        size_t values = 1, offset = (size_t)((const uint8_t *)tensor->data - file->data);
        for (int i = 0; i < tensor->rank; i++) values *= tensor->dims[i];
        assert_in_range(offset, 0, file->size);
        assert_in_range(tensor->bytes, 0, file->size - offset);
        float *decoded = malloc((values + 1) * sizeof *decoded);
        sl_decode_values(tensor->type, tensor->data, values, decoded);
        free(decoded);
    }
}
