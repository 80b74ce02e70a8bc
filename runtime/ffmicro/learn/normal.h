/* An anomaly model that learns a new normal. */
#ifndef FFM_NORMAL_H
#define FFM_NORMAL_H

#include "learning.h"

/* Distances, in units of the export's threshold. They follow the state's header, and count once it has learned.
 * After them come the means [features] and the weights [features], which count if the header says `adapted`. */
typedef struct {
    float threshold;
    float lowest; /* that marked faults may take the threshold: one normal sample in twenty lies beyond it */
} ffm_limits;

typedef struct {
    const ffm_network *network;
    ffm_program program;
    const ffm_distance_op *distance;
    uint32_t features; /* where in the arena the program leaves the distance's input */
    uint32_t round;    /* and where a round keeps its means [features + 1], then its sums of squared offsets */
    float lowest;      /* as exported */
    int32_t fewest;    /* samples in a round */
} ffm_normal;

/* The model's last kernel: the distance to the normal that is in force, over its threshold. */
void ffm_normal_distance(const ffm_model *model, const ffm_distance_op *op, const void *input, void *output);

ffm_status ffm_learn_normal(const ffm_normal *normal, ffm_model *model, const void *input, int32_t samples);
ffm_status ffm_mark_fault(const ffm_normal *normal, ffm_model *model, const void *input);

#endif
