/* A forecaster that learns from each value as it arrives. Offsets count from the start of the arena. */
#ifndef FFM_STREAM_H
#define FFM_STREAM_H

#include "learning.h"

/* A Kalman filter whose state is the weights that map its features to each step's change from the last value.
 * Its features are a layer's, if it has one, then 1, each column's last value, and the target's recent changes. */
typedef struct {
    int32_t size, from_layer; /* features in all, and those of the layer among them */
    float drift;              /* the variance that a weight gains a row */
    const float *start;       /* weights [horizon][size], then the lower triangle of their covariance */
    uint32_t learned;         /* the same, as they are now */
    uint32_t past;            /* [horizon][2][size]: the features and gains of the forecasts that are still open */
} ffm_filter;

typedef struct {
    float gain, offset; /* that standardise its values */
    float low, high;    /* in training */
} ffm_column;

/* A value is wild if it lies further outside the range than that is wide. A lasting jump goes into `level`, which
 * the model never sees, so all that it has learned stays true. */
typedef struct {
    float low, high, last, level;
    int32_t wild; /* values in a row */
} ffm_range;

typedef struct {
    int32_t filled; /* rows since the window restarted, counted until every forecast is open */
    int32_t missed; /* rows in a row without a good target */
    int32_t newest; /* the place of the latest forecast among the open ones */
} ffm_progress;

typedef struct {
    const ffm_network *network;
    ffm_program program;
    ffm_tensor layer;  /* the features that the program leaves */
    uint32_t features; /* and where */
    int32_t filter_count;
    const ffm_filter *filters;
    const ffm_column *columns;
    float change_gain, farthest, leverage, most_variance;
    /* Not saved: an ffm_progress, the window, the open forecasts [horizon][candidates][horizon], the mixed one. */
    uint32_t progress, window, candidates, forecast;
    /* Saved: an ffm_range per column, and the errors [candidates][3]. The candidates are persistence and the filters.
     */
    uint32_t ranges, errors;
} ffm_stream;

ffm_status ffm_step(const ffm_stream *stream, ffm_model *model, const float *row, ffm_result *result);

#endif
