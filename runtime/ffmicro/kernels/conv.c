/* int8 convolution, max-pool and ReLU in one pass, so that the unpooled map never exists.
 *
 * Positions are taken two at a time, pooling window by pooling window. What the kernel sees at each of the two
 * (a lane) is widened to 16 bits, and both lanes meet the filters, which also come in pairs. So every value that
 * is loaded serves two products. */
#include "kernels.h"

/* `multiply` has three forms, all with these arrays.
 * weights: [depth][2 filters]. lanes: [depth / 2][2 lanes][2]. sums: [2 filters][2 lanes]. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__ARMEL__) && !defined(FFM_PORTABLE)

/* Two weights of each filter, times two values of each lane: eight products in eight instructions. */
#define STEP                                       \
    "ldr    %[odd], [%[weights]], #4           \n" \
    "ldrd   %[x], %[y], [%[lanes]], #8         \n" \
    "sxtb16 %[even], %[odd]                    \n" \
    "sxtb16 %[odd], %[odd], ror #8             \n" \
    "smlad  %[a], %[x], %[even], %[a]          \n" \
    "smlad  %[b], %[y], %[even], %[b]          \n" \
    "smlad  %[c], %[x], %[odd], %[c]           \n" \
    "smlad  %[d], %[y], %[odd], %[d]           \n"

static void multiply(const int8_t *weights, const int16_t *lanes, int32_t depth, int32_t *sums) {
    const int8_t *end = weights + 2 * depth;
    int32_t a = 0, b = 0, c = 0, d = 0, even, odd;
    /* Outside Thumb code, ldrd needs neighbouring registers. */
    register int32_t x __asm__("r4"), y __asm__("r5");
    __asm__("1: \n" STEP STEP STEP STEP "cmp %[weights], %[end] \n bne 1b"
            : [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [d] "+&r"(d), [weights] "+&r"(weights), [lanes] "+&r"(lanes),
              [even] "=&r"(even), [odd] "=&r"(odd), [x] "=&r"(x), [y] "=&r"(y)
            : [end] "r"(end)
            : "cc", "memory");
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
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
#define ARGUMENT __attribute__((unused))

__attribute__((naked, noinline)) static void multiply(ARGUMENT const int8_t *weights, ARGUMENT const int16_t *lanes,
                                                      ARGUMENT int32_t depth, ARGUMENT int32_t *sums) {
    __asm__(".syntax unified \n push {r4-r7, lr} \n mov r4, r8 \n mov r5, r10 \n push {r4, r5} \n"
            "movs r4, #0 \n mov r8, r4 \n mov r10, r4 \n mov r12, r4 \n mov lr, r4 \n"
            "1: \n" STEP(0, 4, 0, 1) STEP(2, 6, 2, 3) STEP(8, 12, 4, 5) STEP(10, 14, 6, 7)
            "adds r0, #8 \n adds r1, #16 \n subs r2, #4 \n bne 1b \n"
            "mov r4, r8 \n mov r5, r10 \n mov r6, r12 \n mov r7, lr \n stmia r3!, {r4-r7} \n"
            "pop {r4, r5} \n mov r8, r4 \n mov r10, r5 \n pop {r4-r7, pc}");
}

#else

static void multiply(const int8_t *weights, const int16_t *lanes, int32_t depth, int32_t *sums) {
    const int16_t *end = lanes + 2 * depth;
    int32_t a = 0, b = 0, c = 0, d = 0;
    do {
        a += weights[0] * lanes[0], b += weights[0] * lanes[2], c += weights[1] * lanes[0], d += weights[1] * lanes[2];
        a += weights[2] * lanes[1], b += weights[2] * lanes[3], c += weights[3] * lanes[1], d += weights[3] * lanes[3];
        weights += 4, lanes += 4;
    } while (lanes != end);
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#endif

static int32_t clamp(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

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
    const int32_t first = clamp(-left, 0, op->kernel.x), last = clamp(in->width - left, 0, op->kernel.x);
    const int32_t bottom = first < last ? clamp(in->height - top, 0, op->kernel.y) : 0;
    int32_t k = 0;

    for (int32_t row = clamp(-top, 0, op->kernel.y); row < bottom; row++) {
        const uint8_t *from = input + ((top + row) * in->width + left + first) * in->channels;
        const int32_t start = (row * op->kernel.x + first) * in->channels, count = (last - first) * in->channels;
        /* Flipping the top bit turns an int8 into its value plus 128, so pixels and activations share this loop. */
        const int32_t flip = in->type == FFM_INT8 ? 128 : 0, zero = in->zero + flip;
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

static void requantize(const ffm_conv_op *op, const ffm_channel *channel, const int32_t *sums, int8_t *output) {
    const int32_t count = op->output.channels, zero = op->output.zero, lowest = op->lowest;
    for (int32_t c = 0; c < count; c++, channel++) {
        const int64_t product = (int64_t)(sums[c] + channel->bias) * channel->multiplier;
        int32_t halves;
        if (channel->shift > 32) {
            halves = (int32_t)(product >> 32) >> (channel->shift - 33);
        } else {
            const int64_t wide = product >> (channel->shift - 1);
            halves = wide < -1024 ? -1024 : wide > 1024 ? 1024 : (int32_t)wide;
        }
        output[c] = (int8_t)clamp(((halves + 1) >> 1) + zero, lowest, 127);
    }
}

void ffm_conv(ffm_model *model, const ffm_conv_op *op, const void *input, void *output, void *scratch) {
    const int32_t filters = op->output.channels, even = (filters + 1) & ~1, depth = op->depth;
    const int32_t window = op->pool.y * op->pool.x, positions = op->output.height * op->output.width * window;
    int32_t *largest = scratch, *sums = largest + even; /* [filters] and [filters][2 lanes] */
    int16_t *lanes = (int16_t *)(sums + 2 * even);
    int8_t *cell = output;
    /* Until a round of `stats` has passed its check, only the round itself sees its changes. */
    const int adapted = op->learned && model->state && (model->watch || ffm_header_of(model)->adapted);
    const ffm_channel *learned = adapted ? (void *)(model->state + op->learned) : NULL;
    const ffm_channel *channels = learned && learned->shift ? learned : op->channels;
    const int8_t *weights = op->weights;
    if (channels == learned && op->learned_weights) weights = (const int8_t *)model->state + op->learned_weights;
    const ffm_watch *watch = model->watch && model->watch->op == op ? model->watch : NULL;
    if (watch && watch->on_input) watch->on_input(watch, input);

    for (int32_t position = 0; position < positions; position += 2) {
        const int32_t used = position + 1 < positions ? 2 : 1;
        gather(op, input, position, lanes);
        gather(op, input, position + used - 1, lanes + 2);
        for (int32_t c = 0; c < filters; c += 2) multiply(weights + c * depth, lanes, depth, sums + 2 * c);
        for (int32_t lane = 0; lane < used; lane++) {
            const int32_t within = (position + lane) % window;
            for (int32_t c = 0; c < filters; c++) {
                if (within == 0 || sums[2 * c + lane] > largest[c]) largest[c] = sums[2 * c + lane];
            }
            if (within < window - 1) continue;
            if (watch && watch->on_sums) watch->on_sums(watch, largest);
            requantize(op, channels, largest, cell);
            cell += filters;
        }
    }
}
