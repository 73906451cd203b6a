/* Properties that every reader of model files must have. */
#ifndef TESTS_WEIGHTS_DAMAGE_H
#define TESTS_WEIGHTS_DAMAGE_H

#include "weights/catalog.h"

/* Reads a file that lies in a heap block of just its size, where AddressSanitizer sees any read
 * past the end. */
typedef sluice_status file_reader(const sl_file *file, sluice_error *error);

/* Both free the bytes. Mutations fall in the first `span` of them. */
void assert_notices_every_cut(sl_buffer bytes, file_reader *read);
void assert_survives_mutation(sl_buffer bytes, size_t span, int rounds, file_reader *read);

/* Decodes every tensor, so that each of its bytes is read. */
void assert_tensors_inside(const sl_catalog *catalog, const sl_file *file);

#endif
