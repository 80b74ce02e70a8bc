/* The level `stats`: without labels, make each layer see on new data the statistics that it saw in training.
 *
 * A chip cannot replay samples, so a round is cut into equal stages. Each measures one thing, behind the layers that
 * are already put right, and then corrects it. A last stage checks the outcome.
 *
 * A round starts from the export. So there is nothing to back up, and the room for the readouts serves as scratch. */
#include "learning.h"

#define FEWEST_PER_STAGE 4
#define LARGEST_BIAS 536870912.0f

typedef struct {
    ffm_watch watch;
    const ffm_stage *stage;
    ffm_tally *tally;
    void *scratch;
} observer;

static void on_input(const ffm_watch *watch, const void *input) {
    const observer *self = (const observer *)watch;
    ffm_measure_covariance(self->stage, input, self->scratch, &self->tally->count);
}

/* Welford's update, which keeps its precision where the mean dwarfs the spread. */
static void on_sums(const ffm_watch *watch, const int32_t *sums) {
    const observer *self = (const observer *)watch;
    const float share = 1.0f / (float)++self->tally->count;
    ffm_moments *seen = self->scratch;
    for (int32_t c = 0; c < watch->op->output.channels; c++, seen++) {
        const float gap = (float)sums[c] - seen->mean;
        seen->mean += share * gap;
        seen->variance += share * ((1.0f - share) * gap * gap - seen->variance);
    }
}

/* A channel whose output is `gain * (sum + bias)` times the exported one's multiplier. */
static ffm_channel rescaled(ffm_channel exported, float gain, float bias) {
    float multiplier = (float)exported.multiplier * gain;
    int32_t shift = exported.shift;
    for (; multiplier >= 2147483648.0f; shift--) multiplier *= 0.5f;
    return (ffm_channel){ffm_round(ffm_clamp(bias, -LARGEST_BIAS, LARGEST_BIAS)), (int32_t)multiplier, shift};
}

static void match_covariance(const ffm_stage *stage, float *scratch, int8_t *weights, ffm_channel *channels) {
    ffm_solve_covariance(stage, scratch);
    for (int32_t c = 0; c < stage->op->output.channels; c++) {
        const ffm_channel exported = stage->op->channels[c];
        const float gain = ffm_transform_filter(stage, scratch, c, weights);
        channels[c] = rescaled(exported, gain, (float)exported.bias / gain);
    }
}

static void match_channels(const ffm_stage *stage, const ffm_moments *seen, float most, ffm_channel *channels) {
    for (int32_t c = 0; c < stage->op->output.channels; c++) {
        const ffm_moments trained = stage->moments[c];
        const float gain = ffm_clamp(sqrtf((trained.variance + 1.0f) / (seen[c].variance + 1.0f)), 1.0f / most, most);
        channels[c] = rescaled(stage->op->channels[c], gain, trained.mean / gain - seen[c].mean);
    }
}

static void finish_stage(const ffm_learning *learning, ffm_model *model, const observer *seen) {
    const ffm_stage *stage = seen->stage;
    ffm_channel *channels = (void *)(model->state + stage->op->learned);
    if (stage->covariance) {
        match_covariance(stage, seen->scratch, (int8_t *)model->state + stage->op->learned_weights, channels);
    } else {
        match_channels(stage, seen->scratch, learning->largest_gain, channels);
    }
    seen->tally->count = 0;
    for (uint8_t *at = seen->scratch; at < model->work + model->network->arena_bytes[FFM_STATS]; at++) *at = 0;
}

/* Mean confidence falls when the samples were of too few classes, and stays low when the change is too great.
 * The two means are of different samples, so a fall must also exceed their standard error. */
static int is_sound(const ffm_learning *learning, const ffm_tally *tally, int32_t samples) {
    const float before = tally->confidence[0], after = tally->confidence[1];
    if (!tally->varied) return 0; /* as from a covered or still sensor */
    const float spread = ffm_clamp(before * (1.0f - before) + after * (1.0f - after), 0.0f, 1.0f);
    const float chance = 0.5f * sqrtf(spread / (float)samples), rise = ffm_clamp(after - before, 0.0f, 1.0f);
    return before - after <= learning->tolerated_fall + chance && after + rise + chance >= learning->least_confidence;
}

ffm_status ffm_learn_stats(const ffm_learning *learning, ffm_model *model, const void *input, int32_t samples) {
    ffm_result result;
    ffm_status status = ffm_can_learn(learning->network, model, FFM_STATS);
    if (status != FFM_OK) return status;
    if (!learning->stage_count) return FFM_UNSUPPORTED; /* every convolution is frozen */
    ffm_tally *tally = ffm_tally_of(model);
    const int32_t last = learning->stage_count, length = samples / (last + 1);
    if (length < FEWEST_PER_STAGE || (tally->seen && samples != tally->samples)) return FFM_BAD_ARGUMENT;
    if (ffm_has_learned(model)) return FFM_NOT_FRESH;

    const int32_t index = tally->seen / length;
    observer seen = {{NULL, NULL, NULL}, NULL, tally, model->state + model->network->state_bytes[FFM_STATS]};
    if (index < last) {
        seen.stage = &learning->stages[index];
        seen.watch = seen.stage->covariance ? (ffm_watch){seen.stage->op, on_input, NULL}
                                            : (ffm_watch){seen.stage->op, NULL, on_sums};
    }
    model->watch = &seen.watch;
    status = ffm_run(learning->program, model, input, &result);
    model->watch = NULL;
    if (status != FFM_OK) return status;

    tally->samples = samples;
    tally->seen++;
    if (index == 0) tally->confidence[0] += result.confidence / (float)length;
    if (index >= last) {
        tally->confidence[1] += result.confidence / (float)(samples - last * length);
        tally->varied |= tally->count++ && result.index != tally->answer;
        tally->answer = result.index;
    }
    if (index < last && tally->seen % length == 0) finish_stage(learning, model, &seen);
    if (tally->seen < samples) return FFM_PENDING;

    tally->seen = 0;
    ffm_header_of(model)->adapted = (uint32_t)is_sound(learning, tally, length);
    if (ffm_has_learned(model)) return FFM_OK;
    ffm_forget(model);
    return FFM_REJECTED;
}
