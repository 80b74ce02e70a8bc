/* The level `stats`: without labels, bring each channel's mean and variance back to what they were in training.
 *
 * A chip cannot replay samples, so a round is cut into equal stages. Each convolution in turn is measured on one
 * stage and then reset. A last stage checks the outcome. */
#include "learning.h"

#define FEWEST_PER_STAGE 4
#define LARGEST_GAIN 8.0f
#define TOLERATED_FALL 0.15f /* in mean confidence; it falls further when the samples are of too few classes */

static float clamp(float value, float low, float high) { return value < low ? low : value > high ? high : value; }

static void copy(uint8_t *to, const uint8_t *from, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes; i++) to[i] = from[i];
}

/* Welford's update, which keeps its precision where the mean dwarfs the spread. */
void ffm_observe(ffm_model *model, const int32_t *sums, int32_t channels) {
    ffm_tally *tally = ffm_tally_of(model);
    const float share = 1.0f / (float)++tally->positions;
    for (int32_t c = 0; c < channels; c++) {
        ffm_moments *seen = &tally->moments[c];
        const float gap = (float)sums[c] - seen->mean;
        seen->mean += share * gap;
        seen->variance = (1.0f - share) * (seen->variance + share * gap * gap);
    }
}

/* It always starts from the exported channel, so that rounds do not pile up errors. */
static ffm_channel restored(ffm_channel exported, ffm_moments trained, ffm_moments seen) {
    const float gain = clamp(sqrtf((trained.variance + 1.0f) / (seen.variance + 1.0f)), 1.0f / LARGEST_GAIN, LARGEST_GAIN);
    float multiplier = (float)exported.multiplier * gain;
    int32_t shift = exported.shift;
    for (; multiplier >= 2147483648.0f; shift--) multiplier *= 0.5f;
    const float bias = clamp(trained.mean / gain - seen.mean, -536870912.0f, 536870912.0f);
    return (ffm_channel){(int32_t)bias, (int32_t)multiplier, shift};
}

static void finish_stage(ffm_model *model, const ffm_stage *stage) {
    ffm_tally *tally = ffm_tally_of(model);
    ffm_channel *channels = (void *)(model->state + stage->op->learned);
    for (int32_t c = 0; c < stage->op->output.channels; c++) {
        channels[c] = restored(stage->op->channels[c], stage->trained[c], tally->moments[c]);
        tally->moments[c] = (ffm_moments){0.0f, 0.0f};
    }
    tally->positions = 0;
}

ffm_status ffm_learn_stats(const ffm_learning *learning, ffm_model *model, const void *input, int32_t samples) {
    ffm_result result;
    ffm_status status = ffm_can_learn(learning->network, model, FFM_STATS);
    if (status != FFM_OK) return status;
    ffm_tally *tally = ffm_tally_of(model);
    uint8_t *channels = model->state + sizeof(ffm_header), *before = model->work + learning->copy_offset;
    const int32_t last = learning->stage_count, length = samples / (last + 1);
    if (length < FEWEST_PER_STAGE || (tally->seen && samples != tally->samples)) return FFM_BAD_ARGUMENT;

    const int32_t stage = tally->seen / length;
    model->observed = stage < last ? learning->stages[stage].op : NULL;
    status = ffm_run(learning->program, model, input, &result);
    model->observed = NULL;
    if (status != FFM_OK) return status;

    if (!tally->seen++) {
        copy(before, channels, learning->channel_bytes);
        tally->samples = samples;
        tally->confidence[0] = tally->confidence[1] = 0.0f;
    }
    if (stage == 0) tally->confidence[0] += result.confidence / (float)length;
    if (stage >= last) tally->confidence[1] += result.confidence / (float)(samples - last * length);
    if (stage < last && tally->seen % length == 0) finish_stage(model, &learning->stages[stage]);
    if (tally->seen < samples) return FFM_PENDING;

    tally->seen = 0;
    if (tally->confidence[1] >= tally->confidence[0] - TOLERATED_FALL) return FFM_OK;
    copy(channels, before, learning->channel_bytes);
    return FFM_REJECTED;
}
