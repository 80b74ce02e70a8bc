/* Cropping and scaling a frame a row at a time, to the very pixels that ffruntime gives. */
#ifndef FFM_RESIZE_H
#define FFM_RESIZE_H

#include "camera.h"
#include "kernels.h"

/* How training made its samples. */
typedef struct {
    int32_t height, width, channels, crop, most_taps;
} ffm_image;

/* `memory` holds `most_taps + 3` words for each column of the input. */
ffm_status ffm_begin_frame(const ffm_image *image, ffm_resizer *resizer, uint32_t *memory, ffm_pixel_format format,
                           ffm_pair frame, uint8_t *input);
ffm_status ffm_take_row(ffm_resizer *resizer, uint32_t *memory, const uint8_t *row);

int32_t ffm_pixel_bytes(ffm_pixel_format format);

#endif
