/* The level `readout` of a classifier: a linear discriminant from labelled samples, mixed into the network's answer.
 *
 * Each class has a mean of the network's logits and of its last readout's features. The logits share a covariance, and
 * the features their variances. The discriminant only moves probability among the classes that have had samples. It
 * counts for more the more scenes those showed, and for nothing while the labels contradict the network. */
#include "classes.h"

#define SKETCH 16         /* values by which a scene is known */
#define SAME_SCENE 0.2f   /* a squared distance between two sketches, in variances between all samples */
#define FEWEST_SCENES 2.5f
#define EQUAL_SCENES 10.0f /* further scenes a class at which the discriminant counts as much as the network */
#define LONGEST_MEAN 256.0f /* samples; beyond them a class's mean follows a change */
#define RIDGE 0.1f          /* the share of the mean variance that is added to each */
#define Z_SCORE 3.0f        /* standard errors by which the network must beat chance on the labels */
#define WILDEST 100.0f      /* of a logit; beyond it a sample is taken for a glitch */
/* The features vary together. All of them weigh as so many independent ones, times the network's mean doubt. */
#define FREE_FEATURES 130.0f

typedef struct {
    float count, answered; /* samples with this label, and with this as the network's answer */
    float scenes;          /* 0 while the class is left to the network */
    float first[SKETCH];
    float mean[]; /* the logits, then the features */
} class_sums;

/* It is followed by the class_sums, and by an ffm_cloud. */
typedef struct {
    int32_t learned;              /* the classes that are in force */
    float weight;                 /* of the discriminant, from 0 to 1 */
    float frames, samples, hits;  /* all that came, those that counted, and those that the network had right */
    float doubt;                  /* the sum of what its confidence lacked */
    float returns, echoes;        /* the samples and the frames that showed their class's first scene */
    int32_t label;                /* of the latest sample that counted, */
    float latest[SKETCH];         /* and its sketch */
    ffm_moments sketches[SKETCH]; /* of all frames */
    /* [classes][classes + 1]: the logits' scatter within a class, as a lower triangle, and beside it the transposed
     * Cholesky factor of their covariance. Then each feature's scatter. */
    float scatter[];
} totals;

typedef struct {
    int32_t classes, features;
    totals *all;
    float *squares; /* of the features */
    float *logits, *scratch;
} view;

#define SCATTER(v, i, j) (v)->all->scatter[(i) * ((v)->classes + 1) + (j)]
#define FACTOR(v, i, j) SCATTER(v, j, (i) + 1)

static class_sums *class_of(const view *v, int32_t c) {
    return (void *)(v->squares + v->features + c * (3 + SKETCH + v->classes + v->features));
}

static ffm_cloud *conditions_of(const view *v) { return (void *)class_of(v, v->classes); }

static totals *totals_of(const ffm_classes *classes, const ffm_model *model) {
    return (void *)(model->state + classes->labelled->offset);
}

/* After a run. A shift of all the logits means nothing, so it is taken out. */
static void look(const ffm_classes *classes, const ffm_model *model, view *v) {
    v->classes = model->network->outputs;
    v->features = ffm_size(&classes->labelled->late.tensor);
    v->all = totals_of(classes, model);
    v->squares = &SCATTER(v, v->classes, 0);
    v->logits = (void *)(model->work + classes->labelled->logits);
    v->scratch = (void *)(model->work + classes->scratch);
    float sum = 0.0f;
    for (int32_t c = 0; c < v->classes; c++) sum += v->logits[c];
    for (int32_t c = 0; c < v->classes; c++) v->logits[c] -= sum / (float)v->classes;
}

static int is_same_scene(const totals *all, const float *one, const float *other) {
    float floor = 1e-20f, distance = 0.0f, usual = 0.0f;
    for (int32_t i = 0; i < SKETCH; i++) floor += RIDGE / SKETCH * all->sketches[i].variance;
    for (int32_t i = 0; i < SKETCH; i++) {
        const float share = 1.0f / (all->sketches[i].variance + floor);
        distance += share * (one[i] - other[i]) * (one[i] - other[i]);
        usual += share * all->sketches[i].variance;
    }
    return distance <= SAME_SCENE * usual;
}

/* Frames of one scene that follow each other count once. If scenes take turns, it shows in how often the first of a
 * class returns. Early features tell scenes apart best, since they hardly change with a shake. */
static int is_new_scene(const ffm_kept *early, const ffm_model *model, totals *all, class_sums *own, int32_t label) {
    float sketch[SKETCH];
    const float share = 1.0f / ++all->frames;
    for (int32_t i = 0; i < SKETCH; i++) {
        float sum = 0.0f;
        for (int32_t k = i; k < ffm_size(&early->tensor); k += SKETCH) sum += ffm_read(model, early, k);
        sketch[i] = sum < 0.0f ? -sqrtf(-sum) : sqrtf(sum);
        ffm_add_moment(&all->sketches[i], sketch[i], share);
        if (own->count < 1.0f) own->first[i] = sketch[i];
    }
    const float is_first = (float)is_same_scene(all, sketch, own->first);
    all->echoes += is_first;
    if (own->count > 0.0f && label == all->label && is_same_scene(all, sketch, all->latest)) return 0;
    all->returns += is_first;
    all->label = label;
    for (int32_t i = 0; i < SKETCH; i++) all->latest[i] = sketch[i];
    return 1;
}

static void add_sample(const ffm_kept *late, const ffm_model *model, const view *v, class_sums *own) {
    const float share = 1.0f / ffm_clamp(++own->count, 1.0f, LONGEST_MEAN);
    for (int32_t i = 0; i < v->classes; i++) {
        const float gap = v->scratch[i] = v->logits[i] - own->mean[i];
        own->mean[i] += share * gap;
        for (int32_t j = 0; j <= i; j++) SCATTER(v, i, j) += (1.0f - share) * gap * v->scratch[j];
    }
    for (int32_t i = 0; i < v->features; i++) {
        const float gap = ffm_read(model, late, i) - own->mean[v->classes + i];
        own->mean[v->classes + i] += share * gap;
        v->squares[i] += (1.0f - share) * gap * gap;
    }
}

static void factorize(const view *v, float freedom) {
    float ridge = 1e-6f;
    for (int32_t i = 0; i < v->classes; i++) ridge += RIDGE * SCATTER(v, i, i) / freedom / (float)v->classes;
    for (int32_t i = 0; i < v->classes; i++) {
        for (int32_t j = 0; j <= i; j++) {
            float rest = SCATTER(v, i, j) / freedom;
            for (int32_t k = 0; k < j; k++) rest -= FACTOR(v, i, k) * FACTOR(v, j, k);
            FACTOR(v, i, j) = i == j ? sqrtf(rest + ridge) : rest / FACTOR(v, j, j);
        }
    }
}

/* Leave two classes to the network if it sees one in the other's samples, by a standard error more than in its own. */
static void check_label(const view *v, int32_t a, float scenes_per_sample, float freedom) {
    class_sums *own = class_of(v, a);
    int32_t b = a;
    for (int32_t c = 0; c < v->classes; c++) b = own->mean[c] > own->mean[b] && class_of(v, c)->count > 0.0f ? c : b;
    class_sums *other = class_of(v, b);
    const float lead = own->mean[a] - own->mean[b] + other->mean[b] - other->mean[a];
    const float variance = SCATTER(v, a, a) + SCATTER(v, b, b) - 2.0f * (a > b ? SCATTER(v, a, b) : SCATTER(v, b, a));
    if (lead < 0.0f && lead * lead * scenes_per_sample * freedom > variance * (1.0f / own->count + 1.0f / other->count))
        own->scenes = other->scenes = 0.0f;
}

/* Settle which classes are in force, and how much the discriminant counts. */
static void judge(const view *v) {
    totals *all = v->all;
    float seen = 0.0f, chance = 0.0f, inverses = 0.0f;
    for (int32_t c = 0; c < v->classes; c++) {
        const class_sums *own = class_of(v, c);
        seen += (float)(own->count > 0.0f);
        chance += own->count * own->answered / all->samples / all->samples;
    }
    const float by_frames = seen / all->echoes * all->frames / all->samples;
    const float scenes_per_sample = ffm_clamp(seen / all->returns, 0.0f, by_frames);
    const float freedom = all->samples - seen + 1e-3f;
    for (int32_t c = 0; c < v->classes; c++) {
        const float scenes = class_of(v, c)->count * scenes_per_sample;
        class_of(v, c)->scenes = scenes < FEWEST_SCENES ? 0.0f : scenes;
    }
    for (int32_t c = 0; c < v->classes; c++) check_label(v, c, scenes_per_sample, freedom);
    int32_t learned = 0;
    for (int32_t c = 0; c < v->classes; c++) {
        if (class_of(v, c)->scenes > 0.0f) learned++, inverses += 1.0f / class_of(v, c)->scenes;
    }
    /* Wrong labels, a covered sensor and corrections alone all leave the network no better than chance. */
    const float lead = all->hits / all->samples - chance;
    const float least = Z_SCORE * sqrtf(chance * (1.0f - chance) / all->samples / scenes_per_sample);
    all->learned = learned > 1 && lead > least ? learned : 0;
    if (!all->learned) return;
    const float further = (float)learned / inverses - 1.0f;
    all->weight = further / (further + EQUAL_SCENES);
    factorize(v, freedom);
}

ffm_status ffm_learn_label(const ffm_classes *classes, ffm_model *model, const void *input, int32_t label) {
    const ffm_learning *learning = classes->learning;
    ffm_result result;
    view v;
    ffm_status status = ffm_can_learn(learning->network, model, FFM_READOUT);
    if (status != FFM_OK) return status;
    if (ffm_header_of(model)->samples || !classes->labelled) return ffm_force_label(learning, model, input, label);
    if ((status = ffm_run_labelled(learning, model, input, label, &result)) != FFM_OK) return status;
    look(classes, model, &v);
    for (int32_t c = 0; c < v.classes; c++) {
        if (v.logits[c] > WILDEST || v.logits[c] < -WILDEST) return FFM_REJECTED;
    }

    model->revision = &classes->revision;
    ffm_header_of(model)->adapted |= FFM_LABELLED;
    class_sums *own = class_of(&v, label);
    if (!is_new_scene(&classes->labelled->early, model, v.all, own, label)) return FFM_OK;
    v.all->samples++;
    v.all->doubt += 1.0f - result.confidence;
    v.all->hits += (float)(result.index == label);
    class_of(&v, result.index)->answered++;
    add_sample(&classes->labelled->late, model, &v, own);
    ffm_meet(learning, model, conditions_of(&v));
    judge(&v);
    return FFM_OK;
}

int32_t ffm_learned_classes(const ffm_classes *classes, const ffm_model *model) {
    if (ffm_can_learn(classes->learning->network, model, FFM_READOUT) != FFM_OK) return 0;
    return ffm_header_of(model)->adapted & FFM_LABELLED ? totals_of(classes, model)->learned : 0;
}

/* The squared distance of the sample from a class. */
static float distance(const ffm_kept *late, const ffm_model *model, const view *v, const class_sums *own, float floor) {
    float *whitened = v->scratch + v->classes, logits = 0.0f, features = 0.0f, usual = 1e-20f;
    for (int32_t i = 0; i < v->classes; i++) {
        float rest = v->logits[i] - own->mean[i];
        for (int32_t k = 0; k < i; k++) rest -= FACTOR(v, i, k) * whitened[k];
        whitened[i] = rest / FACTOR(v, i, i);
        logits += whitened[i] * whitened[i];
    }
    for (int32_t i = 0; i < v->features; i++) {
        const float gap = ffm_read(model, late, i) - own->mean[v->classes + i], share = 1.0f / (v->squares[i] + floor);
        features += share * gap * gap;
        usual += share * v->squares[i];
    }
    /* A mean of few scenes lies too far from everything. */
    const float freedom = v->all->samples - (float)v->all->learned;
    const float excess = features / usual * freedom - 1.0f / own->scenes;
    return logits + FREE_FEATURES * v->all->doubt / v->all->samples * excess;
}

void ffm_weigh_labels(const ffm_classes *classes, ffm_model *model, ffm_result *result) {
    const ffm_labelled *labelled = classes->labelled;
    view v;
    look(classes, model, &v);
    const ffm_plain_op each = {{FFM_FLOAT, 1, 1, v.classes, 0, 1.0f}, {FFM_FLOAT, 1, 1, v.classes, 0, 1.0f}};
    float *scores = (void *)(model->work + ((const uint8_t *)result->scores - model->work));
    float floor = 1e-20f, mass = 0.0f;
    for (int32_t i = 0; i < v.features; i++) floor += RIDGE * v.squares[i] / (float)v.features;
    for (int32_t c = 0; c < v.classes; c++) {
        const class_sums *own = class_of(&v, c);
        v.scratch[c] = -1e30f;
        if (!(own->scenes > 0.0f)) continue;
        const float fit = labelled->priors[c] - 0.5f * distance(&labelled->late, model, &v, own, floor);
        v.scratch[c] = v.logits[c] + v.all->weight * (fit - v.logits[c]);
        mass += scores[c];
    }
    ffm_softmax(&each, v.scratch, v.scratch);
    for (int32_t c = 0; c < v.classes; c++) {
        if (class_of(&v, c)->scenes > 0.0f) scores[c] = mass * v.scratch[c];
    }
    ffm_answer(model, scores, result->layer, result);
    ffm_recognize(classes->learning->detector, model->work + classes->learning->detected, conditions_of(&v), result);
}
