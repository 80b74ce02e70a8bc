/* Serves an export named "model" to c_host.py: a request on stdin, then a status and some bytes on stdout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "traced.h"

static uint8_t reply[1 << 22];
static int32_t reply_bytes, tracing;

static void add(const void *data, size_t bytes) {
    memcpy(reply + reply_bytes, data, bytes);
    reply_bytes += (int32_t)bytes;
}

static void trace(const ffm_tensor *tensor, const void *data) {
    if (tracing && tensor->type == FFM_INT8) add(data, (size_t)ffm_size(tensor));
}

static ffm_model model;
static uint8_t *memory; /* the arena, between two runs of GUARD bytes */
static size_t memory_bytes;

#ifdef FF_MODEL_SLOT_BYTES
/* NOR flash: erasing sets bits, and programming clears them. The power fails after `work_left` operations, part of
 * the way through the next. A request that real flash would refuse ends the program. */
static uint8_t cells[2 * FF_MODEL_SLOT_BYTES + 1];
static int32_t work_left, part_done; /* the latter in eighths */

static uint32_t bytes_done(uint32_t offset, uint32_t bytes, uint32_t unit) {
    if (offset % unit || bytes % unit || offset + bytes > 2 * FF_MODEL_SLOT_BYTES) abort();
    return --work_left >= 0 ? bytes : work_left == -1 ? bytes * (uint32_t)part_done / 8 : 0;
}

static int erase_cells(void *context, uint32_t offset, uint32_t bytes) {
    if (bytes != FF_MODEL_ERASE_BYTES) abort();
    memset((uint8_t *)context + offset, 0xff, bytes_done(offset, bytes, FF_MODEL_ERASE_BYTES));
    return work_left < 0;
}

static int program_cells(void *context, uint32_t offset, const void *data, uint32_t bytes) {
    uint8_t *to = (uint8_t *)context + offset;
    for (uint32_t i = 0, done = bytes_done(offset, bytes, FF_MODEL_PROGRAM_BYTES); i < done; i++) {
        if (to[i] != 0xff) abort();
        to[i] = ((const uint8_t *)data)[i];
    }
    return work_left < 0;
}

static int read_cells(void *context, uint32_t offset, void *data, uint32_t bytes) {
    if (offset + bytes > 2 * FF_MODEL_SLOT_BYTES) abort();
    memcpy(data, (uint8_t *)context + offset, bytes);
    return 0;
}

static const ffm_flash flash = {erase_cells, program_cells, read_cells, cells};
#endif

static ffm_status with_result(ffm_status status, const ffm_result *result) {
    if (status != FFM_OK) return status;
    add(result->scores, 4 * (size_t)result->count);
    add(&result->count, 4);
    add(&result->index, 4);
    add(&result->confidence, 4);
    add(&result->layer, 4);
    add(&result->anomaly, 4);
    add(&result->unknown, 4);
    char label[32] = "";
    if (result->label) strncat(label, result->label, sizeof label - 1);
    add(label, sizeof label);
    return status;
}

static ffm_status serve(int32_t command, int32_t a, int32_t b, const void *data) {
    ffm_result result;
    switch (command) {
    case 'i':
        free(memory);
        memory = malloc(memory_bytes = (size_t)b + 2 * GUARD);
        memset(memory, 0xa5, memory_bytes);
        return ff_model_init(&model, (ffm_level)a, memory + GUARD, (size_t)b);
    case 'm':
        add(memory, memory_bytes);
        return FFM_OK;
    case 'p':
        tracing = b;
        return with_result(ff_model_predict(&model, data, (ffm_mode)a, &result), &result);
#ifdef FF_MODEL_SLOT_BYTES
#ifdef FF_MODEL_LABELS
#ifdef FF_MODEL_SPARE_CLASSES
    case 'T':
        return ff_model_teach(&model, data, (const char *)data + a);
    case 'X':
        return ff_model_remove_class(&model, data);
    case 'L':
        if (ff_model_label(&model, a)) add(ff_model_label(&model, a), strlen(ff_model_label(&model, a)));
        return FFM_OK;
#endif
#ifdef FF_MODEL_STATS_STAGES
    case 's':
        return ff_model_learn_stats(&model, data, a);
    case 'U':
        return ff_model_unlearn(&model);
#endif
#ifdef FF_MODEL_ARENA_BYTES_READOUT
    case 'r':
        return b ? ff_model_force_readout(&model, data, a) : ff_model_learn_readout(&model, data, a);
    case 'N':
        a = ff_model_learned_classes(&model);
        add(&a, 4);
        return FFM_OK;
#endif
#elif defined(FF_MODEL_ARENA_BYTES_STREAM)
    case 't':
        return with_result(ff_model_step(&model, a ? data : NULL, &result), &result);
#else
    case 'r':
        return ff_model_learn_readout(&model, data, (const float *)data + FF_MODEL_INPUT_SIZE);
#endif
    case 'w':
        work_left = a, part_done = b;
        return ff_model_save(&model, &flash);
    case 'l':
        return a ? ff_model_roll_back(&model, &flash) : ff_model_load(&model, &flash);
    case 'f':
        memcpy(cells, data, (size_t)a);
        add(cells, 2 * FF_MODEL_SLOT_BYTES);
        return FFM_OK;
#endif
    }
    abort();
}

int main(void) {
    int32_t request[4]; /* command, two numbers, and the size of the data that follows */
    while (fread(request, sizeof request, 1, stdin) == 1) {
        void *data = malloc((size_t)request[3]);
        if (fread(data, 1, (size_t)request[3], stdin) != (size_t)request[3]) return 1;
        reply_bytes = tracing = 0;
        const int32_t status = (int32_t)serve(request[0], request[1], request[2], data);
        fwrite(&status, 4, 1, stdout);
        fwrite(&reply_bytes, 4, 1, stdout);
        fwrite(reply, 1, (size_t)reply_bytes, stdout);
        fflush(stdout);
        free(data);
    }
    free(memory);
    return 0;
}
