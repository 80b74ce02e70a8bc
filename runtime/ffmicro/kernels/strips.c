/* Cutting an operation into strips, and the summaries that add up over them. */
#include "strips.h"

static int32_t end_of(const ffm_band *band, int32_t strip) { return band->rate * strip + band->lead; }

static int32_t offset_of(const ffm_band *band, int32_t strip, int32_t row) {
    return (band->held ? row - end_of(band, strip) + band->held : row) * band->row_bytes;
}

static void copy(uint8_t *to, const uint8_t *from, int32_t count) {
    for (int32_t i = 0; i < count; i++) to[i] = from[i];
}

int32_t ffm_next_strip(const ffm_strips *strips, ffm_strip *strip) {
    const ffm_band *own = &strips->output;
    const int32_t number = strip->number, reached = end_of(own, number);
    const int32_t first = ffm_clip(reached - own->rate, 0, own->height), end = ffm_clip(reached, 0, own->height);
    uint8_t *output = strip->output;
    if (own->held) copy(output, output + own->rate * own->row_bytes, (own->held - own->rate) * own->row_bytes);
    if (first == end) return 0;

    const int32_t start = first * strips->stride - strips->padding, top = start < 0 ? 0 : start;
    const int32_t bottom = ffm_clip(start + (end - first - 1) * strips->stride + strips->rows, 0, strips->input.height);
    copy((uint8_t *)&strip->op, strips->op, strips->op_bytes);
    strip->op.plain.input.height = bottom - top;
    strip->op.plain.output.height = end - first;
    if (strips->padding) strip->op.pool.padding.y = top - start; /* a convolution has it in the same place */
    strip->input = (const uint8_t *)strip->input + offset_of(&strips->input, number, top);
    if (strips->other.height) strip->other = (const uint8_t *)strip->other + offset_of(&strips->other, number, top);
    strip->output = output + offset_of(own, number, first);
    strip->first = first;
    return end - first;
}

void ffm_mean_strip(const ffm_plain_op *op, const ffm_strip *strip) {
    const ffm_tensor *in = &op->input;
    const int32_t rows = strip->op.plain.input.height, channels = in->channels, area = in->height * in->width;
    const int8_t *input = strip->input;
    union {
        int32_t steps; /* until the last strip */
        float mean;
    } *output = strip->output;
    for (int32_t c = 0; c < channels; c++) {
        int32_t steps = strip->first ? output[c].steps : -area * in->zero;
        for (int32_t i = (rows * in->width - 1) * channels + c; i >= 0; i -= channels) steps += input[i];
        output[c].steps = steps;
        if (strip->first + rows == in->height) output[c].mean = (float)steps * (in->scale / (float)area);
    }
}

/* Add a row to the cells that lie side by side in `totals`. `row` is its number within them. */
static void add_squares(const ffm_tensor *in, const int8_t *input, int32_t row, float *totals) {
    const ffm_pair cell = {(in->height + 1) / 2, (in->width + 1) / 2};
    if (row < 0 || row >= cell.y) return;
    for (int32_t across = 0; across < 2; across++, input += in->width / 2 * in->channels) {
        for (int32_t c = 0; c < in->channels; c++, totals++) {
            float sum = 0.0f;
            for (int32_t x = 0; x < cell.x; x++) {
                const float value = ffm_get(in, input, x * in->channels + c);
                sum += value * value;
            }
            *totals = row ? *totals + sum : sum;
            if (row == cell.y - 1) *totals /= (float)(cell.y * cell.x);
        }
    }
}

void ffm_energy_strip(const ffm_plain_op *op, const ffm_strip *strip) {
    const ffm_tensor *in = &op->input;
    const int8_t *input = strip->input;
    float *output = strip->output;
    for (int32_t y = 0; y < strip->op.plain.input.height; y++, input += in->width * in->channels) {
        add_squares(in, input, strip->first + y, output);
        if (in->height > 1) add_squares(in, input, strip->first + y - in->height / 2, output + 2 * in->channels);
    }
}
