/* The promise of backend.h that neighbours, slots and cuts change no bit, as tests of any model. */
#ifndef TESTS_BACKEND_SAME_BITS_H
#define TESTS_BACKEND_SAME_BITS_H

#include "backend/fixture.h"

/* Of logits, which must be finite, and of chosen experts. `what` names `got` in a failure. */
void assert_same_bits(const char *what, const result *got, const result *wanted, int rows);

/* Their state is a loaded fixture. */
void the_size_of_a_pass_changes_no_bit(void **state);
void the_cuts_in_a_prompt_change_no_bit(void **state);
void neighbours_slots_and_old_contents_change_no_bit(void **state);

#define SAME_BITS_TESTS                                                                            \
    cmocka_unit_test(the_size_of_a_pass_changes_no_bit),                                           \
        cmocka_unit_test(the_cuts_in_a_prompt_change_no_bit),                                      \
        cmocka_unit_test(neighbours_slots_and_old_contents_change_no_bit)

#endif
