/* The operations that tell how unlike the training data a sample is. Their outputs are float. */
#include "kernels.h"

void ffm_roughness(const ffm_roughness_op *op, const void *input, void *output) {
    const ffm_tensor *in = &op->input;
    const int32_t channels = in->channels, row = in->width * channels, far = op->lag * channels;
    const float count = (float)(in->height / op->step * (in->width - op->lag));
    float *means = output;
    for (int32_t c = 0; c < channels; c++) {
        float near_sum = 0.0f, far_sum = 0.0f;
        for (int32_t first = c; first < ffm_size(in); first += op->step * row) {
            float value = ffm_get(in, input, first);
            for (int32_t i = first; i < first + row - far; i += channels) {
                const float next = ffm_get(in, input, i + channels), change = ffm_get(in, input, i + far) - value;
                near_sum += (next - value) * (next - value);
                far_sum += change * change;
                value = next;
            }
        }
        means[c] = near_sum / count;
        means[channels + c] = far_sum / count;
    }
}

void ffm_log(const ffm_log_op *op, const void *input, void *output) {
    for (int32_t i = 0, size = ffm_size(&op->input); i < size; i++)
        ((float *)output)[i] = logf(ffm_get(&op->input, input, i) + op->floor[i]);
}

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
