/* A new normal: the mean and variance of each whitened feature, and a threshold from the samples that follow.
 * A round sees few samples, and close together, so it never makes the model stricter than the export. */
#include "normal.h"

#define THRESHOLD_DEVIATIONS 3.0f /* of the logarithms of the held-out distances */
#define LOWEST_DEVIATIONS 1.645f

static float *floats_at(const ffm_model *model, uint32_t offset) { return (void *)(model->work + offset); }

static float at_least(float value, float low) { return value > low ? value : low; }

static ffm_limits *limits_of(const ffm_model *model) { return (void *)(ffm_header_of(model) + 1); }

static float *learned_of(const ffm_model *model) { return (void *)(limits_of(model) + 1); }

static float distance_to(const ffm_distance_op *op, const void *input, const float *means, const float *weights) {
    ffm_distance_op own = *op;
    own.weights = weights;
    return ffm_squared_distance(&own, input, means);
}

void ffm_normal_distance(const ffm_model *model, const ffm_distance_op *op, const void *input, void *output) {
    float *score = output;
    if (model->state && ffm_header_of(model)->adapted) {
        *score = distance_to(op, input, learned_of(model), learned_of(model) + ffm_size(&op->input));
    } else {
        ffm_distance(op, input, score);
    }
    if (ffm_has_learned(model)) *score /= limits_of(model)->threshold;
}

static ffm_status measure(const ffm_normal *normal, ffm_model *model, const void *input, ffm_result *result) {
    const ffm_status status = ffm_can_learn(normal->network, model, FFM_STATS);
    return status == FFM_OK ? ffm_run(normal->program, model, input, result) : status;
}

static void accumulate(float value, int32_t count, float *mean, float *squares) {
    if (count == 1) *mean = value, *squares = 0.0f;
    const float gap = value - *mean;
    *mean += gap / (float)count;
    *squares += gap * (value - *mean);
}

/* The first two thirds of the samples give the features' statistics, and the rest those of the distance. */
ffm_status ffm_learn_normal(const ffm_normal *normal, ffm_model *model, const void *input, int32_t samples) {
    ffm_result result;
    const ffm_status status = samples < normal->fewest ? FFM_BAD_ARGUMENT : measure(normal, model, input, &result);
    if (status != FFM_OK) return status;
    ffm_tally *tally = ffm_tally_of(model);
    if (tally->samples != samples) tally->samples = samples, tally->seen = 0;

    const int32_t size = ffm_size(&normal->distance->input), held = samples / 3, fitted = samples - held;
    const int32_t seen = ++tally->seen;
    const float *features = floats_at(model, normal->features);
    float *means = floats_at(model, normal->round), *squares = means + size + 1;
    int varied = 0;
    for (int32_t i = 0; i < size && seen <= fitted; i++) {
        accumulate(features[i], seen, means + i, squares + i);
        varied |= squares[i] > 0.0f;
        if (seen == fitted) squares[i] = normal->distance->weights[i] / at_least(squares[i] / (float)(seen - 1), 1.0f);
    }
    if (seen == fitted && !varied) { /* the sensor is stuck */
        tally->seen = 0;
        return FFM_REJECTED;
    }
    if (seen <= fitted) return FFM_PENDING;
    const float distance = at_least(distance_to(normal->distance, features, means, squares), 1e-12f);
    accumulate(logf(distance), seen - fitted, means + size, squares + size);
    if (seen < samples) return FFM_PENDING;

    float *learned = learned_of(model);
    for (int32_t i = 0; i < size; i++) learned[i] = means[i], learned[size + i] = squares[i];
    const float deviation = sqrtf(squares[size] / (float)(held - 1));
    limits_of(model)->threshold = at_least(expf(means[size] + THRESHOLD_DEVIATIONS * deviation), 1.0f);
    limits_of(model)->lowest = at_least(expf(means[size] + LOWEST_DEVIATIONS * deviation), normal->lowest);
    *ffm_header_of(model) = (ffm_header){.adapted = 1};
    tally->seen = 0;
    return FFM_OK;
}

ffm_status ffm_mark_fault(const ffm_normal *normal, ffm_model *model, const void *input) {
    ffm_result result;
    const ffm_status status = measure(normal, model, input, &result);
    if (status != FFM_OK) return status;
    ffm_limits *limits = limits_of(model);
    if (!ffm_has_learned(model)) *limits = (ffm_limits){1.0f, normal->lowest};
    const float distance = result.anomaly * limits->threshold;
    if (distance <= limits->lowest) return FFM_REJECTED;
    limits->threshold = ffm_clamp(sqrtf(limits->lowest * distance), 0.0f, limits->threshold);
    ffm_header_of(model)->samples++;
    return FFM_OK;
}
