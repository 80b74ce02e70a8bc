/* Learning on the chip, and keeping what has been learned. */
#ifndef FFM_LEARNING_H
#define FFM_LEARNING_H

#include "network.h"

typedef struct {
    float mean, variance;
} ffm_moments;

/* Welford's update, which keeps its precision where the mean dwarfs the spread. `share` is 1 over the count. */
static inline void ffm_add_moment(ffm_moments *moments, float value, float share) {
    const float gap = value - moments->mean;
    moments->mean += share * gap;
    moments->variance += share * ((1.0f - share) * gap * gap - moments->variance);
}

/* Samples in the detector's features. */
typedef struct {
    float count;
    float scatter, squares; /* the sum of their squared distances from the mean, and of those squared */
    float factor;           /* from a squared distance to an anomaly score */
    float mean[];
} ffm_cloud;

/* A tensor that the learning program leaves in the arena. */
typedef struct {
    ffm_tensor tensor;
    uint32_t offset;
} ffm_kept;

/* Progress that is not saved. A forecaster's saved state depends on its size. */
typedef struct {
    int32_t samples, seen;  /* in this round of `stats` */
    int32_t count;          /* of the values that this stage has measured */
    float scenes;           /* the fewest independent samples that a stage has had */
    float contrast;         /* the mean square of the logs of the first convolution's gains */
    float strength;         /* the sum over the last stage, of how far each sample goes towards its class's mean */
    int32_t returns;        /* how often a stage's first scene has come back */
    int32_t label, repeats; /* of the latest labelled samples */
} ffm_tally;

/* What the input of a convolution looked like in training, in patches of `n` values. */
typedef struct {
    ffm_pair patch;
    int32_t n;
    const float *matrix; /* [n][n], scaled to a mean variance of 1, with the ridge added */
    float ridge;
    float floor;       /* its smallest eigenvalue, without the ridge */
    float noise_share; /* of any higher floor in the new data, which is damped instead of amplified */
    float strength;    /* how far to go, from 0 to 1 */
} ffm_covariance;

/* A stage matches either a convolution's input or its channels. */
typedef struct {
    const ffm_conv_op *op;
    const ffm_covariance *covariance;
    const ffm_moments *moments; /* of each channel's pooled `sum + bias` in training */
} ffm_stage;

typedef struct {
    const ffm_linear_op *op;
    int32_t features, scores; /* where the program leaves its input and its output */
    int32_t alone;            /* whether it has a loss of its own, or is one term of a head */
    float step_scale;         /* multiplies the learning rate */
} ffm_readout;

typedef struct {
    const ffm_network *network;
    ffm_program program; /* one pass, and every other layer that learns */
    ffm_program early_exit; /* null unless it takes one pass at most */
    int32_t stage_count, readout_count;
    const ffm_stage *stages;
    const ffm_readout *readouts;
    float largest_gain; /* by which `stats` may scale a channel */
    int32_t judged_stage;  /* whose convolution the last stage looks at */
    const int8_t *centres; /* [classes][channels]: each class's mean there, in deviations times some factor */
    float least_strength, least_decisiveness, fewest_scenes; /* for a round of `stats` to be kept */
    const float *target_gain, *target_offset; /* a regressor's units */
    const ffm_distance_op *detector;          /* null if the model has none */
    uint32_t detected;                        /* where the program leaves its input */
    float usual_distance;                     /* of a training sample from its class */
} ffm_learning;

typedef struct {
    const ffm_network *network;
    uint32_t model[2]; /* a hash of the model's id and of the state's layout */
    uint32_t slot_bytes, erase_bytes, program_bytes;
    /* So many bytes of the first slot lie in one piece, and then as many of the second. After those their sectors take
     * turns. Room for classes then moves nothing that a firmware with less of it has saved. */
    uint32_t whole_bytes;
    uint32_t class_bytes; /* between the header and the rest of the state: an ffm_cloud, then the spare classes */
    const ffm_revision *revision;
} ffm_slots;

ffm_status ffm_learn_stats(const ffm_learning *learning, ffm_model *model, const void *input, int32_t samples);
ffm_status ffm_force_label(const ffm_learning *learning, ffm_model *model, const void *input, int32_t label);
ffm_status ffm_learn_values(const ffm_learning *learning, ffm_model *model, const void *input, const float *values);
ffm_status ffm_save(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash);
ffm_status ffm_load(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash);
ffm_status ffm_roll_back(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash);

/* Forget all but the taught classes. */
ffm_status ffm_unlearn(const ffm_network *network, ffm_model *model);

/* Check a labelled sample, and run the learning program on it. */
ffm_status ffm_run_labelled(const ffm_learning *learning, ffm_model *model, const void *input, int32_t label,
                            ffm_result *result);

/* Add the sample that has just run to a cloud. */
void ffm_meet(const ffm_learning *learning, const ffm_model *model, ffm_cloud *cloud);

/* Lower the result's anomaly score to what the sample has in a cloud. `ffm_recall` takes that of `stats`. */
void ffm_recognize(const ffm_distance_op *op, const void *input, const ffm_cloud *cloud, ffm_result *result);
void ffm_recall(const ffm_model *model, const ffm_distance_op *op, const void *input, ffm_result *result);

/* The three steps of matching a covariance, for a convolution without groups. The last is for each filter: it writes
 * that filter into `weights`, and returns the factor by which it was scaled down to fit int8.
 * `scratch` holds 3 * n * n + 5 * n floats, and one for each weight of a filter. It starts as zeros. */
void ffm_measure_covariance(const ffm_stage *stage, const ffm_tensor *in, const void *input, float *scratch,
                            int32_t *count);
void ffm_solve_covariance(const ffm_stage *stage, float *scratch);
float ffm_transform_filter(const ffm_stage *stage, float *scratch, int32_t filter, int8_t *weights);

static inline float ffm_clamp(float value, float low, float high) {
    return value > high ? high : value > low ? value : low;
}

static inline int32_t ffm_round(float value) { return (int32_t)(value + (value < 0.0f ? -0.5f : 0.5f)); }

static inline ffm_status ffm_can_learn(const ffm_network *network, const ffm_model *model, ffm_level level) {
    if (!model || model->network != network) return FFM_BAD_ARGUMENT;
    const int included = level == FFM_TEACH || (model->level != FFM_TEACH && model->level >= level);
    return model->state && included ? FFM_OK : FFM_UNSUPPORTED;
}

static inline float ffm_read(const ffm_model *model, const ffm_kept *kept, int32_t i) {
    return ffm_get(&kept->tensor, model->work + kept->offset, i);
}

/* The conditions that a round of `stats` has met. */
static inline ffm_cloud *ffm_conditions_of(const ffm_model *model) { return (void *)(ffm_header_of(model) + 1); }

static inline ffm_tally *ffm_tally_of(const ffm_model *model) {
    return (void *)(model->work + model->network->tally_offset);
}

#endif
