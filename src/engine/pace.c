#include "engine/pace.h"

#include "base/sizes.h"

#include <math.h>

/* In no model does attention double a row's cost before this depth. So from one band to the next,
 * the cost grows by a fifth at the most. */
enum { SHALLOW = 2048, BANDS_PER_DOUBLING = 4 };

static int band_of(int depth) {
    int band = (int)(BANDS_PER_DOUBLING * log2(1 + (double)depth / SHALLOW));
    return SL_MIN(band, SL_PACE_BANDS - 1);
}

void sl_pace_init(sl_pace *pace, double row_seconds) {
    for (int band = 0; band < SL_PACE_BANDS; band++) pace->row_seconds[band] = row_seconds;
}

void sl_load_add(sl_load *load, int depth, int rows) {
    load->rows[band_of(depth)] += rows;
}

static double expected_seconds(const sl_pace *pace, const sl_load *load) {
    double seconds = 0;
    for (int band = 0; band < SL_PACE_BANDS; band++)
        seconds += load->rows[band] * pace->row_seconds[band];
    return seconds;
}

int sl_pace_room(const sl_pace *pace, const sl_load *load, double seconds, int depth, int most) {
    double rows = (seconds - expected_seconds(pace, load)) / pace->row_seconds[band_of(depth)];
    return rows >= most ? most : rows > 0 ? (int)rows : 0;
}

void sl_pace_learn(sl_pace *pace, const sl_load *load, double seconds, double allowed) {
    if (!(seconds > 0)) return;
    /* A short pass is mostly overhead, so being slow counts against it only when it overran. */
    double slowdown = seconds > allowed ? fmax(seconds / expected_seconds(pace, load), 1) : 1;
    double growth = exp2(1.0 / BANDS_PER_DOUBLING);
    double ceiling = INFINITY; /* what this pass shows of deeper bands, which may be new */
    for (int band = 0; band < SL_PACE_BANDS; band++) {
        double *cost = &pace->row_seconds[band];
        if (load->rows[band]) {
            *cost = fmin(*cost * slowdown, seconds / load->rows[band]);
            ceiling = *cost * growth;
        } else {
            *cost = fmin(*cost, ceiling);
        }
        ceiling *= growth;
    }
}
