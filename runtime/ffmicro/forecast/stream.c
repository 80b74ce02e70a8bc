/* A row goes in, and a forecast comes out: persistence and a few Kalman filters, mixed by their recent errors.
 *
 * A filter's gain depends on its features alone. So it is worked out when the forecast is made, and step h learns as
 * soon as its value arrives, h rows later. */
#include "stream.h"

#define LONGEST_SPIKE 3      /* rows; one more wild value is a new level */
#define RANGE_MEMORY 5000.0f /* rows, for a range to shrink back to that of training */
#define LARGEST_VALUE 1e18f
#define LEAST_ERROR 1e-12f

/* Each candidate has three running means of its squared error. */
enum { LATEST, RECENT, LASTING, MEANS };
static const float RATES[MEANS] = {1.0f, 0.1f, 0.001f};

static void *at(const ffm_model *model, uint32_t offset) { return model->work + offset; }

static float dot(const float *a, const float *b, int32_t size) {
    float sum = 0.0f;
    for (int32_t i = 0; i < size; i++) sum += a[i] * b[i];
    return sum;
}

static void begin(const ffm_stream *stream, ffm_model *model) {
    ffm_range *ranges = at(model, stream->ranges);
    for (int32_t c = 0; c < stream->network->input.channels; c++) {
        const ffm_column *column = &stream->columns[c];
        ranges[c] = (ffm_range){column->low, column->high, -column->offset / column->gain, 0.0f, 0};
    }
    for (const ffm_filter *filter = stream->filters; filter < stream->filters + stream->filter_count; filter++) {
        float *learned = at(model, filter->learned);
        const int32_t count = filter->size * stream->network->outputs + filter->size * (filter->size + 1) / 2;
        for (int32_t i = 0; i < count; i++) learned[i] = filter->start[i];
    }
    ffm_header_of(model)->samples = 1;
}

/* Whether the value is good. Either way `range->last` is what the model is to take for it. */
static int take(const ffm_column *column, ffm_range *range, const float *value, float expected, int first) {
    const float margin = ffm_clamp(range->high - range->low, 1.0f / column->gain, LARGEST_VALUE);
    range->last = ffm_clamp(expected, range->low, range->high);
    if (!ffm_all_finite(value, 1) || *value > LARGEST_VALUE || *value < -LARGEST_VALUE) return 0;
    if (*value - range->level < range->low - margin || *value - range->level > range->high + margin) {
        if (!first && ++range->wild <= LONGEST_SPIKE) return 0;
        range->level = *value - range->last;
    }
    range->wild = 0;
    range->last = *value - range->level;
    range->low = ffm_clamp(range->low + (column->low - range->low) / RANGE_MEMORY, -LARGEST_VALUE, range->last);
    range->high = ffm_clamp(range->high + (column->high - range->high) / RANGE_MEMORY, range->last, LARGEST_VALUE);
    return 1;
}

/* Move the window on by a row, and say whether its target is real. A forecast stands in for one that is not. */
static int add_row(const ffm_stream *stream, ffm_model *model, const float *row) {
    const ffm_tensor *shape = &stream->network->input;
    const int32_t kept = (shape->width - 1) * shape->channels, horizon = stream->network->outputs;
    const float *forecast = at(model, stream->forecast);
    ffm_progress *progress = at(model, stream->progress);
    ffm_range *ranges = at(model, stream->ranges);
    float *window = at(model, stream->window);
    int arrived = 0;

    for (int32_t i = 0; i < kept; i++) window[i] = window[i + shape->channels];
    for (int32_t c = 0; c < shape->channels; c++) {
        const float expected =
            c == 0 && progress->filled >= shape->width ? forecast[0] - ranges[0].level : ranges[c].last;
        const int good = take(&stream->columns[c], &ranges[c], &row[c], expected, progress->filled == 0);
        if (c == 0) arrived = good;
        window[kept + c] = ranges[c].last;
    }
    progress->missed = arrived || !progress->filled ? 0 : progress->missed + 1;
    if (progress->missed > horizon && progress->missed > LONGEST_SPIKE) progress->filled = 0;
    if ((arrived || progress->filled) && progress->filled < shape->width + horizon) progress->filled++;
    return arrived;
}

/* Score and correct step h of the forecast that was made h + 1 rows ago, for each of the `due` that reach this row. */
static void learn(const ffm_stream *stream, ffm_model *model, float value, int32_t due) {
    const int32_t horizon = stream->network->outputs, count = stream->filter_count + 1;
    const int32_t newest = ((ffm_progress *)at(model, stream->progress))->newest;
    const float gain = stream->columns[0].gain;
    float(*errors)[MEANS] = at(model, stream->errors);

    for (int32_t k = 0; k < count; k++) {
        float squares = LEAST_ERROR;
        for (int32_t h = 0; h < due; h++) {
            const int32_t place = (newest - h + horizon) % horizon;
            const float *said = (float *)at(model, stream->candidates) + place * count * horizon + h;
            const float miss = (said[k * horizon] - value) * gain;
            squares += miss * miss;
            if (k == 0) continue;
            const ffm_filter *filter = &stream->filters[k - 1];
            const float *features = (float *)at(model, filter->past) + place * 2 * filter->size;
            float *weights = (float *)at(model, filter->learned) + h * filter->size;
            const float error = (value - said[0]) * gain - dot(weights, features, filter->size);
            for (int32_t i = 0; i < filter->size; i++) weights[i] += error * features[filter->size + i];
        }
        for (int32_t m = 0; m < MEANS; m++) errors[k][m] = errors[k][m] * (1.0f - RATES[m]) + squares * RATES[m];
    }
}

static float feature(const ffm_stream *stream, const ffm_model *model, int32_t i) {
    const ffm_tensor *shape = &stream->network->input;
    const float *last = (float *)at(model, stream->window) + (shape->width - 1) * shape->channels;
    if (i-- == 0) return 1.0f;
    if (i < shape->channels) {
        return ffm_clamp(last[i] * stream->columns[i].gain + stream->columns[i].offset, -stream->farthest,
                         stream->farthest);
    }
    const float *later = last - (i - shape->channels) * shape->channels;
    return (later[0] - later[-shape->channels]) * stream->columns[0].gain * stream->change_gain;
}

/* The gains for these features, and what seeing them does to the covariance. */
static void observe(const ffm_stream *stream, const ffm_filter *filter, float *covariance, const float *x,
                    float *gains) {
    const int32_t size = filter->size;
    float *row = covariance;
    for (int32_t i = 0; i < size; row += ++i) {
        row[i] = ffm_clamp(row[i] + filter->drift, 0.0f, stream->most_variance);
        gains[i] = dot(row, x, i + 1);
        for (int32_t j = 0; j < i; j++) gains[j] += row[j] * x[i];
    }
    const float variance = 1.0f + ffm_clamp(dot(x, gains, size), 0.0f, 1e30f) + stream->leverage * dot(x, x, size);
    for (int32_t i = size - 1; i >= 0; i--) {
        const float gain = gains[i] / variance;
        row -= i + 1;
        for (int32_t j = 0; j <= i; j++) row[j] -= gain * gains[j];
        gains[i] = gain;
    }
}

/* Open a forecast of each candidate. */
static const float *propose(const ffm_stream *stream, ffm_model *model, float last) {
    const int32_t horizon = stream->network->outputs;
    ffm_progress *progress = at(model, stream->progress);
    const int32_t place = progress->newest = (progress->newest + 1) % horizon;
    float *said = (float *)at(model, stream->candidates) + place * (stream->filter_count + 1) * horizon;

    for (int32_t h = 0; h < horizon; h++) said[h] = last;
    for (int32_t k = 0; k < stream->filter_count; k++) {
        const ffm_filter *filter = &stream->filters[k];
        float *weights = at(model, filter->learned), *x = (float *)at(model, filter->past) + place * 2 * filter->size;
        for (int32_t i = 0; i < filter->size; i++) {
            const int32_t plain = i - filter->from_layer;
            x[i] = plain < 0 ? ffm_get(&stream->layer, at(model, stream->features), i) : feature(stream, model, plain);
        }
        observe(stream, filter, weights + horizon * filter->size, x, x + filter->size);
        for (int32_t h = 0; h < horizon; h++) {
            said[(k + 1) * horizon + h] =
                last + dot(weights + h * filter->size, x, filter->size) / stream->columns[0].gain;
        }
    }
    return said;
}

/* The lasting error tells what suits the signal, and the others what suits this moment. */
static void mix(const ffm_stream *stream, float (*errors)[MEANS], const float *said, float level, float *forecast) {
    const int32_t horizon = stream->network->outputs, count = stream->filter_count + 1;
    float least = errors[0][LASTING], total = 0.0f;
    for (int32_t k = 1; k < count; k++) least = ffm_clamp(errors[k][LASTING], 0.0f, least);
    for (int32_t h = 0; h < horizon; h++) forecast[h] = 0.0f;
    for (int32_t k = 0; k < count; k++) {
        const float ratio = (least + LEAST_ERROR) / (errors[k][LASTING] + LEAST_ERROR), cube = ratio * ratio * ratio;
        const float weight = cube * cube / (errors[k][RECENT] + LEAST_ERROR) / sqrtf(errors[k][LATEST] + LEAST_ERROR);
        total += weight;
        for (int32_t h = 0; h < horizon; h++) forecast[h] += weight * (said[k * horizon + h] - said[h]);
    }
    for (int32_t h = 0; h < horizon; h++) forecast[h] = said[h] + forecast[h] / total + level;
}

ffm_status ffm_step(const ffm_stream *stream, ffm_model *model, const float *row, ffm_result *result) {
    const ffm_network *network = stream->network;
    const ffm_status status = ffm_can_learn(network, model, FFM_STREAM);
    if (status != FFM_OK || !result) return result ? status : FFM_BAD_ARGUMENT;
    ffm_progress *progress = at(model, stream->progress);
    const ffm_range *target = at(model, stream->ranges);
    float *forecast = at(model, stream->forecast);

    if (!ffm_header_of(model)->samples) begin(stream, model);
    if (!row) progress->filled = 0;
    if (row && add_row(stream, model, row) && progress->filled > network->input.width) {
        learn(stream, model, target->last, progress->filled - network->input.width);
    }
    if (progress->filled < network->input.width) return FFM_PENDING;
    stream->program(model, at(model, stream->window), result);
    mix(stream, at(model, stream->errors), propose(stream, model, target->last), target->level, forecast);
    result->scores = forecast;
    if (ffm_all_finite(forecast, network->outputs)) return FFM_OK;
    ffm_forget(model);
    return FFM_BAD_INPUT;
}
