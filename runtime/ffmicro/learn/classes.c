/* What the exported and the taught classes share, and answering with their statistics once any are in force. */
#include "classes.h"

static int has_taught(const ffm_model *model) {
    int found = 0;
    for (int32_t k = 0; k < model->network->spare_classes; k++) found |= *ffm_name_at(model, k);
    return found;
}

ffm_status ffm_run_labelled(const ffm_learning *learning, ffm_model *model, const void *input, int32_t label,
                            ffm_result *result) {
    if (ffm_tally_of(model)->seen) return FFM_PENDING;
    if (label < 0 || label >= learning->network->outputs) return FFM_BAD_ARGUMENT;
    return ffm_run(learning->program, model, input, result);
}

ffm_status ffm_unlearn(const ffm_network *network, ffm_model *model) {
    const ffm_status status = ffm_can_learn(network, model, FFM_TEACH);
    if (status != FFM_OK) return status;
    const char *first = ffm_name_at(model, 0), *end = ffm_name_at(model, network->spare_classes);
    for (uint32_t i = network->tally_offset; i < network->arena_bytes[model->level]; i++) {
        char *at = (char *)model->work + i;
        if (at < first || at >= end) *at = 0;
    }
    return FFM_OK;
}

static void revised_pass(ffm_model *model, const void *input, ffm_result *result) {
    const ffm_classes *classes = (const ffm_classes *)model->revision;
    classes->learning->program(model, input, result);
    if (ffm_learned_classes(classes, model)) ffm_weigh_labels(classes, model, result);
    if (has_taught(model)) ffm_weigh_taught(classes, model, result);
}

ffm_program ffm_choose_program(const ffm_model *model, ffm_program usual) {
    return ffm_learned_classes((const ffm_classes *)model->revision, model) || has_taught(model) ? revised_pass : usual;
}
