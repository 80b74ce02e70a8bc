/* What the convolutions share. */
#ifndef FFM_CONV_H
#define FFM_CONV_H

#include "kernels.h"

#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && defined(__ARMEL__) && \
    !defined(FFM_PORTABLE)
#define FFM_DSP
#endif

/* Assembly is in whole functions. They need no registers from the compiler, so they build at any optimisation level. */
#define FFM_ASSEMBLY __attribute__((naked, noinline)) static
#define FFM_UNUSED __attribute__((unused))

/* An unrolled loop at the label 2, with steps of `bytes`, serves any count if its first round leaves some steps out.
 * This turns their number into the address to jump to. The label must be aligned to 4 bytes: that aligns the whole
 * function, which clang's `adr` takes for granted. */
#define FFM_ENTRY(skipped, bytes, spare, other)                 \
    "adr.w " #spare ", 2f \n mov " #other ", #" #bytes "\n"     \
    "mla " #skipped ", " #skipped ", " #other ", " #spare "\n orr " #skipped ", #1 \n"

/* `ffm_requantize` in assembly, for the whole range of int8. `sum` includes the bias, `shift` is 33 less than the
 * channel's, and `zero` holds twice the output's zero, plus 1. */
#define FFM_REQUANTIZE(sum, multiplier, shift, zero)                         \
    "smmul " #sum ", " #sum ", " #multiplier "\n asrs " #sum ", " #shift "\n" \
    "add " #sum ", " #zero "\n ssat " #sum ", #8, " #sum ", asr #1 \n"
/* While that shift is negative, it and the sum go up by 14 bits. */
#define FFM_RAISE(sum) "ssat " #sum ", #18, " #sum "\n lsls " #sum ", #14 \n"

/* A strip is a copy of its convolution, so that is known by its place in the state. */
static inline const ffm_watch *ffm_watch_of(const ffm_model *model, const ffm_conv_op *op) {
    return model->watch && model->watch->op->learned == op->learned ? model->watch : NULL;
}

/* Until a round of `stats` has passed its check, only the round itself sees its changes. */
static inline const ffm_channel *ffm_channels_of(const ffm_model *model, const ffm_conv_op *op) {
    if (!op->learned || !model->state || !(model->watch || ffm_header_of(model)->adapted)) return op->channels;
    const ffm_channel *learned = (void *)(model->state + op->learned);
    return learned->shift ? learned : op->channels;
}

static inline const int8_t *ffm_weights_of(const ffm_model *model, const ffm_conv_op *op, const ffm_channel *channels) {
    return channels != op->channels && op->learned_weights ? (int8_t *)model->state + op->learned_weights : op->weights;
}

/* From the sums of one position to its outputs. */
static inline void ffm_requantize(const ffm_conv_op *op, const ffm_channel *channel, const int32_t *sums,
                                  int8_t *output) {
    const int32_t count = op->output.channels, zero = op->output.zero, lowest = op->lowest, highest = op->highest;
    for (int32_t c = 0; c < count; c++, channel++) {
        int32_t sum = sums[c] + channel->bias, shift = channel->shift - 33;
        /* Only the product's upper word is kept. A sum too large to be doubled saturates anyway. */
        for (; shift < 0; shift++) sum = 2 * ffm_clip(sum, -(1 << 24), 1 << 24);
        const int32_t halves = (int32_t)((int64_t)sum * channel->multiplier >> 32) >> shift;
        output[c] = (int8_t)ffm_clip(((halves + 1) >> 1) + zero, lowest, highest);
    }
}

/* The rows or columns of a kernel that meet the input, and not its padding. */
typedef struct {
    int32_t first, end;
} ffm_span;

/* `start` is where the kernel begins, which is negative in the padding. */
static inline ffm_span ffm_inside(int32_t start, int32_t kernel, int32_t side) {
    return (ffm_span){start < 0 ? -start : 0, side - start < kernel ? side - start : kernel};
}

#endif
