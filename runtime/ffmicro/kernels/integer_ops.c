/* The operations on whole numbers, other than convolutions. They read int8 or pixels, and write int8. */
#include "conv.h"

void ffm_add(const ffm_add_op *op, const void *input, const void *other, void *output) {
    const uint8_t *a = input, *b = other;
    const int32_t flip_a = ffm_flip(&op->input), flip_b = ffm_flip(&op->other);
    const int32_t times_a = op->multipliers[0], times_b = op->multipliers[1], shift = op->shift;
    const int32_t start =
        (1 << (shift - 1)) - (op->input.zero + flip_a) * times_a - (op->other.zero + flip_b) * times_b;
    const int32_t zero = op->output.zero, lowest = op->lowest, highest = op->highest;
    for (int32_t i = ffm_size(&op->output) - 1; i >= 0; i--) {
        const int32_t sum = start + (a[i] ^ flip_a) * times_a + (b[i] ^ flip_b) * times_b;
        ((int8_t *)output)[i] = (int8_t)ffm_clip((sum >> shift) + zero, lowest, highest);
    }
}

/* One channel's window, where the padding counts as zeros. The mean of the int8 values is rounded away from zero. */
static int32_t pooled(const ffm_pool_op *op, const uint8_t *channel, int32_t top, int32_t left) {
    const ffm_tensor *in = &op->input;
    const ffm_span rows = ffm_inside(top, op->kernel.y, in->height);
    const ffm_span columns = ffm_inside(left, op->kernel.x, in->width);
    const int32_t flip = ffm_flip(in), zero = op->output.zero, area = op->kernel.y * op->kernel.x;
    int32_t total = 0, largest = -128, outside = area;
    for (int32_t y = top + rows.first; y < top + rows.end; y++) {
        for (int32_t x = left + columns.first; x < left + columns.end; x++, outside--) {
            const int32_t value = (channel[(y * in->width + x) * in->channels] ^ flip) - 128;
            total += value;
            largest = value > largest ? value : largest;
        }
    }
    if (!op->average) return outside && zero > largest ? zero : largest;
    total += outside * zero;
    return (total < 0 ? total - area / 2 : total + area / 2) / area;
}

void ffm_pool(const ffm_pool_op *op, const void *input, void *output) {
    int8_t *to = output;
    for (int32_t y = 0; y < op->output.height; y++) {
        for (int32_t x = 0; x < op->output.width; x++) {
            const int32_t top = y * op->stride.y - op->padding.y, left = x * op->stride.x - op->padding.x;
            for (int32_t c = 0; c < op->output.channels; c++)
                *to++ = (int8_t)pooled(op, (const uint8_t *)input + c, top, left);
        }
    }
}

void ffm_lookup(const ffm_lookup_op *op, const void *input, void *output) {
    const int32_t period = op->period, last = ffm_size(&op->input) - period;
    for (int32_t k = 0; k < period; k++) {
        const int8_t *table = op->table + 256 * k;
        for (int32_t i = last + k; i >= 0; i -= period) ((int8_t *)output)[i] = table[((const uint8_t *)input)[i]];
    }
}
