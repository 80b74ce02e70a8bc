/* A frame is scaled up to fill 32 bits, tapered, and transformed as half as many complex numbers. Every step divides
 * by as much as it could grow, so nothing overflows, and loud and quiet sound are equally exact. */
#include "logmel.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline)) /* so that its loop has all the registers */
#else
#define INLINE static inline
#define APART static
#endif

#define OCTAVE 3156528 /* the levels in a doubling of power, times 4096 */

typedef struct {
    int32_t re, im;
} number;

#if defined(__thumb__) && !defined(__thumb2__)

/* A Cortex-M0+ keeps only the lower word of a product, so these are put together from halves. */
INLINE int32_t upper(int32_t a, int32_t b) {
    return (a >> 16) * (b >> 16) + (((a >> 16) * (uint16_t)b) >> 16) + (((uint16_t)a * (b >> 16)) >> 16);
}

INLINE int64_t product(int32_t a, int32_t b) { /* of two numbers within 2^29 */
    const int32_t middle = (a >> 15) * (b & 0x7fff) + (a & 0x7fff) * (b >> 15);
    const int32_t high = (a >> 15) * (b >> 15) + ((middle + ((a & 0x7fff) * (b & 0x7fff) >> 15)) >> 15);
    return (int64_t)((uint64_t)(uint32_t)(high >> 2) << 32 | (uint32_t)a * (uint32_t)b);
}

#else

INLINE int32_t upper(int32_t a, int32_t b) {
#if defined(__GNUC__) && !defined(__clang__) && defined(__ARM_FEATURE_SIMD32) /* gcc would keep the lower word too */
    __asm__("smmul %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
#else
    return (int32_t)((int64_t)a * b >> 32);
#endif
}

INLINE int64_t product(int32_t a, int32_t b) { return (int64_t)a * b; }

#endif

/* A quarter of `x` times a phasor. */
INLINE number turned(number x, number by) {
    return (number){upper(x.re, by.re) - upper(x.im, by.im), upper(x.re, by.im) + upper(x.im, by.re)};
}

INLINE number quarter(number x) { return (number){x.re >> 2, x.im >> 2}; }

/* The top bits that are unused in a word that is not 0. */
static int32_t leading_zeros(uint32_t word) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    return __builtin_clz(word);
#else
    int32_t count = 0;
    for (int32_t bits = 16; bits; bits >>= 1) {
        if (!(word >> (32 - bits))) word <<= bits, count += bits;
    }
    return count;
#endif
}

/* Pairs of samples under a Hann window, in the order that `transform` wants. Returns the bits that they went up by.
 * No band hears a constant, so taking the first sample off all others changes nothing, and leaves more bits. */
APART int32_t taper(const ffm_logmel *sound, const int16_t *samples, number *x) {
    const int16_t *const end = samples + sound->window;
    const int32_t *cosine = sound->cosines, first = samples[0];
    const uint16_t *place = sound->reversed;
    int32_t used = 1;
    for (const int16_t *pair = samples; pair != end; pair += 2) {
        const int32_t even = pair[0] - first, odd = pair[1] - first;
        used |= (even ^ (even >> 31)) | (odd ^ (odd >> 31));
    }
    const int32_t shift = leading_zeros((uint32_t)used) - 1, gain = (int32_t)1 << shift;
    for (; samples != end; samples += 2, cosine += 2) {
        x[*place++] = (number){upper((samples[0] - first) * gain, (1 << 29) - (cosine[0] >> 1)),
                               upper((samples[1] - first) * gain, (1 << 29) - (cosine[1] >> 1))};
    }
    return shift;
}

/* Join four transforms of `step` points at one place of each, given the sum and difference of the last two. */
INLINE void butterfly(number *x, int32_t step, number b, number sum, number difference) {
    const number a = quarter(x[0]), ab = {a.re + b.re, a.im + b.im}, a_b = {a.re - b.re, a.im - b.im};
    x[0] = (number){ab.re + sum.re, ab.im + sum.im};
    x[2 * step] = (number){ab.re - sum.re, ab.im - sum.im};
    x[step] = (number){a_b.re + difference.im, a_b.im - difference.re};
    x[3 * step] = (number){a_b.re - difference.im, a_b.im + difference.re};
}

INLINE number plus(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }

INLINE number minus(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }

/* The first stage, whose phasors are all 1. It returns the length of the transforms that it has made. */
static int32_t begin(number *x, int32_t count) {
    const number *const end = x + count;
    if (count & 0x2aaaaaaa) { /* not a power of four */
        for (; x != end; x += 2) {
            const number a = x[0], b = x[1];
            x[0] = (number){(a.re + b.re) >> 1, (a.im + b.im) >> 1};
            x[1] = (number){(a.re - b.re) >> 1, (a.im - b.im) >> 1};
        }
        return 2;
    }
    for (; x != end; x += 4) {
        const number c = quarter(x[2]), d = quarter(x[3]);
        butterfly(x, 1, quarter(x[1]), plus(c, d), minus(c, d));
    }
    return 4;
}

/* Join four transforms of `step` points, which lie one after the other. */
APART void join(number *x, int32_t step, const number *phasors) {
    const number *const end = x + step;
    do {
        const number c = turned(x[2 * step], phasors[0]), d = turned(x[3 * step], phasors[2]);
        const number sum = plus(c, d), difference = minus(c, d);
        butterfly(x, step, turned(x[step], phasors[1]), sum, difference);
        phasors += 3;
    } while (++x != end);
}

/* The Fourier transform over its length, in place. */
static void transform(const ffm_logmel *sound, number *points) {
    const int32_t count = sound->window >> 1;
    const number *phasors = (const number *)sound->phasors;
    for (int32_t step = begin(points, count); step < count; phasors += 3 * step, step *= 4) {
        for (number *x = points; x != points + count; x += 4 * step) join(x, step, phasors);
    }
}

/* From the transform of pairs to half that of the samples themselves, but for bin 0 and the signs. */
APART void unpair(const ffm_logmel *sound, number *points) {
    number *low = points + 1, *high = points + (sound->window >> 1) - 1;
    const int32_t *cosine = sound->cosines + 1, *minus_sine = cosine + (sound->window >> 2);
    for (; low <= high; low++, high--) {
        const number a = *low, b = *high, even = quarter((number){a.re + b.re, a.im - b.im});
        const number odd = turned((number){a.im + b.im, b.re - a.re}, (number){*cosine++, *minus_sine++});
        *low = (number){even.re + odd.re, even.im + odd.im};
        *high = (number){even.re - odd.re, even.im - odd.im};
    }
}

/* `offset` is the level of a power of 1, times 4096. */
APART uint16_t level_of(int64_t power, int32_t offset) {
    if (power <= 0) return 0;
    const uint32_t high = (uint32_t)(power >> 32), low = (uint32_t)power;
    const int32_t zeros = leading_zeros(high ? high : low);
    const uint32_t mantissa = high ? high << zeros | low >> 1 >> (31 - zeros) : low << zeros;
    const int32_t from_middle = 2 * ((int32_t)(mantissa & 0x7fffffffu) - (1 << 30)); /* times 2^32 */
    /* Levels times 4096 over an octave, as a polynomial that is off by 0.002 of a level. */
    int32_t level = -79302;
    level = upper(level, from_middle) + 138662;
    level = upper(level, from_middle) - 222818;
    level = upper(level, from_middle) + 447337;
    level = upper(level, from_middle) - 1012085;
    level = upper(level, from_middle) + 3036016;
    level = upper(level, from_middle) + 1846452;
    level += ((high ? 63 : 31) - zeros) * OCTAVE + offset;
    return (uint16_t)(level < 0 ? 0 : (level + 2048) >> 12);
}

int ffm_frame_levels(const ffm_logmel *sound, const int16_t *samples, int32_t *work, uint16_t *levels) {
    number *points = (number *)work;
    const int32_t offset = sound->offset - 2 * OCTAVE * taper(sound, samples, points);
    transform(sound, points);
    unpair(sound, points);

    /* Between two peaks, the share of a bin's power that the upper band does not take goes to the lower one. */
    const number *bin = points + 1, *const end = points + (sound->window >> 1);
    const uint32_t *place = sound->places + 1;
    int64_t below = 0;
    int heard = 0;
    for (int32_t band = 0; band <= sound->bands; band++) {
        int64_t whole = 0, half_above = 0;
        for (; bin != end && *place >> FFM_PLACE_BITS == (uint32_t)band; bin++) {
            const int32_t share = (int32_t)(*place++ << (32 - FFM_PLACE_BITS) >> 1), re = bin->re, im = bin->im;
            whole += product(re, re), half_above += product(upper(re, share), re);
            whole += product(im, im), half_above += product(upper(im, share), im);
        }
        if (band) {
            *levels = level_of(below + whole - 2 * half_above, offset);
            if (*levels++ > sound->quiet) heard = 1;
        }
        below = 2 * half_above;
    }
    return heard;
}

static int32_t highest_level(const ffm_logmel *sound, const uint16_t *levels) {
    int32_t highest = 0;
    for (const uint16_t *end = levels + sound->frames * sound->bands; levels != end; levels++) {
        if (*levels > highest) highest = *levels;
    }
    return highest;
}

void ffm_clip_features(const ffm_logmel *sound, const uint16_t *levels, int32_t oldest, float *features) {
    const int32_t bottom = ffm_clip(highest_level(sound, levels), sound->lowest_top, sound->highest_top) - sound->range;
    const int32_t bands = sound->bands, stride = sound->band_stride;
    const float step = sound->step;
    for (int32_t frame = 0; frame < sound->frames; frame++, features += sound->frame_stride) {
        const uint16_t *level = levels + oldest * bands;
        for (int32_t band = 0; band < bands; band++) {
            features[band * stride] = level[band] > bottom ? (float)(level[band] - bottom) * step : 0.0f;
        }
        oldest = oldest + 1 == sound->frames ? 0 : oldest + 1;
    }
}
