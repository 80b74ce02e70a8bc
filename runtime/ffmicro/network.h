/* An exported model as the library sees it. The model's own functions pass its description to those below. */
#ifndef FFM_NETWORK_H
#define FFM_NETWORK_H

#include "strips.h"

/* Calls the kernels in order, and fills in the result. */
typedef void (*ffm_program)(ffm_model *model, const void *input, ffm_result *result);

typedef struct ffm_network {
    ffm_tensor input;
    int32_t outputs;
    const char *const *labels;        /* null for a regressor */
    ffm_program modes[FFM_MODES];     /* null for a mode that the model lacks */
    uint32_t arena_bytes[FFM_LEVELS]; /* 0 for a level that it lacks */
    /* For learning the arena has three parts: the programs' tensors, an ffm_tally, and the state, which is saved. */
    uint32_t tally_offset, state_offset;
    uint32_t state_bytes[FFM_LEVELS];
    int32_t spare_classes;
    uint32_t taught_offset, taught_bytes; /* where the state holds those, and the size of each, name first */
} ffm_network;

#define FFM_NAME_BYTES 32

/* Chooses the program that answers, given the mode's. Only learning sets it, so a firmware that just predicts links
 * none of that code. */
typedef struct ffm_revision {
    ffm_program (*choose)(const ffm_model *model, ffm_program usual);
} ffm_revision;

static inline char *ffm_name_at(const ffm_model *model, int32_t spare) {
    return (char *)model->state + model->network->taught_offset + (uint32_t)spare * model->network->taught_bytes;
}

/* The name of an exported or a taught class, or null if no class has this index. */
const char *ffm_label(const ffm_model *model, int32_t index);

ffm_status ffm_init(const ffm_network *network, ffm_model *model, ffm_level level, void *arena, size_t bytes);
ffm_status ffm_predict(const ffm_network *network, ffm_model *model, const void *input, ffm_mode mode,
                       ffm_result *result);
ffm_status ffm_run(ffm_program program, ffm_model *model, const void *input, ffm_result *result);

/* Zero everything that has been learned, which leaves the model as exported. */
void ffm_forget(ffm_model *model);

/* Make `anomaly` the result's, and say whether the sample is unknown. */
void ffm_judge(const void *anomaly, ffm_result *result);

/* Make `scores` the result, and return the confidence. */
float ffm_answer(const ffm_model *model, const void *scores, int32_t layer, ffm_result *result);

/* Reads the bits, so that it still works in a firmware built with -ffast-math. */
int ffm_all_finite(const float *values, int32_t count);

#endif
