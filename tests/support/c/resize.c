/* Reads frames, each after nine numbers, and writes the input that each becomes. Every row has memory of its own. */
#include <stdio.h>
#include <stdlib.h>

#include "resize.h"

int main(void) {
    struct {
        ffm_image image;
        ffm_pair frame;
        int32_t format, row_bytes;
    } job;
    while (fread(&job, sizeof job, 1, stdin)) {
        const size_t size = (size_t)(job.image.height * job.image.width * job.image.channels);
        uint8_t *input = malloc(size), *row = malloc((size_t)job.row_bytes);
        uint32_t *memory = malloc(4 * (size_t)((job.image.most_taps + 3) * job.image.width));
        ffm_resizer resizer;
        ffm_status status = ffm_begin_frame(&job.image, &resizer, memory, (ffm_pixel_format)job.format, job.frame, input);
        for (int32_t y = 0; y < job.frame.y && fread(row, (size_t)job.row_bytes, 1, stdin); y++)
            status = ffm_take_row(&resizer, memory, row);
        if (status != FFM_OK) return 1;
        fwrite(input, size, 1, stdout);
        free(input), free(row), free(memory);
    }
    return 0;
}
