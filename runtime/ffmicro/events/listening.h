/* How an exported model listens. Its own functions pass this description to those below, with the listener's memory. */
#ifndef FFM_LISTENING_H
#define FFM_LISTENING_H

#include "events.h"
#include "logmel.h"
#include "network.h"

#define FFM_CERTAIN 255 /* the vote for a probability of 1 */

typedef struct ffm_listening {
    const ffm_network *network;
    const ffm_logmel *sound; /* null unless the library makes the features */
    int32_t length, hop;     /* of a window, in samples, rows or frames */
    int32_t steps, step_hop; /* the same in the frames or rows of its ring */

    int32_t classes;           /* 0 for a model that gives no events */
    const uint8_t *background; /* [classes]: 1 for a class that gives none */
    int32_t smoothing, hold;   /* in windows */
    int32_t threshold, release; /* the mean vote at which an event begins, and the one down to which it goes on */
    int32_t lasting;            /* whether it is reported when it ends, and not when it begins */

    /* The memory starts with the model's input. Then come, at these offsets: */
    uint32_t levels, samples; /* for sound, [frames][bands] and [window] */
    uint32_t votes;           /* [smoothing][classes] */
    uint32_t bytes;
} ffm_listening;

ffm_status ffm_start(const ffm_listening *listening, ffm_listener *listener, ffm_model *model,
                     const ffm_callbacks *callbacks);
ffm_status ffm_finish(const ffm_listening *listening, ffm_listener *listener);
ffm_status ffm_vote(const ffm_listening *listening, ffm_listener *listener, const ffm_result *result);

ffm_status ffm_listen_to_pcm(const ffm_listening *listening, ffm_listener *listener, const int16_t *pcm, size_t count);
const float *ffm_clip_of(const ffm_listening *listening, ffm_listener *listener);

ffm_status ffm_listen_to_row(const ffm_listening *listening, ffm_listener *listener, const float *row);
const float *ffm_rows_of(const ffm_listening *listening, ffm_listener *listener);

/* Take the next window's result, or null if it is silent. */
void ffm_trigger(ffm_listener *listener, const ffm_result *result);

/* End the event that is going on, if there is one. */
void ffm_close_event(ffm_listener *listener);

/* In a model's own listener, the memory follows the ffm_listener. */
static inline void *ffm_memory_of(ffm_listener *listener, uint32_t offset) { return (uint8_t *)(listener + 1) + offset; }

#endif
