/* The loop that is always on: samples or rows gather into windows, and each window goes through the network. */
#include "listening.h"

static int is_started(const ffm_listening *listening, const ffm_listener *listener) {
    return listener && listener->listening == listening;
}

static void clear(ffm_listener *listener) {
    const ffm_listening *listening = listener->listening;
    uint32_t *memory = ffm_memory_of(listener, 0);
    for (uint32_t i = 0; i < listening->bytes / 4; i++) memory[i] = 0;
    listener->active.index = -1, listener->active.label = NULL;
    listener->next = 0, listener->due = listening->steps;
    listener->samples = listener->audible = listener->oldest = listener->oldest_vote = listener->missed = 0;
}

ffm_status ffm_start(const ffm_listening *listening, ffm_listener *listener, ffm_model *model,
                     const ffm_callbacks *callbacks) {
    if (!listener) return FFM_BAD_ARGUMENT;
    listener->listening = NULL;
    if (!model || model->network != listening->network || !callbacks) return FFM_BAD_ARGUMENT;
    listener->listening = listening, listener->model = model, listener->callbacks = *callbacks;
    listener->mode = FFM_ONE_PASS;
    clear(listener);
    return FFM_OK;
}

ffm_status ffm_finish(const ffm_listening *listening, ffm_listener *listener) {
    if (!is_started(listening, listener)) return FFM_BAD_ARGUMENT;
    ffm_close_event(listener);
    clear(listener);
    return FFM_OK;
}

ffm_status ffm_vote(const ffm_listening *listening, ffm_listener *listener, const ffm_result *result) {
    if (!is_started(listening, listener)) return FFM_BAD_ARGUMENT;
    ffm_trigger(listener, result);
    return FFM_OK;
}

/* Count a frame or row into the ring, and say whether it completes a window. */
static int advance(ffm_listener *listener) {
    if (++listener->oldest == listener->listening->steps) listener->oldest = 0;
    if (--listener->due) return 0;
    listener->due = listener->listening->step_hop;
    return 1;
}

/* A window that the network refuses counts as silent. */
static ffm_status answer(ffm_listener *listener, const float *input) {
    ffm_result result;
    const ffm_status status =
        ffm_predict(listener->listening->network, listener->model, input, listener->mode, &result);
    if (status == FFM_OK && listener->callbacks.on_result) {
        listener->callbacks.on_result(listener->callbacks.context, &result);
    }
    ffm_trigger(listener, status == FFM_OK ? &result : NULL);
    return status;
}

/* The features take the place in which frames are transformed, so they are made anew for each use. */
const float *ffm_clip_of(const ffm_listening *listening, ffm_listener *listener) {
    if (!is_started(listening, listener)) return NULL;
    float *features = ffm_memory_of(listener, 0);
    ffm_clip_features(listening->sound, ffm_memory_of(listener, listening->levels), listener->oldest, features);
    return features;
}

/* `to` is not after `from`, if they overlap. */
static void copy(int16_t *to, const int16_t *from, size_t count) {
    for (; count & 3; count--) *to++ = *from++;
    for (const int16_t *end = from + count; from != end; from += 4, to += 4) {
        to[0] = from[0], to[1] = from[1], to[2] = from[2], to[3] = from[3];
    }
}

ffm_status ffm_listen_to_pcm(const ffm_listening *listening, ffm_listener *listener, const int16_t *pcm, size_t count) {
    if (!is_started(listening, listener) || (count && !pcm)) return FFM_BAD_ARGUMENT;
    const ffm_logmel *sound = listening->sound;
    uint16_t *levels = ffm_memory_of(listener, listening->levels);
    int16_t *samples = ffm_memory_of(listener, listening->samples);
    ffm_status worst = FFM_OK;
    while (count) {
        const size_t lacking = (size_t)(sound->window - listener->samples), taken = count < lacking ? count : lacking;
        copy(samples + listener->samples, pcm, taken);
        listener->samples += (int32_t)taken, pcm += taken, count -= taken;
        if (taken < lacking) break;

        if (ffm_frame_levels(sound, samples, ffm_memory_of(listener, 0), levels + listener->oldest * sound->bands)) {
            listener->audible = sound->frames;
        } else if (listener->audible) {
            listener->audible--;
        }
        listener->samples -= sound->hop;
        copy(samples, samples + sound->hop, (size_t)listener->samples);
        if (!advance(listener)) continue;

        if (listener->audible) {
            const ffm_status status = answer(listener, ffm_clip_of(listening, listener));
            if (status != FFM_OK) worst = status;
        } else {
            ffm_trigger(listener, NULL);
        }
    }
    return worst;
}

static void reverse(float *first, float *end) {
    while (end - first > 1) {
        const float value = *first;
        *first++ = *--end, *end = value;
    }
}

/* The ring is turned in place, until its oldest row comes first. */
const float *ffm_rows_of(const ffm_listening *listening, ffm_listener *listener) {
    if (!is_started(listening, listener)) return NULL;
    const ffm_tensor *input = &listening->network->input;
    float *rows = ffm_memory_of(listener, 0), *oldest = rows + listener->oldest * input->channels;
    if (oldest != rows) {
        reverse(rows, oldest);
        reverse(oldest, rows + ffm_size(input));
        reverse(rows, rows + ffm_size(input));
    }
    listener->oldest = 0;
    return rows;
}

ffm_status ffm_listen_to_row(const ffm_listening *listening, ffm_listener *listener, const float *row) {
    if (!is_started(listening, listener) || !row) return FFM_BAD_ARGUMENT;
    const int32_t channels = listening->network->input.channels;
    if (!ffm_all_finite(row, channels)) return FFM_BAD_INPUT;
    float *to = (float *)ffm_memory_of(listener, 0) + listener->oldest * channels;
    for (int32_t channel = 0; channel < channels; channel++) to[channel] = row[channel];
    return advance(listener) ? answer(listener, ffm_rows_of(listening, listener)) : FFM_OK;
}
