/* What a classifier learns from labelled samples. All of it is sums by class, so no sample is kept, and the classes may
 * come in any order. The sums leave the network as it is, and revise its answer. */
#ifndef FFM_CLASSES_H
#define FFM_CLASSES_H

#include "learning.h"

/* The statistics of the exported classes, at FFM_READOUT. They share their room with the readouts' corrections. */
typedef struct {
    uint32_t offset;        /* in the state */
    ffm_kept early, late;   /* the features of the first readout, and of the last */
    uint32_t logits;        /* in the arena */
    const float *priors;    /* the log of each class's share in training */
} ffm_labelled;

/* Turns a layer's pooled activity into units in which a class has a variance of 1 in every direction. */
typedef struct {
    ffm_kept activity;
    int32_t is_energy, rank;
    const float *scale;
    const int8_t *directions; /* [rank][features] */
    const float *gains;       /* what is added along each direction, for each step that a sample goes along it */
} ffm_whitening;

/* The room for new classes. Each has its name, sums of its whitened features, and an ffm_cloud. */
typedef struct {
    int32_t layer_count;
    const ffm_whitening *layers;
    const ffm_distance_op *exported; /* to the means of the exported classes, in those features */
    const ffm_distance_op *silence;  /* to clips without a word; null unless the input is sound */
    float between;                   /* the mean distance of the classes from their centre */
    float gain, margin, sharpness, prior_spread;
} ffm_teaching;

typedef struct {
    ffm_revision revision;
    const ffm_learning *learning;
    const ffm_labelled *labelled; /* either may be null */
    const ffm_teaching *teaching;
    uint32_t scratch; /* in the arena: a float for each exported and each spare class, and more for either's needs */
} ffm_classes;

ffm_status ffm_learn_label(const ffm_classes *classes, ffm_model *model, const void *input, int32_t label);
int32_t ffm_learned_classes(const ffm_classes *classes, const ffm_model *model);
ffm_status ffm_teach(const ffm_classes *classes, ffm_model *model, const void *input, const char *name);
ffm_status ffm_remove_class(const ffm_classes *classes, ffm_model *model, const char *name);

/* The `choose` of an ffm_revision. */
ffm_program ffm_choose_program(const ffm_model *model, ffm_program usual);

/* Each revises the result of the learning program, which has just run. */
void ffm_weigh_labels(const ffm_classes *classes, ffm_model *model, ffm_result *result);
void ffm_weigh_taught(const ffm_classes *classes, ffm_model *model, ffm_result *result);

#endif
