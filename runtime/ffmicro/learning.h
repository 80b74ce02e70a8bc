/* Learning on the chip, and keeping what has been learned. */
#ifndef FFM_LEARNING_H
#define FFM_LEARNING_H

#include "network.h"

/* The start of the state, in RAM and in a slot. The CRC covers all that follows it, up to `bytes`. */
typedef struct {
    uint32_t crc, magic, model[2], sequence, bytes;
    uint32_t samples; /* that the readouts have learned from */
} ffm_header;

typedef struct {
    float mean, variance;
} ffm_moments;

/* Progress that is not saved. The moments of the widest convolution follow, then a copy of all learned channels. */
typedef struct {
    int32_t samples, seen; /* in this round of `stats` */
    int32_t positions;     /* that the moments hold */
    float confidence[2];   /* summed, before the round's changes and after them */
    int32_t label, repeats; /* of the latest labelled samples */
    ffm_moments moments[];
} ffm_tally;

typedef struct {
    const ffm_conv_op *op;
    const ffm_moments *trained; /* of each channel's pooled `sum + bias`, on the training data */
} ffm_stage;

typedef struct {
    const ffm_linear_op *op;
    int32_t features, scores; /* where the program leaves its input and its output */
    int32_t alone;            /* whether it has a loss of its own, or is one term of a head */
    float pace;               /* multiplies the learning rate */
} ffm_readout;

typedef struct {
    const ffm_network *network;
    ffm_program program; /* one pass, and every other layer that learns */
    int32_t stage_count, readout_count;
    const ffm_stage *stages;
    const ffm_readout *readouts;
    uint32_t copy_offset, channel_bytes;
    const float *target_gain, *target_offset; /* a regressor's units */
} ffm_learning;

typedef struct {
    const ffm_network *network;
    uint32_t model[2]; /* a hash of the model's id and of the state's layout */
    uint32_t slot_bytes, erase_bytes, program_bytes;
} ffm_slots;

ffm_status ffm_learn_stats(const ffm_learning *learning, ffm_model *model, const void *input, int32_t samples);
ffm_status ffm_learn_label(const ffm_learning *learning, ffm_model *model, const void *input, int32_t label);
ffm_status ffm_learn_values(const ffm_learning *learning, ffm_model *model, const void *input, const float *values);
ffm_status ffm_save(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash);
ffm_status ffm_load(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash);

static inline ffm_status ffm_can_learn(const ffm_network *network, const ffm_model *model, ffm_level level) {
    return !model || model->network != network ? FFM_BAD_ARGUMENT : model->level < level ? FFM_UNSUPPORTED : FFM_OK;
}

static inline ffm_header *ffm_header_of(const ffm_model *model) { return (void *)model->state; }
static inline ffm_tally *ffm_tally_of(const ffm_model *model) { return (void *)(model->work + model->network->tally_offset); }

#endif
