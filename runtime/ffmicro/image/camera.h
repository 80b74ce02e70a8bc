/* The types for bringing a camera's frame to a model's input. The functions are in the model's own resize header. */
#ifndef FFM_CAMERA_H
#define FFM_CAMERA_H

#include "ffmicro.h"

/* How a row's bytes hold its pixels. */
typedef enum {
    FFM_RGB565_BIG,    /* the byte with red first, as most sensors send it */
    FFM_RGB565_LITTLE, /* the byte with blue first: a uint16_t for each pixel, on Arm */
    FFM_YUYV,          /* YUV 4:2:2 with the full range of 0 to 255, as in JPEG */
    FFM_UYVY,
    FFM_GREY,
    FFM_RGB888,
    FFM_BGR888,
    FFM_PIXEL_FORMATS
} ffm_pixel_format;

/* Going down or across a frame, from tap to tap. A pixel of the input is the mean of `taps` by `taps` of them. */
typedef struct {
    int32_t taps, left; /* and how many of the current pixel's are still to come */
    int32_t position;   /* of a row or column in the frame */
    int32_t ahead;      /* from the next tap to the end of that row or column; above 0 if the tap lies in it */
    int32_t tap, pixel; /* in the same unit: from tap to tap, and from pixel to pixel */
} ffm_walk;

/* One frame on its way. The fields belong to the library. */
typedef struct {
    ffm_walk down;
    ffm_pixel_format format;
    int32_t width, channels; /* of the input */
    int32_t taps_across, rows_given;
    uint8_t *next, *end; /* of the input */
} ffm_resizer;

#endif
