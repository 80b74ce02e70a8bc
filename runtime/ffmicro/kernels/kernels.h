/* The operations that an exported model calls. Each reads one sample, laid out as height, width, channels. */
#ifndef FFM_KERNELS_H
#define FFM_KERNELS_H

#include "ffmicro.h"
#include "symbols.h"

#ifdef __GNUC__
#define FFM_ALIGNED __attribute__((aligned(4)))
#else
#define FFM_ALIGNED
#endif

/* From libm. They are declared here because a freestanding compiler has no <math.h>. */
float expf(float);
float logf(float);
float sqrtf(float);

enum { FFM_FLOAT, FFM_INT8, FFM_UINT8 };

/* A stored whole number `q` stands for `(q - zero) * scale`. */
typedef struct {
    int32_t type, height, width, channels, zero;
    float scale;
} ffm_tensor;

typedef struct {
    int32_t y, x;
} ffm_pair;

/* A channel's output is `(sum + bias) * multiplier / 2^shift`, with halves rounded up. */
typedef struct {
    int32_t bias, multiplier, shift;
} ffm_channel;

typedef struct {
    ffm_tensor input, output;
    ffm_pair kernel, padding, stride, pool;
    int32_t depth;           /* weights per filter; without groups, padded with zeros to a multiple of 8 */
    int16_t lowest, highest; /* what a ReLU or ReLU6 leaves of int8 */
    const int8_t *weights;   /* [pairs of filters][depth][2]; with groups, [depth][filters] */
    const ffm_channel *channels;
    int32_t learned, learned_weights; /* where the state holds their replacements, once there are any; 0 if nowhere */
} ffm_conv_op;

/* The output is the inputs' steps from zero, each times its multiplier, over 2^shift, with halves rounded up. */
typedef struct {
    ffm_tensor input, output, other;
    int32_t multipliers[2], shift, lowest, highest;
} ffm_add_op;

typedef struct {
    ffm_tensor input, output;
    ffm_pair kernel, padding, stride;
    int32_t average; /* or else the maximum */
} ffm_pool_op;

typedef struct {
    ffm_tensor input, output;
    int32_t period;      /* the number of tables, which take turns along the input */
    const int8_t *table; /* [period][the input's byte] */
} ffm_lookup_op;

typedef struct {
    ffm_tensor input, output, factors;
} ffm_gate_op;

typedef struct {
    ffm_tensor input, output;
    ffm_pair pool;
    const float *table; /* [labels][size of the input] */
} ffm_add_label_op;

typedef struct {
    ffm_tensor input, output;
    int32_t period; /* the length of gain and offset, which repeat along the input */
    const float *gain, *offset;
} ffm_affine_op;

typedef struct {
    ffm_tensor input, output;
    int32_t relu;
} ffm_normalize_op;

typedef struct {
    ffm_tensor input, output;
    const float *weights; /* [outputs][inputs + 1]; the bias comes last */
    int32_t learned;      /* where the state holds an ffm_correction; 0 if nowhere */
    float step;           /* the value of one unit in the correction's weights */
} ffm_linear_op;

/* What a readout has learned: it adds `step * weights . (input - mean) + bias` to its scores. All zero is nothing. */
typedef struct {
    float *power;     /* the mean squared length of `input - mean` */
    float *mistakes;  /* the share of recent samples that it got wrong */
    float *mean;      /* [inputs] */
    float *bias;      /* [outputs] */
    int16_t *weights; /* [outputs][inputs] */
} ffm_correction;

typedef struct {
    ffm_tensor input, output;
    int32_t count;
    const ffm_tensor *terms;
} ffm_sum_op;

typedef struct {
    ffm_tensor input, output;
    int32_t lag, step;
} ffm_roughness_op;

typedef struct {
    ffm_tensor input, output;
    const float *floor; /* of each input */
} ffm_log_op;

typedef struct {
    ffm_tensor input, output;
    int32_t count;
    const float *means;   /* [count][inputs] */
    const float *weights; /* of each input's squared offset */
} ffm_distance_op;

typedef struct {
    ffm_tensor input, output;
    int32_t bands, length, stride, bursts;
    const float *cosines, *sines; /* [bands][length] */
    const float *gain;            /* [channels][bands] */
} ffm_bands_op;

typedef struct {
    ffm_tensor input, output;
} ffm_plain_op;

/* The start of the learned state, in RAM and in a slot. The CRC covers all that follows it, up to `bytes`. */
typedef struct {
    uint32_t crc, magic, model[2], sequence, bytes;
    uint32_t samples; /* that the readouts' corrections have learned from */
    uint32_t adapted; /* some of the flags below */
} ffm_header;

enum {
    FFM_ADAPTED = 1,    /* a round of `stats` has passed its check */
    FFM_EXITS_HOLD = 2, /* and early exit answered its last stage as one pass did */
    FFM_LABELLED = 4    /* class statistics hold the room of the corrections */
};

/* How `stats` looks into one convolution: at its input, or at the sums of each pooled position. */
typedef struct ffm_watch {
    const ffm_conv_op *op;
    void (*on_input)(const struct ffm_watch *watch, const ffm_tensor *rows, const void *input); /* all, or a strip */
    void (*on_sums)(const struct ffm_watch *watch, const int32_t *sums);
} ffm_watch;

/* Each one's file says what it needs as `scratch`, and which convolutions it takes. */
void ffm_conv(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch);
void ffm_conv_tiled(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch);
void ffm_conv_grouped(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch);
void ffm_conv_depthwise(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch);

void ffm_add(const ffm_add_op *op, const void *input, const void *other, void *output);
void ffm_pool(const ffm_pool_op *op, const void *input, void *output);
void ffm_lookup(const ffm_lookup_op *op, const void *input, void *output);

void ffm_gate(const ffm_gate_op *op, const void *input, const void *factors, void *output);
void ffm_mean(const ffm_plain_op *op, const void *input, void *output);
void ffm_add_label(const ffm_add_label_op *op, const void *input, void *output, int32_t label);
void ffm_affine(const ffm_affine_op *op, const void *input, void *output);
void ffm_normalize(const ffm_normalize_op *op, const void *input, void *output);
void ffm_energy(const ffm_plain_op *op, const void *input, void *output);
void ffm_goodness(const ffm_plain_op *op, const void *input, void *output);
void ffm_linear(ffm_model *model, const ffm_linear_op *op, const void *input, void *output);
void ffm_join(const ffm_sum_op *op, const void *const *inputs, void *output);
void ffm_sum(const ffm_sum_op *op, const void *const *inputs, void *output);
void ffm_bands(const ffm_bands_op *op, const void *input, void *output);
void ffm_softmax(const ffm_plain_op *op, const void *input, void *output);

void ffm_roughness(const ffm_roughness_op *op, const void *input, void *output);
void ffm_log(const ffm_log_op *op, const void *input, void *output);
/* `ffm_distance` gives the least `ffm_squared_distance` to any of the operation's means. */
void ffm_distance(const ffm_distance_op *op, const void *input, void *output);
float ffm_squared_distance(const ffm_distance_op *op, const void *input, const float *mean);

/* The real value of a tensor's element. */
float ffm_get(const ffm_tensor *tensor, const void *data, int32_t i);

static inline int32_t ffm_size(const ffm_tensor *tensor) { return tensor->height * tensor->width * tensor->channels; }

static inline int32_t ffm_clip(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

/* Flipping the top bit turns an int8 into its value plus 128, so pixels and activations share their loops:
 * `(byte ^ flip) - (zero + flip)` is an element's steps from zero. */
static inline int32_t ffm_flip(const ffm_tensor *tensor) { return tensor->type == FFM_INT8 ? 128 : 0; }

static inline ffm_header *ffm_header_of(const ffm_model *model) { return (void *)model->state; }

static inline int ffm_has_learned(const ffm_model *model) {
    return model->state && (ffm_header_of(model)->adapted || ffm_header_of(model)->samples);
}

static inline ffm_correction ffm_correction_of(const ffm_model *model, const ffm_linear_op *op) {
    float *power = (float *)(void *)(model->state + op->learned), *bias = power + 2 + ffm_size(&op->input);
    return (ffm_correction){power, power + 1, power + 2, bias, (int16_t *)(bias + op->output.channels)};
}

#endif
