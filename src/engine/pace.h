/* Learns how long a row of prompt takes to read. That rises with its depth in the sequence, so each
 * band of depths has its own figure. A figure errs on the slow side: it is only lowered to what a
 * whole pass took, overhead and all, or to the most that it could have taken at that depth. */
#ifndef SL_ENGINE_PACE_H
#define SL_ENGINE_PACE_H

enum { SL_PACE_BANDS = 48 };

typedef struct {
    double row_seconds[SL_PACE_BANDS];
} sl_pace;

/* The rows of one pass. A zeroed one has none. */
typedef struct {
    int rows[SL_PACE_BANDS];
} sl_load;

/* Until it has been measured, a band is taken to cost `row_seconds`. */
void sl_pace_init(sl_pace *pace, double row_seconds);

void sl_load_add(sl_load *load, int depth, int rows);

/* How many rows at `depth`, up to `most`, can join the load before it takes `seconds`. */
int sl_pace_room(const sl_pace *pace, const sl_load *load, double seconds, int depth, int most);

/* The load took `seconds`, where `allowed` was the aim. */
void sl_pace_learn(sl_pace *pace, const sl_load *load, double seconds, double allowed);

#endif
