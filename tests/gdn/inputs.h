#ifndef TESTS_GDN_INPUTS_H
#define TESTS_GDN_INPUTS_H

#include "problem.h"

/* Fills the weights, rows, initial states and pasts of a problem that has all its arrays. */
void fill_inputs(problem *p);

/* The last rows that transformers' own layer gave for the RECORDED inputs, from position 0. */
enum { RECORDED_ROWS = 240, RECORDED_OUTPUT_ROWS = 4 };
const float *recorded_outputs(void);

#endif
