/* How strong a window of floats is in each band of frequencies, and how much that comes in bursts. */
#include "kernels.h"

static float power_of(const ffm_bands_op *op, const float *frame, int32_t band, float gain) {
    const float *cosines = op->cosines + band * op->length, *sines = op->sines + band * op->length;
    float real = 0.0f, imaginary = 0.0f;
    for (int32_t i = 0; i < op->length; i++, frame += op->input.channels) {
        real += cosines[i] * *frame;
        imaginary += sines[i] * *frame;
    }
    return 1.0f + gain * (real * real + imaginary * imaginary);
}

void ffm_bands(const ffm_bands_op *op, const void *input, void *output) {
    const int32_t channels = op->input.channels, size = channels * op->bands;
    const int32_t frames = (op->input.width - op->length) / op->stride + 1;
    float *levels = output, *bursts = levels + size;
    for (int32_t i = 0; i < size; i++) {
        const float *frame = (const float *)input + i / op->bands;
        float sum = 0.0f, shares = 0.0f; /* the sum of the squared powers, over the squared sum: it cannot overflow */
        for (int32_t at = 0; at < frames; at++) {
            const float power = power_of(op, frame + at * op->stride * channels, i % op->bands, op->gain[i]);
            const float share = power / (sum += power);
            shares = shares * (1.0f - share) * (1.0f - share) + share * share;
        }
        levels[i] = logf(sum / (float)frames);
        if (op->bursts) bursts[i] = logf(shares * (float)frames);
    }
}
