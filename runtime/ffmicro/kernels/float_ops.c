/* The operations that compute in float. Any of their tensors may be stored as int8. */
#include "kernels.h"

#define NORM_EPSILON 1e-8f

/* A product rounded on its own, as numpy rounds it. Fused with an addition, it could move an int8 result a step. */
static float times(float a, float b) {
    volatile float product = a * b;
    return product;
}

float ffm_get(const ffm_tensor *tensor, const void *data, int32_t i) {
    if (tensor->type == FFM_FLOAT) return ((const float *)data)[i];
    const int32_t stored = tensor->type == FFM_INT8 ? ((const int8_t *)data)[i] : ((const uint8_t *)data)[i];
    return times((float)(stored - tensor->zero), tensor->scale);
}

static void put(const ffm_tensor *tensor, void *data, int32_t i, float value) {
    if (tensor->type == FFM_FLOAT) {
        ((float *)data)[i] = value;
        return;
    }
    const float steps = value / tensor->scale, low = (float)(-128 - tensor->zero), high = low + 255.0f;
    /* Floats this large are whole numbers, so the addition rounds, halves to even. */
    volatile float rounded = (steps > high ? high : steps > low ? steps : low) + 12582912.0f;
    ((int8_t *)data)[i] = (int8_t)((int32_t)rounded - 12582912 + tensor->zero);
}

/* The mean square over a block of rows, columns and channels, given its first element. */
static float mean_square(const ffm_tensor *tensor, const void *data, int32_t first, ffm_pair sides, int32_t channels) {
    float total = 0.0f;
    for (int32_t y = 0; y < sides.y; y++) {
        float row = 0.0f;
        for (int32_t x = 0; x < sides.x; x++) {
            for (int32_t c = 0; c < channels; c++) {
                const float value = ffm_get(tensor, data, first + (y * tensor->width + x) * tensor->channels + c);
                row += value * value;
            }
        }
        total += row;
    }
    return total / (float)(sides.y * sides.x * channels);
}

void ffm_add_label(const ffm_add_label_op *op, const void *input, void *output, int32_t label) {
    const float *share = op->table + label * ffm_size(&op->input);
    const int32_t channels = op->input.channels, row = op->input.width * channels;
    int32_t i = 0;
    for (int32_t y = 0; y < op->output.height; y++) {
        for (int32_t x = 0; x < op->output.width; x++) {
            for (int32_t c = 0; c < channels; c++) {
                float largest = 0.0f; /* starting from zero is the ReLU */
                for (int32_t down = y * op->pool.y; down < (y + 1) * op->pool.y; down++) {
                    for (int32_t across = x * op->pool.x; across < (x + 1) * op->pool.x; across++) {
                        const int32_t at = down * row + across * channels + c;
                        const float value = ffm_get(&op->input, input, at) + share[at];
                        if (value > largest) largest = value;
                    }
                }
                put(&op->output, output, i++, largest);
            }
        }
    }
}

void ffm_affine(const ffm_affine_op *op, const void *input, void *output) {
    for (int32_t i = 0, size = ffm_size(&op->input); i < size;) {
        for (int32_t k = 0; k < op->period; k++, i++) {
            put(&op->output, output, i, times(ffm_get(&op->input, input, i), op->gain[k]) + op->offset[k]);
        }
    }
}

void ffm_gate(const ffm_gate_op *op, const void *input, const void *factors, void *output) {
    const int32_t size = ffm_size(&op->input), channels = op->input.channels;
    for (int32_t c = 0; c < channels; c++) {
        const float factor = ffm_get(&op->factors, factors, c);
        for (int32_t i = c; i < size; i += channels)
            put(&op->output, output, i, ffm_get(&op->input, input, i) * factor);
    }
}

/* Whole numbers are summed as such, which gives the same in any order. */
void ffm_mean(const ffm_plain_op *op, const void *input, void *output) {
    const ffm_tensor *in = &op->input;
    const int32_t channels = in->channels, area = in->height * in->width;
    for (int32_t c = 0; c < channels; c++) {
        int32_t steps = -area * in->zero, i = (area - 1) * channels + c;
        float sum = 0.0f;
        if (in->type == FFM_INT8) {
            for (; i >= 0; i -= channels) steps += ((const int8_t *)input)[i];
        } else if (in->type == FFM_UINT8) {
            for (; i >= 0; i -= channels) steps += ((const uint8_t *)input)[i];
        } else {
            for (; i >= 0; i -= channels) sum += ((const float *)input)[i];
        }
        put(&op->output, output, c, (in->type == FFM_FLOAT ? sum : (float)steps) * (in->scale / (float)area));
    }
}

void ffm_normalize(const ffm_normalize_op *op, const void *input, void *output) {
    const ffm_pair sides = {op->input.height, op->input.width};
    const float root = sqrtf(mean_square(&op->input, input, 0, sides, op->input.channels) + NORM_EPSILON);
    for (int32_t i = 0, size = ffm_size(&op->input); i < size; i++) {
        const float value = ffm_get(&op->input, input, i) / root;
        put(&op->output, output, i, op->relu && value < 0.0f ? 0.0f : value);
    }
}

/* On an odd side the two cells of the grid overlap, and a side of 1 has one cell. */
void ffm_energy(const ffm_plain_op *op, const void *input, void *output) {
    const ffm_tensor *in = &op->input;
    const ffm_pair cell = {(in->height + 1) / 2, (in->width + 1) / 2};
    int32_t i = 0;
    for (int32_t y = 0; y < 2 && y < in->height; y++) {
        for (int32_t x = 0; x < 2 && x < in->width; x++) {
            const int32_t corner = (y * (in->height / 2) * in->width + x * (in->width / 2)) * in->channels;
            for (int32_t c = 0; c < in->channels; c++) {
                put(&op->output, output, i++, mean_square(in, input, corner + c, cell, 1));
            }
        }
    }
}

void ffm_goodness(const ffm_plain_op *op, const void *input, void *output) {
    const ffm_pair sides = {op->input.height, op->input.width};
    const int32_t groups = op->output.channels, share = op->input.channels / groups;
    for (int32_t group = 0; group < groups; group++) {
        put(&op->output, output, group, mean_square(&op->input, input, group * share, sides, share));
    }
}

static float correction(const ffm_model *model, const ffm_linear_op *op, const void *input, int32_t o) {
    const ffm_correction learned = ffm_correction_of(model, op);
    const int32_t size = ffm_size(&op->input);
    const int16_t *weights = learned.weights + o * size;
    float sum = 0.0f;
    for (int32_t i = 0; i < size; i++) sum += (float)weights[i] * (ffm_get(&op->input, input, i) - learned.mean[i]);
    return op->step * sum + learned.bias[o];
}

void ffm_linear(ffm_model *model, const ffm_linear_op *op, const void *input, void *output) {
    const int32_t size = ffm_size(&op->input);
    const int corrected = op->learned && model->level == FFM_READOUT && ffm_header_of(model)->samples;
    const float *weights = op->weights;
    for (int32_t o = 0; o < op->output.channels; o++, weights += size + 1) {
        float sum = 0.0f;
        for (int32_t i = 0; i < size; i++) sum += weights[i] * ffm_get(&op->input, input, i);
        if (corrected) sum += correction(model, op, input, o);
        put(&op->output, output, o, sum + weights[size]);
    }
}

void ffm_join(const ffm_sum_op *op, const void *const *inputs, void *output) {
    float *next = output;
    for (int32_t term = 0; term < op->count; term++) {
        for (int32_t i = 0, size = ffm_size(&op->terms[term]); i < size; i++)
            *next++ = ffm_get(&op->terms[term], inputs[term], i);
    }
}

void ffm_sum(const ffm_sum_op *op, const void *const *inputs, void *output) {
    for (int32_t i = 0, size = ffm_size(&op->output); i < size; i++) {
        float sum = 0.0f;
        for (int32_t term = 0; term < op->count; term++) sum += ffm_get(&op->terms[term], inputs[term], i);
        put(&op->output, output, i, sum);
    }
}

void ffm_softmax(const ffm_plain_op *op, const void *input, void *output) {
    const float *logits = input;
    float *powers = output, largest = logits[0], total = 0.0f;
    const int32_t size = op->input.channels;
    for (int32_t i = 1; i < size; i++) largest = logits[i] > largest ? logits[i] : largest;
    for (int32_t i = 0; i < size; i++) total += powers[i] = expf(logits[i] - largest);
    for (int32_t i = 0; i < size; i++) powers[i] /= total;
}
