/* Samples as a count, a mean and their scatter around it, in the detector's features. That makes their like known. */
#include "learning.h"

#define PRIOR_SAMPLES 5.0f /* that lie as an exported class's do, and count beside a cloud's own */
#define DEVIATIONS 2.5f    /* of its samples' distances, by which a cloud reaches beyond their mean */
#define FARTHEST 2.0f      /* times that reach, a sample counts at most, or one glitch would make nonsense known */

static void add(const ffm_distance_op *op, const void *input, ffm_cloud *cloud) {
    float share = 1.0f / ++cloud->count;
    float distance = (1.0f - share) * ffm_squared_distance(op, input, cloud->mean);
    if (distance * cloud->factor > FARTHEST) {
        share *= sqrtf(FARTHEST / cloud->factor / distance);
        distance = FARTHEST / cloud->factor;
    }
    cloud->scatter += distance;
    cloud->squares += distance * distance;
    for (int32_t i = 0; i < ffm_size(&op->input); i++)
        cloud->mean[i] += share * (ffm_get(&op->input, input, i) - cloud->mean[i]);
}

void ffm_meet(const ffm_learning *learning, const ffm_model *model, ffm_cloud *cloud) {
    if (!learning->detector) return;
    add(learning->detector, model->work + learning->detected, cloud);
    const float usual = learning->usual_distance, stray = (1.0f - usual) / DEVIATIONS;
    const float count = cloud->count - 1.0f + PRIOR_SAMPLES, mean = (cloud->scatter + PRIOR_SAMPLES * usual) / count;
    const float square = (cloud->squares + PRIOR_SAMPLES * (usual * usual + stray * stray)) / count;
    const float reach = mean + DEVIATIONS * sqrtf(ffm_clamp(square - mean * mean, 0.0f, square));
    cloud->factor = cloud->count / (cloud->count + 1.0f) / reach; /* a mean of few is itself a little off */
}

void ffm_recognize(const ffm_distance_op *op, const void *input, const ffm_cloud *cloud, ffm_result *result) {
    if (!(cloud->factor > 0.0f)) return;
    const float anomaly = cloud->factor * ffm_squared_distance(op, input, cloud->mean);
    if (anomaly < result->anomaly) ffm_judge(&anomaly, result);
}

void ffm_recall(const ffm_model *model, const ffm_distance_op *op, const void *input, ffm_result *result) {
    if (ffm_has_learned(model)) ffm_recognize(op, input, ffm_conditions_of(model), result);
}
