/* From windows' probabilities to events. It counts whole votes, so it gives the events that Python gives. */
#include "listening.h"

static void report(const ffm_listener *listener) {
    if (listener->callbacks.on_event) listener->callbacks.on_event(listener->callbacks.context, &listener->active);
}

void ffm_close_event(ffm_listener *listener) {
    if (listener->active.index >= 0 && listener->listening->lasting) report(listener);
    listener->active.index = -1, listener->active.label = NULL;
}

/* A model with one label knows only what is normal, and its events are its anomalies. */
static int is_monitor(const ffm_listening *listening) { return listening->classes == 1; }

static uint8_t vote_for(const ffm_listening *listening, const ffm_result *result, int32_t label) {
    if (is_monitor(listening)) return result && result->unknown ? FFM_CERTAIN : 0;
    if (!result || result->unknown || label >= result->count || listening->background[label]) return 0;
    volatile float share = result->scores[label] * FFM_CERTAIN; /* rounded on its own, as numpy rounds it */
    return (uint8_t)(share + 0.5f);
}

/* The event spans the windows in the ring that voted for it. The newest of them all starts at `start`. */
static void begin(ffm_listener *listener, const uint8_t *votes, int32_t label, uint64_t start) {
    const ffm_listening *listening = listener->listening;
    ffm_event *event = &listener->active;
    *event = (ffm_event){0, 0, is_monitor(listening) ? "anomaly" : ffm_label(listener->model, label), label, 0.0f};
    for (int32_t age = 0, row = listener->oldest_vote; age < listening->smoothing; age++) {
        row = (row ? row : listening->smoothing) - 1;
        if (votes[row * listening->classes + label] >= listening->release) {
            event->start = start;
            if (!event->end) event->end = start + (uint32_t)listening->length;
        }
        if (start) start -= (uint32_t)listening->hop;
    }
}

void ffm_trigger(ffm_listener *listener, const ffm_result *result) {
    const ffm_listening *listening = listener->listening;
    const int32_t classes = listening->classes, smoothing = listening->smoothing;
    const uint64_t start = listener->next;
    uint8_t *votes = ffm_memory_of(listener, listening->votes), *newest = votes + listener->oldest_vote * classes;
    ffm_event *event = &listener->active;
    listener->next += (uint32_t)listening->hop;
    if (++listener->oldest_vote == smoothing) listener->oldest_vote = 0;

    int32_t best = 0, most = 0;
    for (int32_t label = 0; label < classes; label++) {
        int32_t sum = 0;
        newest[label] = vote_for(listening, result, label);
        for (int32_t row = 0; row < smoothing; row++) {
            /* The first window stands in for those before it, or a word at the very start would go unheard. */
            if (!start && !listening->lasting) votes[row * classes + label] = newest[label];
            sum += votes[row * classes + label];
        }
        if (sum > most) best = label, most = sum;
    }
    const float confidence = (float)most / (float)(FFM_CERTAIN * smoothing);

    if (event->index == best && most >= listening->release * smoothing) {
        listener->missed = 0;
        if (confidence > event->confidence) event->confidence = confidence;
        if (newest[best] >= listening->release) event->end = start + (uint32_t)listening->length;
    } else if (event->index >= 0 && ++listener->missed > listening->hold) {
        ffm_close_event(listener);
    }
    if (event->index < 0 && most >= listening->threshold * smoothing && ffm_label(listener->model, best)) {
        begin(listener, votes, best, start);
        event->confidence = confidence, listener->missed = 0;
        if (!listening->lasting) report(listener);
    }
}
