/* The level `teach`: a new class is the mean of its samples, in the whitened features of the last layers.
 * It wins where a sample lies nearer to it than to every exported class and to silence, by a margin. */
#include "classes.h"

#define LARGEST_EXPONENT 30.0f

typedef struct {
    float count, weight; /* of the samples */
    float scatter;       /* the weighted sum of their squared distances from the mean */
    float mean[];
} class_sums;

static class_sums *sums_of(const ffm_model *model, int32_t k) {
    return (void *)(ffm_name_at(model, k) + FFM_NAME_BYTES);
}

static ffm_cloud *conditions_of(const ffm_teaching *teaching, class_sums *sums) {
    return (void *)(sums->mean + ffm_size(&teaching->exported->input));
}

static float pooled(const ffm_model *model, const ffm_whitening *layer, int32_t channel) {
    const ffm_tensor *tensor = &layer->activity.tensor;
    const int32_t places = tensor->height * tensor->width;
    float value = 0.0f, squares = 0.0f;
    for (int32_t place = 0; place < places; place++) {
        value = ffm_read(model, &layer->activity, place * tensor->channels + channel);
        squares += value * value;
    }
    return places > 1 ? sqrtf(squares / (float)places) : layer->is_energy ? sqrtf(value) : value;
}

/* The features of the sample that has just run. They follow the scores in the scratch. */
static const float *whiten(const ffm_classes *classes, const ffm_model *model) {
    float *const start =
        (float *)(void *)(model->work + classes->scratch) + model->network->outputs + model->network->spare_classes;
    float *z = start;
    for (int32_t l = 0; l < classes->teaching->layer_count; l++) {
        const ffm_whitening *layer = &classes->teaching->layers[l];
        const int32_t size = layer->activity.tensor.channels;
        const int8_t *direction = layer->directions;
        for (int32_t i = 0; i < size; i++) z[i] = layer->scale[i] * pooled(model, layer, i);
        for (int32_t r = 0; r < layer->rank; r++, direction += size) {
            float along = 0.0f;
            for (int32_t i = 0; i < size; i++) along += z[i] * (float)direction[i];
            along *= layer->gains[r];
            for (int32_t i = 0; i < size; i++) z[i] += along * (float)direction[i];
        }
        z += size;
    }
    return start;
}

/* The index of the class with this name, or of the first free place if the name is empty; -1 if there is none. */
static int32_t find(const ffm_model *model, const char *name) {
    const ffm_network *network = model->network;
    for (int32_t index = 0; index < network->outputs + network->spare_classes; index++) {
        const int32_t spare = index - network->outputs;
        const char *own = spare < 0 ? network->labels[index] : ffm_name_at(model, spare);
        for (int32_t i = 0; own[i] == name[i]; i++) {
            if (!name[i]) return index;
        }
    }
    return -1;
}

/* Finds the spare place that has this name; `*place` is negative if there is none. */
static ffm_status place_of(const ffm_classes *classes, const ffm_model *model, const char *name, int32_t *place) {
    const ffm_status status = ffm_can_learn(classes->learning->network, model, FFM_TEACH);
    if (status != FFM_OK) return status;
    if (!name || !*name) return FFM_BAD_ARGUMENT;
    for (int32_t i = 0; name[i]; i++) {
        if (i == FFM_NAME_BYTES - 1) return FFM_BAD_ARGUMENT;
    }
    const int32_t index = find(model, name);
    *place = index - model->network->outputs;
    return index >= 0 && *place < 0 ? FFM_BAD_ARGUMENT : FFM_OK;
}

ffm_status ffm_teach(const ffm_classes *classes, ffm_model *model, const void *input, const char *name) {
    const ffm_teaching *teaching = classes->teaching;
    ffm_result result;
    int32_t place;
    ffm_status status = place_of(classes, model, name, &place);
    if (status != FFM_OK) return status;
    if (place < 0 && (place = find(model, "") - model->network->outputs) < 0) return FFM_FULL;
    if ((status = ffm_run_labelled(classes->learning, model, input, 0, &result)) != FFM_OK) return status;
    const float *z = whiten(classes, model);
    const ffm_distance_op *space = teaching->exported;
    float remoteness = -teaching->between; /* it becomes the distance from the centre of the exported classes */
    for (int32_t c = 0; c < space->count; c++)
        remoteness += ffm_squared_distance(space, z, space->means + c * space->input.channels) / (float)space->count;
    if (!ffm_all_finite(&remoteness, 1)) return FFM_BAD_INPUT;

    model->revision = &classes->revision;
    for (char *own = ffm_name_at(model, place); *name;) *own++ = *name++;
    /* A sample that lies far out strays far too, so it counts for less. */
    class_sums *sums = sums_of(model, place);
    const float weight = 1.0f / (remoteness > teaching->prior_spread ? remoteness : teaching->prior_spread);
    const float share = weight / (sums->weight += weight);
    sums->count++;
    sums->scatter += weight * (1.0f - share) * ffm_squared_distance(space, z, sums->mean);
    for (int32_t i = 0; i < space->input.channels; i++) sums->mean[i] += share * (z[i] - sums->mean[i]);
    ffm_meet(classes->learning, model, conditions_of(teaching, sums));
    return FFM_OK;
}

ffm_status ffm_remove_class(const ffm_classes *classes, ffm_model *model, const char *name) {
    int32_t place;
    const ffm_status status = place_of(classes, model, name, &place);
    if (status != FFM_OK || place < 0) return status == FFM_OK ? FFM_BAD_ARGUMENT : status;
    for (char *at = ffm_name_at(model, place); at < ffm_name_at(model, place + 1); at++) *at = 0;
    return FFM_OK;
}

void ffm_weigh_taught(const ffm_classes *classes, ffm_model *model, ffm_result *result) {
    const ffm_teaching *teaching = classes->teaching;
    const int32_t exported = model->network->outputs;
    const float *z = whiten(classes, model);
    float *scores = (void *)(model->work + classes->scratch), nearest, quiet = 0.0f, best = 0.0f, total = 1.0f;
    ffm_distance(teaching->exported, z, &nearest);
    if (teaching->silence) ffm_distance(teaching->silence, z, &quiet);
    result->count = exported + model->network->spare_classes;
    for (int32_t c = 0; c < exported; c++) scores[c] = result->scores[c];
    for (int32_t c = exported; c < result->count; c++) {
        const class_sums *own = sums_of(model, c - exported);
        scores[c] = 0.0f;
        if (own->count < 1.0f) continue;
        /* A mean of few samples lies too far from everything, by their spread over their number. */
        const float spread = own->scatter / own->weight + teaching->prior_spread / own->count;
        float rival = nearest + spread / own->count;
        if (teaching->silence && quiet < rival) rival = quiet;
        const float distance = ffm_squared_distance(teaching->exported, z, own->mean);
        const float lead = teaching->gain * (rival - distance) - teaching->margin;
        total += scores[c] =
            result->confidence * expf(ffm_clamp(teaching->sharpness * lead, -LARGEST_EXPONENT, LARGEST_EXPONENT));
        if (lead > best) best = lead, result->index = c;
    }
    for (int32_t c = 0; c < result->count; c++) scores[c] /= total;
    result->scores = scores;
    result->confidence = scores[result->index];
    result->label = ffm_label(model, result->index);
    if (result->index < exported) return;
    const ffm_cloud *conditions = conditions_of(teaching, sums_of(model, result->index - exported));
    ffm_recognize(classes->learning->detector, model->work + classes->learning->detected, conditions, result);
}
