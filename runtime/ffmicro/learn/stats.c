/* The level `stats`: without labels, make each layer see on new data the statistics that it saw in training.
 *
 * A chip cannot replay samples, so a round is cut into equal stages. Each measures one thing, behind the layers that
 * are already put right, and then corrects it. A last stage compares the outcome with the export, on new samples.
 *
 * A round starts from the export. So there is nothing to back up, and the room for the readouts serves as scratch. */
#include "learning.h"

#define FEWEST_PER_STAGE 4
#define STRETCHES 12 /* into which a stage is cut, to count its scenes */
#define LARGEST_BIAS 536870912.0f
#define Z_SCORE 3.0f /* standard errors by which a gain must stand out */
#define SAME_SCENE 0.06f /* a squared distance, as a share of the variance between samples */
#define FAR 0.4f     /* the squared log of a change in contrast that no choice of scenes explains */
#define MANY_SCENES 20.0f /* from so many on, that goes for a change in sharpness too */
#define MOST_HASTY 0.03f  /* the share of samples that early exit may answer otherwise than one pass, and stay on */

/* A value per sample: their mean, and the sums of their squared gaps from it and from the value before. */
typedef struct {
    float mean, squares, steps, latest;
} series;

typedef struct {
    ffm_moments all; /* over every place */
    float sum;       /* over the places of this sample */
    float first;     /* the mean of the stage's first sample */
    float stretch;   /* the sum of the samples' means in this stretch */
    series means, stretches;
} channel;

/* The last stage's scratch: by how much the adapted model beats the export; then a channel each; then how
 * often each class was the answer. */
typedef struct {
    series likeness, confidence;
    float sureness, pairs; /* the sum of the confidences, and the pairs of samples with one answer */
    float hasty;           /* samples that early exit answered otherwise */
    struct {
        float sum, mean, centre;
    } channels[];
} comparison;

typedef struct {
    ffm_watch watch;
    const ffm_stage *stage;
    ffm_tally *tally;
    void *scratch;
} observer;

static void on_input(const ffm_watch *watch, const ffm_tensor *rows, const void *input) {
    const observer *self = (const observer *)watch;
    ffm_measure_covariance(self->stage, rows, input, self->scratch, &self->tally->count);
}

static void append(series *to, float value, float count) {
    const float gap = value - to->mean, step = count > 1.0f ? value - to->latest : 0.0f;
    to->mean += gap / count;
    to->squares += gap * (value - to->mean);
    to->steps += step * step;
    to->latest = value;
}

static void on_sums(const ffm_watch *watch, const int32_t *sums) {
    const observer *self = (const observer *)watch;
    const float share = 1.0f / (float)++self->tally->count;
    channel *seen = self->scratch;
    for (int32_t c = 0; c < watch->op->output.channels; c++, seen++) {
        ffm_add_moment(&seen->all, (float)sums[c], share);
        seen->sum += (float)sums[c];
    }
}

static void on_last_sums(const ffm_watch *watch, const int32_t *sums) {
    comparison *both = ((const observer *)watch)->scratch;
    for (int32_t c = 0; c < watch->op->output.channels; c++) both->channels[c].sum += (float)sums[c];
}

static float places_of(const ffm_conv_op *op) { return (float)(op->output.height * op->output.width); }

/* A channel whose output is `gain * (sum + bias)` times the exported one's multiplier. */
static ffm_channel rescaled(ffm_channel exported, float gain, float bias) {
    float multiplier = (float)exported.multiplier * gain;
    int32_t shift = exported.shift;
    for (; multiplier >= 2147483648.0f; shift--) multiplier *= 0.5f;
    return (ffm_channel){ffm_round(ffm_clamp(bias, -LARGEST_BIAS, LARGEST_BIAS)), (int32_t)multiplier, shift};
}

static float gain_of(ffm_channel now, ffm_channel exported) {
    float gain = ((float)now.multiplier + 1.0f) / ((float)exported.multiplier + 1.0f);
    for (int32_t shift = now.shift; shift < exported.shift; shift++) gain *= 2.0f;
    return gain;
}

static void match_covariance(const ffm_stage *stage, float *scratch, int8_t *weights, ffm_channel *channels) {
    ffm_solve_covariance(stage, scratch);
    for (int32_t c = 0; c < stage->op->output.channels; c++) {
        const ffm_channel exported = stage->op->channels[c];
        const float gain = ffm_transform_filter(stage, scratch, c, weights);
        channels[c] = rescaled(exported, gain, (float)exported.bias / gain);
    }
}

/* How a channel runs so far, and what it would take to give it the moments of training. */
typedef struct {
    float gain, mean, wanted_gain;
} standing;

static standing standing_of(const observer *stage, const ffm_channel *learned, int32_t c, float most) {
    const ffm_moments seen = ((const channel *)stage->scratch)[c].all;
    const ffm_channel exported = stage->stage->op->channels[c], now = learned[c].shift ? learned[c] : exported;
    const float gain = gain_of(now, exported);
    const float wanted = sqrtf((stage->stage->moments[c].variance + 1.0f) / (seen.variance + 1.0f));
    return (standing){gain, gain * (seen.mean + (float)now.bias), ffm_clamp(wanted, 1.0f / most, most)};
}

/* Go only as far as the gap exceeds sampling noise, as the James-Stein estimator does.
 *
 * Frames of one scene hardly differ from the one before. So the steps between samples, against their spread, tell how
 * many scenes there were. If the scenes take turns, it shows in how often the first one returns. Windows of one
 * recording do differ from the one before, but the means of its stretches do not. Those can count only a few scenes. */
static void match_channels(const ffm_learning *learning, const observer *stage, float samples, ffm_channel *channels) {
    const ffm_conv_op *op = stage->stage->op;
    const ffm_moments *trained = stage->stage->moments;
    const channel *seen = stage->scratch;
    ffm_tally *tally = stage->tally;
    float spread = 1e-12f, steps = 0.0f, offsets = 1e-12f, logs = 0.0f, whole_logs = 0.0f;
    float slow_spread = 1e-12f, slow_steps = 0.0f;
    for (int32_t c = 0; c < op->output.channels; c++) {
        const standing now = standing_of(stage, channels, c, learning->largest_gain);
        const float variance = seen[c].all.variance + 1.0f, offset = (now.mean - trained[c].mean) / now.gain;
        spread += seen[c].means.squares / samples / variance;
        steps += seen[c].means.steps / variance;
        slow_spread += seen[c].stretches.squares / STRETCHES / variance;
        slow_steps += seen[c].stretches.steps / variance;
        offsets += offset * offset / variance;
        logs += now.wanted_gain / now.gain + now.gain / now.wanted_gain - 2.0f; /* nearly the squared log */
        whole_logs += now.wanted_gain + 1.0f / now.wanted_gain - 2.0f; /* with what the covariance's stage has done */
    }
    const int is_first = op == learning->stages->op;
    if (is_first) tally->scenes = samples / ffm_clamp((float)tally->returns, 1.0f, samples);
    tally->scenes = ffm_clamp(0.5f * steps / spread, 1.0f, tally->scenes);
    if (0.5f * slow_steps < learning->fewest_scenes * slow_spread && samples >= STRETCHES) tally->scenes = 1.0f;
    if (tally->scenes < MANY_SCENES || whole_logs < logs) whole_logs = logs;
    if (is_first) tally->contrast = whole_logs / (float)op->output.channels;
    const float noise = 2.0f * spread / tally->scenes; /* the deviations stray about as much as the means */
    const float share = ffm_clamp(1.0f - noise / (offsets + logs), 0.0f, 1.0f);
    for (int32_t c = 0; c < op->output.channels; c++) {
        const standing now = standing_of(stage, channels, c, learning->largest_gain);
        const float gain = now.gain + share * (now.wanted_gain - now.gain);
        const float mean = now.mean + share * (trained[c].mean - now.mean);
        channels[c] = rescaled(op->channels[c], gain, mean / gain - seen[c].all.mean);
    }
}

static ffm_channel *learned_channels(const ffm_model *model, const ffm_conv_op *op) {
    return (void *)(model->state + op->learned);
}

static void end_sample(const observer *stage, int32_t number, int32_t length) {
    const ffm_conv_op *op = stage->stage->op;
    const int32_t each = length / STRETCHES, ended = each && number % each == 0 ? number / each : 0;
    const float count = (float)number;
    channel *seen = stage->scratch;
    float distance = 0.0f, spread = 0.0f;
    for (int32_t c = 0; c < op->output.channels; c++, seen++) {
        const float mean = seen->sum / places_of(op), variance = seen->all.variance + 1.0f;
        append(&seen->means, mean, count);
        seen->stretch += mean;
        if (ended && ended <= STRETCHES) append(&seen->stretches, seen->stretch, (float)ended), seen->stretch = 0.0f;
        if (count < 2.0f) seen->first = mean;
        distance += (mean - seen->first) * (mean - seen->first) / variance;
        spread += seen->means.squares / count / variance;
        seen->sum = 0.0f;
    }
    stage->tally->returns += distance < SAME_SCENE * spread;
}

static void clear_scratch(const ffm_model *model, const observer *seen) {
    seen->tally->count = 0;
    for (uint8_t *at = seen->scratch; at < model->work + model->network->arena_bytes[FFM_STATS]; at++) *at = 0;
}

/* Measure the `count`th sample of a stage, and correct the convolution after the last. */
static ffm_status measure(const ffm_learning *learning, ffm_model *model, const void *input, observer *seen,
                          int32_t count, int32_t length) {
    const ffm_stage *stage = seen->stage;
    const ffm_conv_op *op = stage->op;
    ffm_result result;
    seen->watch = stage->covariance ? (ffm_watch){op, on_input, NULL} : (ffm_watch){op, NULL, on_sums};
    const ffm_status status = ffm_run(learning->program, model, input, &result);
    if (status != FFM_OK) return status;
    if (stage->moments) end_sample(seen, count, length);
    if (count < length) return FFM_OK;
    ffm_channel *channels = learned_channels(model, op);
    if (stage->covariance) {
        match_covariance(stage, seen->scratch, (int8_t *)model->state + op->learned_weights, channels);
    } else {
        match_channels(learning, seen, (float)length, channels);
    }
    clear_scratch(model, seen);
    return FFM_OK;
}

/* The cosine between the sample that has just run and its class's mean. With a `count`, it adds to the strength too. */
static float likeness(const ffm_learning *learning, const observer *seen, const ffm_channel *channels, int32_t label,
                      float count) {
    const ffm_conv_op *op = seen->stage->op;
    comparison *both = seen->scratch;
    float product = 0.0f, own_square = 1e-6f, centre_square = 1e-6f;
    for (int32_t c = 0; c < op->output.channels; c++) {
        const ffm_moments trained = seen->stage->moments[c];
        const float gain = gain_of(channels[c], op->channels[c]);
        const float value = gain * (both->channels[c].sum / places_of(op) + (float)channels[c].bias);
        const float own = (value - trained.mean) / sqrtf(trained.variance + 1.0f);
        const float centre = learning->centres[label * op->output.channels + c];
        product += own * centre, own_square += own * own, centre_square += centre * centre;
        both->channels[c].sum = 0.0f;
        if (count < 1.0f) continue;
        /* Around the samples' own mean, so that a covered or still sensor has no strength. */
        const float gap = own - both->channels[c].mean;
        both->channels[c].mean += gap / count;
        both->channels[c].centre += (centre - both->channels[c].centre) / count;
        seen->tally->strength += gap * (centre - both->channels[c].centre);
    }
    return product / sqrtf(own_square * centre_square);
}

/* Run the `count`th sample of the last stage as exported, which a model without a state does, and then as adapted. */
static ffm_status compare(const ffm_learning *learning, ffm_model *model, const void *input, observer *seen,
                          int32_t count) {
    const ffm_conv_op *op = seen->stage->op;
    comparison *both = seen->scratch;
    ffm_model exported = *model;
    ffm_result was, now;
    exported.state = NULL, exported.level = FFM_INFERENCE;
    seen->watch = (ffm_watch){op, NULL, on_last_sums};
    ffm_status status = ffm_run(learning->program, &exported, input, &was);
    if (status != FFM_OK) return status;
    const float before = likeness(learning, seen, op->channels, was.index, 0.0f);
    if ((status = ffm_run(learning->program, model, input, &now)) != FFM_OK) return status;
    const float after = likeness(learning, seen, learned_channels(model, op), now.index, (float)count);
    ffm_meet(learning, model, ffm_conditions_of(model));
    float *answers = (void *)(both->channels + op->output.channels);
    both->pairs += 2.0f * answers[now.index]++ + 1.0f;
    both->sureness += now.confidence;
    append(&both->likeness, after - before, (float)count);
    append(&both->confidence, now.confidence - was.confidence, (float)count);
    seen->watch.on_sums = NULL;
    both->hasty += (float)(!learning->early_exit || ffm_run(learning->early_exit, model, input, &was) != FFM_OK ||
                           was.index != now.index);
    return FFM_OK;
}

static int rises(const series *gains, float samples, float scenes) {
    return gains->mean > Z_SCORE * sqrtf(gains->squares / samples / scenes);
}

/* The classes must stand out nearly as in training: in a convolution's channels, or as answers that are both sure and
 * varied. And the samples must fit them better than before, unless the sensor is so far off that the export's fit means
 * nothing: it may take every sample for one class, and be sure. */
static int is_sound(const ffm_learning *learning, const observer *seen, float samples) {
    const ffm_tally *tally = seen->tally;
    const comparison *both = seen->scratch;
    const int stand_out = tally->strength >= learning->least_strength * samples ||
                          both->sureness - both->pairs / samples >= learning->least_decisiveness * samples;
    if (tally->scenes < learning->fewest_scenes || !stand_out) return 0;
    return tally->contrast > FAR || rises(&both->likeness, samples, tally->scenes) ||
           rises(&both->confidence, samples, tally->scenes);
}

ffm_status ffm_learn_stats(const ffm_learning *learning, ffm_model *model, const void *input, int32_t samples) {
    ffm_status status = ffm_can_learn(learning->network, model, FFM_STATS);
    if (status != FFM_OK) return status;
    if (!learning->stage_count) return FFM_UNSUPPORTED; /* every convolution is frozen */
    ffm_tally *tally = ffm_tally_of(model);
    const int32_t last = learning->stage_count, length = samples / (last + 1);
    if (length < FEWEST_PER_STAGE || (tally->seen && samples != tally->samples)) return FFM_BAD_ARGUMENT;
    if (ffm_has_learned(model)) return FFM_NOT_FRESH;

    const int32_t index = ffm_clip(tally->seen / length, 0, last), count = tally->seen - index * length + 1;
    void *scratch = model->state + model->network->state_bytes[FFM_STATS];
    const ffm_stage *stage = &learning->stages[index < last ? index : learning->judged_stage];
    observer seen = {{NULL, NULL, NULL}, stage, tally, scratch};
    model->watch = &seen.watch;
    status = index < last ? measure(learning, model, input, &seen, count, length)
                          : compare(learning, model, input, &seen, count);
    model->watch = NULL;
    if (status != FFM_OK) return status;
    tally->samples = samples;
    if (++tally->seen < samples) return FFM_PENDING;

    tally->seen = 0;
    const int exits_hold = ((const comparison *)scratch)->hasty <= MOST_HASTY * (float)count;
    if (is_sound(learning, &seen, (float)count))
        ffm_header_of(model)->adapted = FFM_ADAPTED | (exits_hold ? FFM_EXITS_HOLD : 0);
    clear_scratch(model, &seen); /* the readouts start there */
    if (ffm_has_learned(model)) return FFM_OK;
    ffm_unlearn(learning->network, model);
    return FFM_REJECTED;
}
