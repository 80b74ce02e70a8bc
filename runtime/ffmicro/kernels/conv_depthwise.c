/* Depthwise convolution with the DSP instructions, four channels at a time. Its plain C path is `ffm_conv_grouped`.
 *
 * It takes an int8 input with a multiple of four channels, a filter for each, no pool, and the whole range of int8 as
 * output. `scratch` holds a byte for each channel, and 8 for each weight of a filter, rounded up to a multiple of 3. */
#include "conv.h"

#ifdef FFM_DSP

#define TAP_UNIT 3

/* A place of the kernel that meets the input. Those in the padding are left out. */
typedef struct {
    int32_t offset;        /* in the input, from the kernel's corner */
    const int8_t *weights; /* [channels] */
} tap;

/* The assembly relies on this order. */
typedef struct {
    const tap *taps;
    int8_t *output;
    int32_t count, output_zero; /* the channels; as FFM_REQUANTIZE wants it */
    const tap *end;
    uint32_t minus_zero; /* the input's, in both halves */
    const ffm_channel *channels;
    uintptr_t corner; /* the address of the kernel's corner, which may lie outside the input */
} position;

/* r0 to r3 are the sums, r8 the tap, r9 the end of the taps, r10 `minus_zero`, r11 the ffm_channel, r12 the corner plus
 * the channel's number, and lr that number. */
#define TAP                                                                \
    "ldrd r4, r5, [r8], #8 \n ldr r4, [r12, r4] \n ldr r5, [r5, lr] \n"    \
    "sxtab16 r6, r10, r4 \n sxtb16 r7, r5 \n"                              \
    "smlabb r0, r6, r7, r0 \n smlatt r2, r6, r7, r2 \n"                    \
    "sxtab16 r6, r10, r4, ror #8 \n sxtb16 r7, r5, ror #8 \n"              \
    "smlabb r1, r6, r7, r1 \n smlatt r3, r6, r7, r3 \n"
#define STORE(sum, n)                                                                       \
    "ldrd r4, r6, [r11, #12 * " #n " + 4] \n subs r6, #33 \n bmi 3" #n "f \n 4" #n ": \n" \
        FFM_REQUANTIZE(sum, r4, r6, r7) "strb " #sum ", [r5, #" #n "] \n"
#define RAISE(sum, n) "3" #n ": \n" FFM_RAISE(sum) "adds r6, #14 \n b 4" #n "b \n"

FFM_ASSEMBLY void convolve(FFM_UNUSED const position *at) {
    __asm__(".syntax unified \n push {r4-r11, lr} \n ldm r0, {r0-r3, r9-r12} \n push {r0-r3} \n mov lr, #0 \n"
            "1: ldr r8, [sp] \n ldr r0, [r11] \n ldr r1, [r11, #12] \n ldr r2, [r11, #24] \n ldr r3, [r11, #36] \n"
            "2: \n" TAP TAP TAP "cmp r8, r9 \n bne 2b \n"
            "ldm sp, {r4-r7} \n add r5, lr \n add lr, #4 \n sub r8, r6, lr \n"
            STORE(r0, 0) STORE(r1, 1) STORE(r2, 2) STORE(r3, 3)
            "add r11, #48 \n add r12, #4 \n cmp r8, #0 \n bne 1b \n"
            "add sp, #16 \n pop {r4-r11, pc} \n"
            RAISE(r0, 0) RAISE(r1, 1) RAISE(r2, 2) RAISE(r3, 3));
}

/* List the taps, and fill up to a whole unit with ones that multiply part of the input's first row by `zeros`. */
static const tap *list_taps(const ffm_conv_op *op, int32_t top, int32_t left, const int8_t *zeros, tap *taps) {
    const int32_t channels = op->input.channels, width = op->input.width;
    const ffm_span rows = ffm_inside(top, op->kernel.y, op->input.height), columns = ffm_inside(left, op->kernel.x, width);
    int32_t count = 0;
    for (int32_t row = rows.first; row < rows.end; row++) {
        tap next = {(row * width + columns.first) * channels, op->weights + (row * op->kernel.x + columns.first) * channels};
        for (int32_t n = columns.end - columns.first; n > 0; n--, next.offset += channels, next.weights += channels)
            taps[count++] = next;
    }
    while (!count || count % TAP_UNIT) taps[count++] = (tap){-(top * width + left) * channels, zeros};
    return taps + count;
}

void ffm_conv_depthwise(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    if (ffm_watch_of(model, op)) { /* the sums never leave the registers here */
        ffm_conv_grouped(model, op, input, output, scratch);
        return;
    }
    const ffm_tensor *in = &op->input;
    const int32_t count = in->channels, rightmost = in->width - op->kernel.x;
    int8_t *zeros = scratch;
    tap *taps = (void *)(zeros + count);
    for (int32_t c = 0; c < count; c++) zeros[c] = 0;
    position at = {taps, output, count, 2 * op->output.zero + 1, taps, 0x10001u * (uint16_t)-in->zero,
                   ffm_channels_of(model, op), 0};

    for (int32_t y = 0, top = -op->padding.y; y < op->output.height; y++, top += op->stride.y) {
        for (int32_t x = 0, left = -op->padding.x; x < op->output.width; x++, left += op->stride.x) {
            /* Between the paddings, a row's positions all have the same taps. */
            if (left < op->stride.x || left > rightmost) at.end = list_taps(op, top, left, zeros, taps);
            at.corner = (uintptr_t)input + (uintptr_t)((top * in->width + left) * count);
            convolve(&at);
            at.output += count;
        }
    }
}

#else

void ffm_conv_depthwise(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    ffm_conv_grouped(model, op, input, output, scratch);
}

#endif
