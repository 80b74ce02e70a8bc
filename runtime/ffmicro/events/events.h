/* The types for listening to a stream. The functions are in the model's own header. */
#ifndef FFM_EVENTS_H
#define FFM_EVENTS_H

#include "ffmicro.h"

typedef struct {
    uint64_t start, end; /* what it spans, in samples, rows or frames since the stream began */
    const char *label;   /* UTF-8 */
    int32_t index;       /* of the label */
    float confidence;    /* the highest that the smoothed probability came */
} ffm_event;

/* Either may be null. They are called before the listening function returns, and must not give it more.
 * `on_event` may use the model, as to learn from the window; `on_result` may not. */
typedef struct {
    void (*on_event)(void *context, const ffm_event *event);
    void (*on_result)(void *context, const ffm_result *result); /* for each window that is not silent */
    void *context;
} ffm_callbacks;

typedef struct {
    ffm_event active; /* the event that is going on, whose index is -1 if there is none */
    ffm_mode mode;    /* in which windows are predicted. It starts as FFM_ONE_PASS, and the caller may change it */

    /* The rest belongs to the library. */
    const struct ffm_listening *listening;
    ffm_model *model;
    ffm_callbacks callbacks;
    uint64_t next;       /* where the next window starts */
    int32_t samples;     /* of the next frame that have arrived */
    int32_t audible;     /* frames until the ring holds only silence */
    int32_t due;         /* frames or rows that the next window still lacks */
    int32_t oldest;      /* in the ring of frames or rows */
    int32_t oldest_vote; /* in the ring of votes */
    int32_t missed;      /* windows in a row that did not show the active event */
} ffm_listener;

#endif
