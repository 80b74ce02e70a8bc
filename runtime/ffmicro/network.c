/* Setting a model up and running it, with every argument checked. */
#include "network.h"

int ffm_all_finite(const float *values, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const union {
            float value;
            uint32_t bits;
        } number = {values[i]};
        if ((number.bits & 0x7f800000u) == 0x7f800000u) return 0;
    }
    return 1;
}

ffm_status ffm_init(const ffm_network *network, ffm_model *model, ffm_level level, void *arena, size_t bytes) {
    if (!model) return FFM_BAD_ARGUMENT;
    model->network = NULL;
    if ((unsigned)level >= FFM_LEVELS || !network->arena_bytes[level]) return FFM_UNSUPPORTED;
    if (!arena || (uintptr_t)arena % 4 || bytes < network->arena_bytes[level]) return FFM_BAD_ARENA;
    uint8_t *work = arena;
    uint8_t *state = level == FFM_INFERENCE ? NULL : work + network->state_offset;
    *model = (ffm_model){network, work, state, NULL, level, NULL};
    ffm_forget(model);
    return FFM_OK;
}

void ffm_forget(ffm_model *model) {
    if (!model->state) return;
    for (uint32_t i = model->network->tally_offset; i < model->network->arena_bytes[model->level]; i++)
        model->work[i] = 0;
}

/* Their thresholds were chosen for the exported weights and the training data. Only `stats` checks them again. */
static int exits_hold(const ffm_header *state) {
    return !state || (!state->samples && (state->adapted & (FFM_ADAPTED | FFM_EXITS_HOLD)) != FFM_ADAPTED);
}

ffm_status ffm_predict(const ffm_network *network, ffm_model *model, const void *input, ffm_mode mode,
                       ffm_result *result) {
    if (!model || model->network != network) return FFM_BAD_ARGUMENT;
    if ((unsigned)mode >= FFM_MODES || !network->modes[mode]) return FFM_UNSUPPORTED;
    if (mode == FFM_EARLY_EXIT && !exits_hold(ffm_header_of(model))) mode = FFM_ONE_PASS;
    const ffm_program usual = network->modes[mode];
    return ffm_run(model->revision ? model->revision->choose(model, usual) : usual, model, input, result);
}

const char *ffm_label(const ffm_model *model, int32_t index) {
    if (!model || !model->network || !model->network->labels || index < 0) return NULL;
    const int32_t spare = index - model->network->outputs;
    if (spare < 0) return model->network->labels[index];
    if (!model->state || spare >= model->network->spare_classes) return NULL;
    return *ffm_name_at(model, spare) ? ffm_name_at(model, spare) : NULL;
}

ffm_status ffm_run(ffm_program program, ffm_model *model, const void *input, ffm_result *result) {
    const ffm_network *network = model->network;
    if (!input || !result) return FFM_BAD_ARGUMENT;
    if (network->input.type == FFM_FLOAT && !ffm_all_finite(input, ffm_size(&network->input))) return FFM_BAD_INPUT;
    result->anomaly = 0.0f;
    result->unknown = 0;
    program(model, input, result);
    return ffm_all_finite(result->scores, network->outputs) ? FFM_OK : FFM_BAD_INPUT;
}

void ffm_judge(const void *anomaly, ffm_result *result) {
    result->anomaly = *(const float *)anomaly;
    result->unknown = !ffm_all_finite(anomaly, 1) || result->anomaly > 1.0f;
}

float ffm_answer(const ffm_model *model, const void *scores, int32_t layer, ffm_result *result) {
    const ffm_network *network = model->network;
    const float *values = scores;
    int32_t best = 0;
    for (int32_t i = 1; i < network->outputs; i++) best = values[i] > values[best] ? i : best;
    result->scores = values;
    result->count = network->outputs;
    result->layer = layer;
    result->label = network->labels ? network->labels[best] : NULL;
    result->index = network->labels ? best : -1;
    result->confidence = network->labels ? values[best] : 0.0f;
    return result->confidence;
}
