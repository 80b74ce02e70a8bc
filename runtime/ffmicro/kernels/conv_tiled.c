/* Convolution with the DSP instructions, in tiles of three positions by two filters, whose sums go from the registers
 * straight to the output. That matters most where filters are short, as in 1x1. Its plain C path is `ffm_conv`.
 *
 * It takes no groups and no pool, an even number of filters, three or more positions, and the whole range of int8 as
 * output. `scratch` holds 7 * depth bytes. */
#include "conv.h"

#ifdef FFM_DSP

#define LANES 3
#define UNROLLED 16 /* steps in the inner loop, as its `.rept` says */

/* Four bytes at any address. */
typedef struct __attribute__((packed, may_alias)) {
    uint32_t bits;
} word;

/* The assembly relies on this order. */
typedef struct {
    const ffm_channel *channels;
    int8_t *output;
    int32_t filters, output_zero; /* the latter as FFM_REQUANTIZE wants it */
    const uint32_t *lanes, *lanes_end; /* [depth / 2][3 lanes], two values to a word */
    const ffm_channel *channels_end;
    int32_t skipped; /* steps that the first round of the inner loop leaves out */
    const int8_t *weights;
} tiles;

/* Two weights of each filter, times two values of each lane: twelve products in ten instructions.
 * r0 to r2 are the first filter's sums, r3 to r5 the second's, r12 the weights and lr the lanes. */
#define STEP_FROM(a, b, c, d, e, f)                                                           \
    "ldr r11, [r12], #4 \n ldmia lr!, {r6-r8} \n sxtb16 r10, r11 \n sxtb16 r11, r11, ror #8 \n" \
    "smlad r0, r6, r10, " #a "\n smlad r1, r7, r10, " #b "\n smlad r2, r8, r10, " #c "\n"     \
    "smlad r3, r6, r11, " #d "\n smlad r4, r7, r11, " #e "\n smlad r5, r8, r11, " #f "\n"
#define STEP STEP_FROM(r0, r1, r2, r3, r4, r5)
/* By now r6 to r9 hold the first four fields of `tiles`. */
#define STORE(a, b, c, n)                                                                                    \
    "ldrd r10, r11, [r6, #12 * " #n " + 4] \n subs r11, #33 \n bmi 3" #n "f \n 4" #n ": \n"                  \
        FFM_REQUANTIZE(a, r10, r11, r9) FFM_REQUANTIZE(b, r10, r11, r9) FFM_REQUANTIZE(c, r10, r11, r9)      \
    "strb " #c ", [r7, r8, lsl #1] \n strb " #b ", [r7, r8] \n strb " #a ", [r7], #1 \n"
#define RAISE(a, b, c, n) \
    "3" #n ": \n" FFM_RAISE(a) FFM_RAISE(b) FFM_RAISE(c) "adds r11, #14 \n bmi 3" #n "b \n b 4" #n "b \n"

FFM_ASSEMBLY void convolve(FFM_UNUSED const tiles *row) {
    __asm__(".syntax unified \n push {r4-r11, lr} \n ldm r0, {r0-r7, r12} \n"
            FFM_ENTRY(r7, 40, r8, r9) "push {r0-r7} \n mov r6, r0 \n"
            /* The first step starts from the biases. */
            "1: ldr r2, [r6] \n ldr r5, [r6, #12] \n ldrd lr, r9, [sp, #16] \n"
            STEP_FROM(r2, r2, r2, r5, r5, r5) "ldr pc, [sp, #28] \n"
            ".balign 4 \n 2: .rept 16 \n" STEP ".endr \n cmp lr, r9 \n bne 2b \n"
            "ldm sp, {r6-r9} \n" STORE(r0, r1, r2, 0) STORE(r3, r4, r5, 1)
            "adds r6, #24 \n strd r6, r7, [sp] \n ldr r0, [sp, #24] \n cmp r6, r0 \n bne 1b \n"
            "add sp, #32 \n pop {r4-r11, pc} \n"
            RAISE(r0, r1, r2, 0) RAISE(r3, r4, r5, 1));
}

/* Four bytes become two words of a lane, each with two steps from zero. */
static inline __attribute__((always_inline)) void widen_word(uint32_t bytes, uint32_t minus_zero, uint32_t *lane) {
    uint32_t even, odd;
    __asm__("uxtab16 %0, %1, %2" : "=r"(even) : "r"(minus_zero), "r"(bytes));
    __asm__("uxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(minus_zero), "r"(bytes));
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(lane[0]) : "r"(even), "r"(odd));
    __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(lane[LANES]) : "r"(odd), "r"(even));
}

static void widen(const ffm_conv_op *op, const uint8_t *patch, uint32_t *lane) {
    const int32_t flip = ffm_flip(&op->input);
    const uint32_t flips = 0x1010101u * (uint32_t)flip, minus_zero = 0x10001u * (uint16_t)-(op->input.zero + flip);
    const word *from = (const word *)patch, *end = (const word *)(patch + op->depth);
    do {
        widen_word(from[0].bits ^ flips, minus_zero, lane);
        widen_word(from[1].bits ^ flips, minus_zero, lane + 2 * LANES);
        from += 2, lane += 4 * LANES;
    } while (from != end);
}

/* The bytes that the kernel sees at a position: where they lie, if they lie together, or else copied to `patch`. */
static const uint8_t *gather(const ffm_conv_op *op, const uint8_t *input, int32_t position, uint8_t *patch) {
    const ffm_tensor *in = &op->input;
    const int32_t top = position / op->output.width * op->stride.y - op->padding.y;
    const int32_t left = position % op->output.width * op->stride.x - op->padding.x;
    const int32_t channels = in->channels, pitch = in->width * channels, run = op->kernel.x * channels;
    int32_t from = top * pitch + left * channels, rows = op->kernel.y, count = run;
    uint8_t *to = patch;
    if (top < 0 || left < 0 || top + rows > in->height || left + op->kernel.x > in->width) {
        const ffm_span down = ffm_inside(top, rows, in->height), across = ffm_inside(left, op->kernel.x, in->width);
        const uint32_t zeros = 0x1010101u * (uint8_t)in->zero;
        for (int32_t k = op->depth - 4; k >= 0; k -= 4) ((word *)(patch + k))->bits = zeros;
        rows = down.end - down.first, count = (across.end - across.first) * channels;
        if (rows <= 0 || count <= 0) return patch;
        from += down.first * pitch + across.first * channels, to += down.first * run + across.first * channels;
    } else if (run == op->depth && rows == 1) {
        return input + from;
    }
    for (; rows > 0; rows--, from += pitch, to += run) {
        const uint8_t *row = input + from;
        int32_t k = count;
        while (k & 3) k--, to[k] = row[k];
        while ((k -= 4) >= 0) ((word *)(to + k))->bits = ((const word *)(row + k))->bits;
    }
    return patch;
}

void ffm_conv_tiled(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    if (ffm_watch_of(model, op)) { /* the sums never leave the registers here */
        ffm_conv(model, op, input, output, scratch);
        return;
    }
    const int32_t filters = op->output.channels, last = op->output.height * op->output.width - LANES;
    const ffm_channel *channels = ffm_channels_of(model, op);
    uint8_t *patch = scratch;
    uint32_t *lanes = (void *)(patch + op->depth);
    tiles row = {channels, output, filters, 2 * op->output.zero + 1, lanes, lanes + op->depth / 2 * LANES,
                 channels + filters, (1 - op->depth / 2) & (UNROLLED - 1), ffm_weights_of(model, op, channels)};

    for (int32_t next = 0; next < last + LANES; next += LANES) {
        const int32_t first = next < last ? next : last; /* the last tile overlaps the one before it */
        for (int32_t lane = 0; lane < LANES; lane++) widen(op, gather(op, input, first + lane, patch), lanes + lane);
        row.output = (int8_t *)output + first * filters;
        convolve(&row);
    }
}

#else

void ffm_conv_tiled(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    ffm_conv(model, op, input, output, scratch);
}

#endif
