/* The level `readout` of a regressor, and of a classifier whose labels are given a new meaning: one step of gradient
 * descent per sample, on each readout's own loss. Nothing checks the outcome.
 *
 * A chip sees each sample once, so the steps are made to count. Features are centred on their running mean, and a
 * step is divided by their squared length, which makes the rate the share of the error that the step corrects. */
#include "learning.h"

#define SMOOTHING 0.1f
#define WARM_UP 16.0f  /* samples; the first steps are short, since the mean is still poor */
#define HALF_LIFE 400u /* samples until the rate has halved */
#define OLDEST 1200u   /* the rate and the mean stop ageing here, so that the model can always follow a change */
#define MOST_REPEATS 4 /* a longer run of one label would make the model forget the others */
#define WILDEST 100.0f /* standard deviations of the training targets; beyond it a value is taken for a glitch */
#define RECENT 20.0f   /* samples over which mistakes are counted */
#define USUAL_MISTAKES 0.33f

typedef struct {
    float weights, bias;
} rates;

static const rates FOR_LABELS = {2.0f, 0.005f}, FOR_VALUES = {0.3f, 0.1f};

/* `errors` is the gradient of the loss at the readout's scores. */
static void descend(ffm_model *model, const ffm_readout *readout, const float *errors, rates rate) {
    const ffm_linear_op *op = readout->op;
    const ffm_correction learned = ffm_correction_of(model, op);
    const uint8_t *features = model->work + readout->features;
    const int32_t size = ffm_size(&op->input);
    const float age = (float)ffm_header_of(model)->samples;
    const float scale = readout->step_scale * age / (age + WARM_UP) * HALF_LIFE / (HALF_LIFE + age);

    float length = 0.0f;
    for (int32_t i = 0; i < size; i++) {
        const float centred = ffm_get(&op->input, features, i) - learned.mean[i];
        learned.mean[i] += centred / age;
        length += centred * centred;
    }
    if (age < 2.0f) return; /* the first sample only places the mean */
    *learned.power += (length - *learned.power) / (age - 1.0f);

    const float reach = scale * rate.weights / (0.5f * (length + *learned.power) + 1e-12f) / op->step;
    for (int32_t o = 0; o < op->output.channels; o++) {
        int16_t *weights = learned.weights + o * size;
        for (int32_t i = 0; i < size; i++) {
            const float moved =
                (float)weights[i] - reach * errors[o] * (ffm_get(&op->input, features, i) - learned.mean[i]);
            weights[i] = (int16_t)ffm_round(ffm_clamp(moved, -32767.0f, 32767.0f));
        }
        learned.bias[o] -= scale * rate.bias * errors[o];
    }
}

static void count_sample(ffm_model *model) { ffm_header_of(model)->samples += ffm_header_of(model)->samples < OLDEST; }

/* A readout that keeps being wrong has far to go, and takes longer steps. */
static float haste_after(float *mistakes, const float *probabilities, int32_t classes, int32_t label) {
    int wrong = 0;
    for (int32_t o = 0; o < classes; o++) wrong |= probabilities[o] > probabilities[label];
    *mistakes += ((float)wrong - *mistakes) / RECENT;
    return ffm_clamp(*mistakes / USUAL_MISTAKES, 1.0f, 3.0f);
}

ffm_status ffm_force_label(const ffm_learning *learning, ffm_model *model, const void *input, int32_t label) {
    const int32_t classes = learning->network->outputs;
    ffm_result result;
    ffm_status status = ffm_can_learn(learning->network, model, FFM_READOUT);
    if (status != FFM_OK) return status;
    ffm_tally *tally = ffm_tally_of(model);
    if (ffm_header_of(model)->adapted & FFM_LABELLED) return FFM_NOT_FRESH;
    if (label == tally->label && tally->repeats == MOST_REPEATS) return FFM_REJECTED;
    if ((status = ffm_run_labelled(learning, model, input, label, &result)) != FFM_OK) return status;

    tally->repeats = label == tally->label ? tally->repeats + 1 : 1;
    tally->label = label;
    count_sample(model);
    for (int32_t r = 0; r < learning->readout_count; r++) {
        const ffm_readout *readout = &learning->readouts[r];
        const ffm_plain_op scores = {readout->op->output, readout->op->output};
        float *errors = (void *)(model->work + readout->scores);
        if (readout->alone) ffm_softmax(&scores, errors, errors);
        const float *said = readout->alone ? errors : result.scores;
        const float haste = haste_after(ffm_correction_of(model, readout->op).mistakes, said, classes, label);
        for (int32_t o = 0; o < classes; o++) {
            errors[o] = said[o] - SMOOTHING / (float)classes - (o == label ? 1.0f - SMOOTHING : 0.0f);
        }
        descend(model, readout, errors, (rates){haste * FOR_LABELS.weights, FOR_LABELS.bias});
    }
    return FFM_OK;
}

ffm_status ffm_learn_values(const ffm_learning *learning, ffm_model *model, const void *input, const float *values) {
    const int32_t outputs = learning->network->outputs;
    ffm_result result;
    ffm_status status = ffm_can_learn(learning->network, model, FFM_READOUT);
    if (status != FFM_OK) return status;
    if (!values) return FFM_BAD_ARGUMENT;
    if (!ffm_all_finite(values, outputs)) return FFM_BAD_INPUT;
    for (int32_t o = 0; o < outputs; o++) {
        const float standard = (values[o] - learning->target_offset[o]) / learning->target_gain[o];
        if (standard > WILDEST || standard < -WILDEST) return FFM_REJECTED;
    }
    if ((status = ffm_run(learning->program, model, input, &result)) != FFM_OK) return status;

    count_sample(model);
    for (int32_t r = 0; r < learning->readout_count; r++) {
        const ffm_readout *readout = &learning->readouts[r];
        float *errors = (void *)(model->work + readout->scores);
        for (int32_t o = 0; o < outputs; o++)
            errors[o] -= (values[o] - learning->target_offset[o]) / learning->target_gain[o];
        descend(model, readout, errors, FOR_VALUES);
    }
    return FFM_OK;
}
