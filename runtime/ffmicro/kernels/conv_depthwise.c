/* Depthwise convolution with the DSP instructions, four channels at a time. Its plain C path is `ffm_conv_grouped`.
 *
 * It takes an int8 input with a multiple of four channels, a filter for each, no pool, and the whole range of int8 as
 * output. `scratch` holds 8 bytes for each weight of a filter, or what the plain path needs if that is more. */
#include "conv.h"

#ifdef FFM_DSP

#define UNROLLED 9 /* taps in the inner loop, as its `.rept` says */

/* A place of the kernel that meets the input. Those in the padding are left out. */
typedef struct {
    int32_t offset;        /* in the input, from the kernel's corner */
    const int8_t *weights; /* [channels] */
} tap;

/* The assembly relies on this order. It starts at the last four channels, and goes down. */
typedef struct {
    const tap *taps;
    int32_t skipped; /* taps that the first round of the inner loop leaves out */
    int8_t *output;
    int32_t output_zero; /* as FFM_REQUANTIZE wants it */
    const tap *end;
    uint32_t minus_zero;         /* the input's, in both halves */
    const ffm_channel *channels; /* from `channel` on */
    uintptr_t corner;            /* the address of `channel` at the kernel's corner, which may lie outside the input */
    int32_t channel;
} position;

/* r0 to r3 are the sums, r8 is the tap, and r9 to r12 and lr hold the last five fields of `position`. */
#define TAP                                                                \
    "ldrd r4, r5, [r8], #8 \n ldr r4, [r12, r4] \n ldr r5, [r5, lr] \n"    \
    "sxtab16 r6, r10, r4 \n sxtb16 r7, r5 \n"                              \
    "smlabb r0, r6, r7, r0 \n smlatt r2, r6, r7, r2 \n"                    \
    "sxtab16 r6, r10, r4, ror #8 \n sxtb16 r7, r5, ror #8 \n"              \
    "smlabb r1, r6, r7, r1 \n smlatt r3, r6, r7, r3 \n"
#define STORE(sum, n)                                                                       \
    "ldrd r4, r5, [r11, #12 * " #n " + 4] \n subs r5, #33 \n bmi 3" #n "f \n 4" #n ": \n" \
        FFM_REQUANTIZE(sum, r4, r5, r7) "strb " #sum ", [r6, #" #n "] \n"
#define RAISE(sum, n) "3" #n ": \n" FFM_RAISE(sum) "adds r5, #14 \n bmi 3" #n "b \n b 4" #n "b \n"

FFM_ASSEMBLY void convolve(FFM_UNUSED const position *at) {
    __asm__(".syntax unified \n push {r4-r11, lr} \n ldr lr, [r0, #32] \n ldm r0, {r0-r3, r9-r12} \n"
            FFM_ENTRY(r1, 44, r4, r5) "push {r0-r3} \n"
            "1: ldr r0, [r11] \n ldr r1, [r11, #12] \n ldr r2, [r11, #24] \n ldr r3, [r11, #36] \n"
            "ldr r8, [sp] \n ldr pc, [sp, #4] \n"
            ".balign 4 \n 2: .rept 9 \n" TAP ".endr \n cmp r8, r9 \n bne 2b \n"
            "ldrd r6, r7, [sp, #8] \n add r6, lr \n" STORE(r0, 0) STORE(r1, 1) STORE(r2, 2) STORE(r3, 3)
            "sub r11, #48 \n sub r12, #4 \n subs lr, #4 \n bpl 1b \n"
            "add sp, #16 \n pop {r4-r11, pc} \n"
            RAISE(r0, 0) RAISE(r1, 1) RAISE(r2, 2) RAISE(r3, 3));
}

static void list_taps(const ffm_conv_op *op, int32_t top, int32_t left, tap *taps, position *at) {
    const int32_t channels = op->input.channels, width = op->input.width;
    const ffm_span rows = ffm_inside(top, op->kernel.y, op->input.height);
    const ffm_span columns = ffm_inside(left, op->kernel.x, width);
    tap *end = taps;
    for (int32_t row = rows.first; row < rows.end && columns.first < columns.end; row++) {
        tap next = {(row * width + columns.first) * channels,
                    op->weights + (row * op->kernel.x + columns.first) * channels};
        for (int32_t n = columns.end - columns.first; n > 0; n--, next.offset += channels, next.weights += channels)
            *end++ = next;
    }
    at->end = end;
    at->skipped = UNROLLED - 1 - (int32_t)(end - taps - 1) % UNROLLED; /* all of them, if there is no tap */
}

void ffm_conv_depthwise(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    if (ffm_watch_of(model, op)) { /* the sums never leave the registers here */
        ffm_conv_grouped(model, op, input, output, scratch);
        return;
    }
    const ffm_tensor *in = &op->input;
    const int32_t count = in->channels, last = count - 4, rightmost = in->width - op->kernel.x;
    position at = {scratch, 0, output, 2 * op->output.zero + 1, scratch, 0x10001u * (uint16_t)-in->zero,
                   ffm_channels_of(model, op) + last, 0, last};

    for (int32_t y = 0, top = -op->padding.y; y < op->output.height; y++, top += op->stride.y) {
        for (int32_t x = 0, left = -op->padding.x; x < op->output.width; x++, left += op->stride.x) {
            /* Between the paddings, a row's positions all have the same taps. */
            if (left < op->stride.x || left > rightmost) list_taps(op, top, left, scratch, &at);
            at.corner = (uintptr_t)input + (uintptr_t)((top * in->width + left) * count + last);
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
