/* Runs an anomaly model on the requests in a file, and prints a line for each: its status, score and flag. */
#include <stdio.h>
#include <string.h>

#include "ff_model.c"

static uint32_t arena[FF_MODEL_ARENA_BYTES_STATS / 4];
static uint8_t cells[2 * FF_MODEL_SLOT_BYTES];

static int erase(void *to, uint32_t offset, uint32_t bytes) { return !memset((uint8_t *)to + offset, 0xff, bytes); }

static int program(void *to, uint32_t offset, const void *data, uint32_t bytes) {
    return !memcpy((uint8_t *)to + offset, data, bytes);
}

static int fetch(void *from, uint32_t offset, void *data, uint32_t bytes) {
    return !memcpy(data, (uint8_t *)from + offset, bytes);
}

static void count_event(void *count, const ffm_event *event) { *(int *)count += !strcmp(event->label, "anomaly"); }

/* The number of events, in place of a score. */
static ffm_status hear(ffm_model *model, const float *rows, float *score) {
    static ff_model_listener listener;
    int events = 0;
    const ffm_callbacks callbacks = {.on_event = count_event, .context = &events};
    ff_model_start(&listener, model, &callbacks);
    for (int row = 0; row < 3 * FF_MODEL_WINDOW; row++) {
        ff_model_listen(&listener, rows + row % FF_MODEL_WINDOW * FF_MODEL_CHANNELS);
    }
    const ffm_status status = ff_model_finish(&listener);
    *score = (float)events;
    return status;
}

int main(int count, char **words) {
    static struct {
        int32_t command, samples;
        float input[FF_MODEL_INPUT_SIZE];
    } request;
    const ffm_flash flash = {erase, program, fetch, cells};
    FILE *file = fopen(words[count - 1], "rb");
    ffm_model model;
    ff_model_init(&model, FFM_STATS, arena, sizeof arena);
    while (fread(&request, sizeof request, 1, file) == 1) {
        ffm_result result = {0};
        const int32_t command = request.command;
        const ffm_status status = command == 'p'   ? ff_model_predict(&model, request.input, FFM_ONE_PASS, &result)
                                  : command == 'n' ? ff_model_learn_normal(&model, request.input, request.samples)
                                  : command == 'f' ? ff_model_mark_fault(&model, request.input)
                                  : command == 'e' ? hear(&model, request.input, &result.anomaly)
                                  : command == 's' ? ff_model_save(&model, &flash)
                                  : command == 'l' ? ff_model_load(&model, &flash)
                                                   : ff_model_init(&model, FFM_STATS, arena, sizeof arena);
        printf("%d %g %d\n", (int)status, (double)result.anomaly, (int)result.unknown);
    }
    return fclose(file);
}
