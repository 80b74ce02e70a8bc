/* Each row of the frame is summed across, and added to the row of the input that its taps belong to. A column's sums
 * are two words: the first and third channel in the halves of one, and the second in the other. In `memory`, the
 * list of pixels follows the sums. */
#include "resize.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

/* For each column of the input, the pixels of a row that have its taps. An entry holds the pixel's position, whether
 * it is the column's last, and its number of taps. */
#define TAPS 31u
#define LAST 32u
#define POSITION_SHIFT 6
#define LONGEST_SIDE 8192

int32_t ffm_pixel_bytes(ffm_pixel_format format) { return format < FFM_GREY ? 2 : format == FFM_GREY ? 1 : 3; }

/* What a crop keeps of a side, which is `scaled / unit` at most. Halves go to even, as in Python. */
static int32_t cropped(int32_t side, int32_t scaled, int32_t unit) {
    const int32_t whole = scaled / unit;
    return ffm_clip(whole + (2 * (scaled % unit) + whole % 2 > unit), 1, side);
}

/* Along the middle `kept` pixels of a side. */
static ffm_walk walk(int32_t side, int32_t kept, int32_t wanted, int32_t most) {
    const int32_t ratio = kept / wanted;
    const int32_t taps = kept > most * wanted ? most : kept % wanted == 0 ? ratio : ratio < 8 ? 8 : ratio + 1;
    return (ffm_walk){taps, taps, (side - kept) / 2, 2 * wanted * taps - kept, 2 * kept, 2 * wanted * taps};
}

/* Go to the next pixel that has taps, and pass those of them that are left. Returns their number. */
static uint32_t pass_taps(ffm_walk *at) {
    uint32_t passed = 0;
    for (; at->ahead <= 0; at->position++) at->ahead += at->pixel;
    for (; at->left && at->ahead > 0; at->left--, passed++) at->ahead -= at->tap;
    return passed;
}

static void list_pixels(ffm_walk across, int32_t width, uint32_t *entry) {
    for (; width > 0; width--, across.left = across.taps) {
        while (across.left) {
            const uint32_t taps = pass_taps(&across);
            *entry++ = (uint32_t)across.position << POSITION_SHIFT | (across.left ? 0 : LAST) | taps;
        }
    }
}

/* Where `format` is a constant, this becomes a loop for that format alone. */
INLINE void add_row_as(ffm_pixel_format format, const ffm_resizer *resizer, uint32_t *sums, const uint8_t *row,
                       uint32_t weight) {
    const uint32_t *end = sums + 2 * resizer->width, *entries = end;
    for (uint32_t entry; sums != end; sums += 2) {
        uint32_t outer = 0, middle = 0;
        do {
            entry = *entries++;
            const uint32_t x = entry >> POSITION_SHIFT, taps = entry & TAPS;
            if (format == FFM_RGB565_BIG || format == FFM_RGB565_LITTLE) {
                /* A channel's highest bits are repeated below it, so that white stays white. */
                const uint32_t high = row[2 * x + (format == FFM_RGB565_LITTLE)];
                const uint32_t low = row[2 * x + (format == FFM_RGB565_BIG)];
                outer += taps * ((high >> 3 | (low & 31) << 16) * 33 >> 2 & 0xff00ff);
                middle += taps * (((high & 7) << 3 | low >> 5) * 65 >> 4);
            } else if (format == FFM_YUYV || format == FFM_UYVY) {
                const uint8_t *colour = row + 4 * (x / 2) + (format == FFM_YUYV);
                outer += taps * (colour[0] | (uint32_t)colour[2] << 16);
                middle += taps * row[2 * x + (format == FFM_UYVY)];
            } else if (format == FFM_GREY) {
                middle += taps * row[x];
            } else {
                outer += taps * (row[3 * x] | (uint32_t)row[3 * x + 2] << 16);
                middle += taps * row[3 * x + 1];
            }
        } while (!(entry & LAST));
        sums[0] += weight * outer, sums[1] += weight * middle;
    }
}

static void add_row(const ffm_resizer *resizer, uint32_t *sums, const uint8_t *row, uint32_t weight) {
    switch (resizer->format) {
    case FFM_RGB565_BIG: add_row_as(FFM_RGB565_BIG, resizer, sums, row, weight); break;
    case FFM_RGB565_LITTLE: add_row_as(FFM_RGB565_LITTLE, resizer, sums, row, weight); break;
    case FFM_YUYV: add_row_as(FFM_YUYV, resizer, sums, row, weight); break;
    case FFM_UYVY: add_row_as(FFM_UYVY, resizer, sums, row, weight); break;
    case FFM_GREY: add_row_as(FFM_GREY, resizer, sums, row, weight); break;
    default: add_row_as(FFM_RGB888, resizer, sums, row, weight);
    }
}

/* `change` is in 65536ths. */
INLINE uint8_t shifted(int32_t luma, int32_t change) {
    return (uint8_t)ffm_clip(luma + ((change + 32768) >> 16), 0, 255);
}

/* Turn the sums into the input's next row, and clear them. */
static void finish_row(ffm_resizer *resizer, uint32_t *sums) {
    const ffm_pixel_format format = resizer->format;
    const uint32_t taps = (uint32_t)(resizer->down.taps * resizer->taps_across), half = taps / 2;
    const int has_luma = format == FFM_YUYV || format == FFM_UYVY || format == FFM_GREY;
    uint8_t *to = resizer->next;
    for (const uint32_t *end = sums + 2 * resizer->width; sums != end; sums += 2) {
        const int32_t first = (int32_t)(((sums[0] & 0xffff) + half) / taps);
        const int32_t middle = (int32_t)((sums[1] + half) / taps);
        const int32_t third = (int32_t)(((sums[0] >> 16) + half) / taps);
        const int32_t red = format == FFM_BGR888 ? third : first, blue = first + third - red;
        sums[0] = sums[1] = 0;
        if (resizer->channels == 1) {
            *to++ = (uint8_t)(has_luma ? middle : (77 * red + 150 * middle + 29 * blue + 128) >> 8);
        } else if (has_luma) {
            const int32_t u = format == FFM_GREY ? 0 : first - 128, v = format == FFM_GREY ? 0 : third - 128;
            *to++ = shifted(middle, 91881 * v);
            *to++ = shifted(middle, -22554 * u - 46802 * v);
            *to++ = shifted(middle, 116130 * u);
        } else {
            *to++ = (uint8_t)red, *to++ = (uint8_t)middle, *to++ = (uint8_t)blue;
        }
    }
    resizer->next = to, resizer->down.left = resizer->down.taps;
}

ffm_status ffm_begin_frame(const ffm_image *image, ffm_resizer *resizer, uint32_t *memory, ffm_pixel_format format,
                           ffm_pair frame, uint8_t *input) {
    resizer->end = NULL;
    if (!input || (unsigned)format >= FFM_PIXEL_FORMATS) return FFM_BAD_ARGUMENT;
    if (frame.y < 1 || frame.x < 1 || frame.y > LONGEST_SIDE || frame.x > LONGEST_SIDE) return FFM_BAD_ARGUMENT;
    if ((format == FFM_YUYV || format == FFM_UYVY) && frame.x % 2) return FFM_BAD_ARGUMENT;
    ffm_pair kept = frame;
    if (image->crop) {
        kept.y = cropped(frame.y, frame.x * image->height, image->width);
        kept.x = cropped(frame.x, frame.y * image->width, image->height);
    }
    const ffm_walk across = walk(frame.x, kept.x, image->width, image->most_taps);
    list_pixels(across, image->width, memory + 2 * image->width);
    resizer->down = walk(frame.y, kept.y, image->height, image->most_taps);
    resizer->format = format, resizer->width = image->width, resizer->channels = image->channels;
    resizer->rows_given = 0, resizer->taps_across = across.taps;
    resizer->next = input, resizer->end = input + image->height * image->width * image->channels;
    for (int32_t i = 0; i < 2 * image->width; i++) memory[i] = 0;
    return FFM_OK;
}

ffm_status ffm_take_row(ffm_resizer *resizer, uint32_t *memory, const uint8_t *row) {
    ffm_walk *down = &resizer->down;
    if (!row || !resizer->end) return FFM_BAD_ARGUMENT;
    if (resizer->next == resizer->end) return FFM_OK;
    if (resizer->rows_given++ < down->position) return FFM_PENDING;
    while (down->ahead > 0) { /* a row may serve several of the input's, or none */
        add_row(resizer, memory, row, pass_taps(down));
        if (!down->left) finish_row(resizer, memory);
        if (resizer->next == resizer->end) return FFM_OK;
    }
    down->ahead += down->pixel;
    return FFM_PENDING;
}
