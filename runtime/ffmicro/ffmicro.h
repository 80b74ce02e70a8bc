/* The types that an application shares with every exported model. The functions are in the model's own header. */
#ifndef FFMICRO_H
#define FFMICRO_H

#include <stddef.h>
#include <stdint.h>

typedef enum {
    FFM_OK = 0,
    FFM_BAD_ARGUMENT, /* a null pointer, a label out of range, or a model that its own init has not set up */
    FFM_BAD_ARENA,    /* smaller than the level or the saved state needs, or not aligned to 4 bytes */
    FFM_BAD_INPUT,    /* NaN or infinity in the sample, or values so large that the answer overflows */
    FFM_UNSUPPORTED,  /* a mode that the model lacks, or learning above the level given to init */
    FFM_PENDING,      /* a round of `stats`, or a forecaster's window, needs more samples first */
    FFM_NOT_FRESH,    /* a round of `stats` starts from the export, and this model has learned or loaded since init */
    FFM_REJECTED,     /* learning from these samples would have done harm, so the model is as it was */
    FFM_NO_STATE,     /* neither slot holds a whole state */
    FFM_OTHER_MODEL,  /* the slots hold only another export's state, which is ignored */
    FFM_FLASH_ERROR,  /* a callback failed, or the flash did not keep what was written */
    FFM_FULL          /* every spare class has been taught */
} ffm_status;

typedef enum { FFM_ONE_PASS, FFM_MULTI_PASS, FFM_EARLY_EXIT, FFM_MODES } ffm_mode;

/* How much may be learned. FFM_READOUT includes FFM_STATS, which includes FFM_TEACH. FFM_STREAM is for forecasters. */
typedef enum { FFM_INFERENCE, FFM_STATS, FFM_READOUT, FFM_STREAM, FFM_TEACH, FFM_LEVELS } ffm_level;

typedef struct {
    const float
        *scores; /* a probability per class, or a regressor's values; in the arena, so valid until the next call */
    const char *label; /* UTF-8; null for a regressor */
    int32_t index;     /* of the label; -1 for a regressor */
    float confidence;  /* the label's probability */
    int32_t layer;     /* the layer that answered, counting from 1 */
    float anomaly;     /* how unlike the training data the sample is; 0 if the model has no such score */
    int32_t unknown;   /* whether that is above 1. The label is then only the best of wrong answers */
    int32_t count;     /* of the scores: the model's outputs and, once a class is taught, its spare classes too */
} ffm_result;

/* One running model. The caller owns it and its arena; the fields belong to the library. */
typedef struct {
    const struct ffm_network *network;
    uint8_t *work, *state;
    const struct ffm_watch *watch;
    ffm_level level;
    const struct ffm_revision *revision;
} ffm_model;

/* Access to the two slots, which lie one after the other. Offsets count from the start of the first.
 * Each callback returns 0 on success, once the flash has finished. README.md says what this board needs for the rest:
 * - While `erase` and `program` run, nothing else may use flash that they lock: no interrupt, and no other core.
 * - `read` gives what the flash holds now, and not what a cache kept.
 * - Where half-written flash raises an ECC fault, `read` survives it, and gives any bytes and 0. */
typedef struct {
    int (*erase)(void *context, uint32_t offset, uint32_t bytes);                     /* one sector */
    int (*program)(void *context, uint32_t offset, const void *data, uint32_t bytes); /* whole program units */
    int (*read)(void *context, uint32_t offset, void *data, uint32_t bytes);
    void *context;
} ffm_flash;

#endif
