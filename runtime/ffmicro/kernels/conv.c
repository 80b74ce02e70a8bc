/* int8 convolution, max-pool and ReLU in one pass, so that the unpooled map never exists.
 *
 * Positions are taken two at a time, pooling window by pooling window. What the kernel sees at each of the two
 * (a lane) is widened to 16 bits, and both lanes meet the filters, which also come in pairs. So every value that
 * is loaded serves two products.
 *
 * It takes any convolution without groups. `scratch` holds 4 * depth bytes, and 12 for each filter, with their number
 * rounded up to an even one. */
#include "conv.h"

/* `multiply` has three forms, all with these arrays.
 * weights: [pairs of filters][depth][2]. lanes: [depth / 2][2 lanes][2]. sums: [filters][2 lanes], up to `lanes`. */
#ifdef FFM_DSP

/* Two weights of each filter, times two values of each lane: eight products in eight instructions. */
#define STEP                                                                              \
    "ldr r11, [r0], #4 \n ldrd r8, r9, [lr], #8 \n"                                       \
    "sxtb16 r10, r11 \n sxtb16 r11, r11, ror #8 \n"                                       \
    "smlad r4, r8, r10, r4 \n smlad r5, r9, r10, r5 \n smlad r6, r8, r11, r6 \n smlad r7, r9, r11, r7 \n"

FFM_ASSEMBLY void multiply(FFM_UNUSED const int8_t *weights, FFM_UNUSED const int16_t *lanes, FFM_UNUSED int32_t depth,
                           FFM_UNUSED int32_t *sums) {
    __asm__(".syntax unified \n push {r4-r11, lr} \n add r2, r1, r2, lsl #2 \n"
            "1: movs r4, #0 \n movs r5, #0 \n movs r6, #0 \n movs r7, #0 \n mov lr, r1 \n"
            "2: \n" STEP STEP STEP STEP "cmp lr, r2 \n bne 2b \n"
            "stmia r3!, {r4-r7} \n cmp r3, r1 \n bne 1b \n pop {r4-r11, pc}");
}

#elif defined(__GNUC__) && defined(__ARM_ARCH_6M__) && !defined(FFM_PORTABLE)

/* Most instructions of a Cortex-M0+ reach only eight registers, and compilers spill the portable loop to the stack.
 * Here r4 and r5 hold a value of each lane, and the sums stay in high registers. The numbers are byte offsets. */
#define LOAD(how, to, from, offset) "movs " #to ", #" #offset "\n" #how " " #to ", [" #from ", " #to "] \n"
#define FILTER(offset, first, second) \
    LOAD(ldrsb, r6, r0, offset)       \
    "movs r7, r6 \n muls r6, r4, r6 \n muls r7, r5, r7 \n add " #first ", r6 \n add " #second ", r7 \n"
#define STEP(first, second, even, odd) \
    LOAD(ldrsh, r4, r1, first) LOAD(ldrsh, r5, r1, second) FILTER(even, r8, r10) FILTER(odd, r12, lr)

FFM_ASSEMBLY void multiply(FFM_UNUSED const int8_t *weights, FFM_UNUSED const int16_t *lanes, FFM_UNUSED int32_t depth,
                           FFM_UNUSED int32_t *sums) {
    __asm__(".syntax unified \n push {r4-r7, lr} \n mov r4, r8 \n mov r5, r10 \n push {r1, r2, r4, r5} \n"
            "1: movs r4, #0 \n mov r8, r4 \n mov r10, r4 \n mov r12, r4 \n mov lr, r4 \n ldr r2, [sp, #4] \n"
            "2: \n" STEP(0, 4, 0, 1) STEP(2, 6, 2, 3) STEP(8, 12, 4, 5) STEP(10, 14, 6, 7)
            "adds r0, #8 \n adds r1, #16 \n subs r2, #4 \n bne 2b \n"
            "mov r4, r8 \n mov r5, r10 \n mov r6, r12 \n mov r7, lr \n stmia r3!, {r4-r7} \n"
            "ldr r1, [sp] \n cmp r3, r1 \n bne 1b \n"
            "pop {r1, r2, r4, r5} \n mov r8, r4 \n mov r10, r5 \n pop {r4-r7, pc}");
}

#else

static void multiply(const int8_t *weights, const int16_t *lanes, int32_t depth, int32_t *sums) {
    for (const int16_t *end = lanes + 2 * depth; (const void *)sums != lanes; sums += 4) {
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (const int16_t *x = lanes; x != end; x += 4, weights += 4) {
            a += weights[0] * x[0], b += weights[0] * x[2], c += weights[1] * x[0], d += weights[1] * x[2];
            a += weights[2] * x[1], b += weights[2] * x[3], c += weights[3] * x[1], d += weights[3] * x[3];
        }
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    }
}

#endif

/* Where a lane keeps its k-th value: the lanes alternate in twos. */
static int32_t slot(int32_t k) { return 2 * k - (k & 1); }

static void clear(int16_t *lane, int32_t from, int32_t to) {
    for (int32_t k = from; k < to; k++) lane[slot(k)] = 0;
}

/* Fill a lane with what the kernel sees at a position, less the input's zero. */
static void gather(const ffm_conv_op *op, const uint8_t *input, int32_t position, int16_t *lane) {
    const ffm_tensor *in = &op->input;
    const int32_t window = op->pool.y * op->pool.x, cell = position / window, within = position % window;
    const int32_t top = (cell / op->output.width * op->pool.y + within / op->pool.x) * op->stride.y - op->padding.y;
    const int32_t left = (cell % op->output.width * op->pool.x + within % op->pool.x) * op->stride.x - op->padding.x;
    const int32_t first = ffm_clip(-left, 0, op->kernel.x), last = ffm_clip(in->width - left, 0, op->kernel.x);
    const int32_t bottom = first < last ? ffm_clip(in->height - top, 0, op->kernel.y) : 0;
    int32_t k = 0;

    for (int32_t row = ffm_clip(-top, 0, op->kernel.y); row < bottom; row++) {
        const uint8_t *from = input + ((top + row) * in->width + left + first) * in->channels;
        const int32_t start = (row * op->kernel.x + first) * in->channels, count = (last - first) * in->channels;
        const int32_t flip = ffm_flip(in), zero = in->zero + flip;
        int16_t *to = lane + slot(start);
        int32_t left_over = count;
        clear(lane, k, start);
        if (start & 1) *to = (int16_t)((*from++ ^ flip) - zero), to += 3, left_over--;
        for (const uint8_t *end = from + (left_over & ~1); from != end; from += 2, to += 4) {
            to[0] = (int16_t)((from[0] ^ flip) - zero);
            to[1] = (int16_t)((from[1] ^ flip) - zero);
        }
        if (left_over & 1) *to = (int16_t)((*from ^ flip) - zero);
        k = start + count;
    }
    clear(lane, k, op->depth);
}

void ffm_conv(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    const int32_t filters = op->output.channels, even = (filters + 1) & ~1;
    const int32_t window = op->pool.y * op->pool.x, positions = op->output.height * op->output.width * window;
    int32_t *largest = scratch, *sums = largest + even; /* [filters] and [filters][2 lanes] */
    int16_t *lanes = (int16_t *)(sums + 2 * even);
    int8_t *cell = output;
    const ffm_channel *channels = ffm_channels_of(model, op);
    const int8_t *weights = ffm_weights_of(model, op, channels);
    const ffm_watch *watch = ffm_watch_of(model, op);
    if (watch && watch->on_input) watch->on_input(watch, &op->input, input);

    for (int32_t position = 0; position < positions; position += 2) {
        const int32_t used = position + 1 < positions ? 2 : 1;
        gather(op, input, position, lanes);
        gather(op, input, position + used - 1, lanes + 2);
        multiply(weights, lanes, op->depth, sums);
        for (int32_t lane = 0; lane < used; lane++) {
            const int32_t within = (position + lane) % window;
            for (int32_t c = 0; c < filters; c++) {
                if (within == 0 || sums[2 * c + lane] > largest[c]) largest[c] = sums[2 * c + lane];
            }
            if (within < window - 1) continue;
            if (watch && watch->on_sums) watch->on_sums(watch, largest);
            ffm_requantize(op, channels, largest, cell);
            cell += filters;
        }
    }
}
