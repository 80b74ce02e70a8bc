/* For an emulator: `ff_model_predict` also writes each int8 tensor to where `trace_to` has said. */
#include "traced.h"

static uint8_t *next;

static void trace(const ffm_tensor *tensor, const void *data) {
    for (int32_t i = 0; tensor->type == FFM_INT8 && i < ffm_size(tensor); i++) *next++ = ((const uint8_t *)data)[i];
}

void trace_to(uint8_t *start) { next = start; }
