/* The sound front end, in fixed point: a frame of 16-bit samples to its bands' levels, and a clip's levels to features.
 * A level is in 256ths of a decibel, counted from 200 dB below full scale. */
#ifndef FFM_LOGMEL_H
#define FFM_LOGMEL_H

#include "kernels.h"

#define FFM_PLACE_BITS 23

typedef struct {
    int32_t window, hop; /* in samples; the window is a power of two */
    int32_t bands, frames;
    const int32_t *cosines;   /* [window] over a whole turn, times 2^30 */
    const int32_t *phasors;   /* [stages][points of a quarter][3][2]: the first three powers of each, times 2^30 */
    const uint16_t *reversed; /* [window / 2]: each index with its bits in reverse order */
    const uint32_t *places;   /* [window / 2]: where each bin lies, times 2^FFM_PLACE_BITS; band b peaks at b + 1 */
    int32_t offset;           /* the level of a power of 1 in a frame that was not scaled up, times 4096 */
    int32_t quiet;            /* a clip with no level above this is silent; negative if none is */
    int32_t lowest_top, highest_top; /* the level that becomes 1 is the clip's highest, brought within these */
    int32_t range;                   /* from there down to the level that becomes 0 */
    float step;                      /* 1 / range */
    int32_t frame_stride, band_stride; /* in the features */
} ffm_logmel;

/* levels[bands] of samples[window], and whether any is above `quiet`. `work` holds `window` words. */
int ffm_frame_levels(const ffm_logmel *sound, const int16_t *samples, int32_t *work, uint16_t *levels);

/* `levels` is a ring, [frames][bands]. */
void ffm_clip_features(const ffm_logmel *sound, const uint16_t *levels, int32_t oldest, float *features);

#endif
