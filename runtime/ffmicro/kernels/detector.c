/* The operations that tell how unlike the training data a sample is. Their outputs are float. */
#include "kernels.h"

float ffm_squared_distance(const ffm_distance_op *op, const void *input, const float *mean) {
    float sum = 0.0f;
    for (int32_t i = 0, size = ffm_size(&op->input); i < size; i++) {
        const float offset = ffm_get(&op->input, input, i) - mean[i];
        sum += op->weights[i] * offset * offset;
    }
    return sum;
}

void ffm_distance(const ffm_distance_op *op, const void *input, void *output) {
    float *least = output;
    for (int32_t k = 0; k < op->count; k++) {
        const float distance = ffm_squared_distance(op, input, op->means + k * ffm_size(&op->input));
        if (!k || distance < *least) *least = distance;
    }
}
