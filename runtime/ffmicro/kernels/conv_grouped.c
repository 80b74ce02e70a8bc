/* int8 convolution with groups, max-pool and ReLU, in plain C. `scratch` holds 8 bytes for each filter. */
#include "conv.h"

/* Add what one place of the kernel sees to every filter's sum. `weights` is [channels of a group][filters]. */
static void add_tap(const ffm_conv_op *op, const uint8_t *input, const int8_t *weights, int32_t group, int32_t *sums) {
    const int32_t filters = op->output.channels, flip = ffm_flip(&op->input), zero = op->input.zero + flip;
    if (group == 1 && filters == op->input.channels) { /* depthwise */
        for (int32_t c = filters; c-- > 0;) sums[c] += ((input[c] ^ flip) - zero) * weights[c];
        return;
    }
    const int32_t share = filters / (op->input.channels / group);
    for (int32_t first = 0; first < filters; first += share) {
        for (int32_t k = 0; k < group; k++) {
            const int32_t value = (*input++ ^ flip) - zero;
            for (int32_t c = first; c < first + share; c++) sums[c] += value * weights[k * filters + c];
        }
    }
}

/* Every filter's sum at a position before the pool. */
static void convolve(const ffm_conv_op *op, const uint8_t *input, int32_t y, int32_t x, int32_t *sums) {
    const ffm_tensor *in = &op->input;
    const int32_t filters = op->output.channels, group = op->depth / (op->kernel.y * op->kernel.x);
    const int32_t top = y * op->stride.y - op->padding.y, left = x * op->stride.x - op->padding.x;
    const ffm_span rows = ffm_inside(top, op->kernel.y, in->height);
    const ffm_span columns = ffm_inside(left, op->kernel.x, in->width);
    for (int32_t c = 0; c < filters; c++) sums[c] = 0;
    for (int32_t row = rows.first; row < rows.end; row++) {
        for (int32_t column = columns.first; column < columns.end; column++) {
            const uint8_t *seen = input + ((top + row) * in->width + left + column) * in->channels;
            add_tap(op, seen, op->weights + (row * op->kernel.x + column) * group * filters, group, sums);
        }
    }
}

void ffm_conv_grouped(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    const int32_t filters = op->output.channels;
    const ffm_channel *channels = ffm_channels_of(model, op);
    const ffm_watch *watch = ffm_watch_of(model, op);
    int32_t *sums = scratch, *largest = sums + filters;
    int8_t *cell = output;
    for (int32_t y = 0; y < op->output.height * op->pool.y; y += op->pool.y) {
        for (int32_t x = 0; x < op->output.width * op->pool.x; x += op->pool.x, cell += filters) {
            convolve(op, input, y, x, largest);
            for (int32_t within = 1; within < op->pool.y * op->pool.x; within++) {
                convolve(op, input, y + within / op->pool.x, x + within % op->pool.x, sums);
                for (int32_t c = 0; c < filters; c++) largest[c] = sums[c] > largest[c] ? sums[c] : largest[c];
            }
            if (watch && watch->on_sums) watch->on_sums(watch, largest);
            ffm_requantize(op, channels, largest, cell);
        }
    }
}
