/* Running a program's first operations in strips of rows, so that their large maps never exist whole. */
#ifndef FFM_STRIPS_H
#define FFM_STRIPS_H

#include "kernels.h"

/* After strip `n`, a map's rows before `rate * n + lead` are made. Rows beyond its two ends are only counted. */
typedef struct {
    int32_t height, row_bytes, rate, lead;
    int32_t held; /* how many of the latest rows are in memory; 0 for all */
} ffm_band;

/* One operation's part in the strips. Its row `y` reads `rows` rows of each input, from `y * stride - padding`. */
typedef struct {
    const void *op;
    int32_t op_bytes, rows, stride, padding;
    ffm_band input, other, output;
} ffm_strips;

/* One strip of an operation, as an operation of its own that any kernel can run. */
typedef struct {
    union {
        ffm_plain_op plain;
        ffm_conv_op conv;
        ffm_pool_op pool;
        ffm_add_op add;
        ffm_lookup_op lookup;
        ffm_affine_op affine;
    } op;
    const void *input, *other; /* the caller sets these three to the maps' memory */
    void *output;
    int32_t number; /* of the strip, which the caller counts */
    int32_t first;  /* of the rows that it makes */
} ffm_strip;

/* Drop the output's oldest rows, and point `strip` at the next ones. Returns how many rows there are to make. */
int32_t ffm_next_strip(const ffm_strips *strips, ffm_strip *strip);

/* From int8 to float. After the map's last strip, the output is what `ffm_mean` or `ffm_energy` gives. */
void ffm_mean_strip(const ffm_plain_op *op, const ffm_strip *strip);
void ffm_energy_strip(const ffm_plain_op *op, const ffm_strip *strip);

#endif
