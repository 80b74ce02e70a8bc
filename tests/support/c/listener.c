/* Listens to stdin, in blocks of the sizes that the arguments give in turn, and writes what happens to stdout.
 * A record is six doubles, then floats: its kind, its number of floats, and an event's index, start, end, confidence. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ff_model.c"

enum { EVENT, RESULT, WINDOW, STATUS };

static uint32_t arena[FF_MODEL_ARENA_BYTES / 4];
static ffm_model running;
static ff_model_listener ear;

static void write_record(int kind, const ffm_event *event, const float *values, size_t count) {
    const double head[] = {kind, (double)count, event->index, (double)event->start, (double)event->end,
                           (double)event->confidence};
    fwrite(head, sizeof head, 1, stdout);
    if (count) fwrite(values, sizeof *values, count, stdout);
}

static void on_event(void *context, const ffm_event *event) {
    const char *label = FF_MODEL_OUTPUTS == 1 ? "anomaly" : network.labels[event->index];
    if (context != &ear || strcmp(event->label, label)) exit(2);
    write_record(EVENT, event, NULL, 0);
}

static void on_result(void *context, const ffm_result *result) {
    (void)context;
    write_record(RESULT, &ear.state.active, result->scores, FF_MODEL_OUTPUTS);
}

static void check(ffm_status status) {
    const float value = (float)status;
    if (status != FFM_OK) write_record(STATUS, &ear.state.active, &value, 1);
}

/* 0 at the end of the input. */
static int feed(size_t count) {
#if defined(FEED_PCM)
    int16_t *pcm = malloc(count * sizeof *pcm + 1);
    const size_t got = fread(pcm, sizeof *pcm, count, stdin);
    check(ff_model_listen(&ear, pcm, got));
    free(pcm);
    return got == count;
#elif defined(FEED_ROWS)
    float row[FF_MODEL_CHANNELS];
    for (; count && fread(row, sizeof row, 1, stdin); count--) check(ff_model_listen(&ear, row));
    return !count;
#else /* scores, and then 1 for an unknown sample or 2 for none */
    float scores[FF_MODEL_OUTPUTS + 1];
    for (; count && fread(scores, sizeof scores, 1, stdin); count--) {
        ffm_result result = {.scores = scores, .unknown = scores[FF_MODEL_OUTPUTS] == 1, .count = FF_MODEL_OUTPUTS};
        check(ff_model_vote(&ear, scores[FF_MODEL_OUTPUTS] == 2 ? NULL : &result));
    }
    return !count;
#endif
}

int main(int count, char **arguments) {
    const ffm_callbacks callbacks = {on_event, on_result, &ear};
    if (ff_model_finish(&ear) != FFM_BAD_ARGUMENT) return 3;
    if (ff_model_start(&ear, &running, &callbacks) != FFM_BAD_ARGUMENT) return 4;
    check(ff_model_init(&running, FFM_INFERENCE, arena, sizeof arena));
    memset(&ear, 0xa5, sizeof ear);
    check(ff_model_start(&ear, &running, &callbacks));
    /* A size that ends in w is followed by a look at the window, and one that ends in f by a finish. */
    for (int turn = 0, more = 1; more; turn++) {
        char *after;
        more = feed(strtoul(arguments[1 + turn % (count - 1)], &after, 10));
        if (*after == 'f') check(ff_model_finish(&ear));
#ifndef FEED_RESULTS
        if (*after == 'w' && more) {
            write_record(WINDOW, &ear.state.active, ff_model_window(&ear), FF_MODEL_INPUT_SIZE);
        }
#endif
    }
    check(ff_model_finish(&ear));
    return 0;
}
