/* Fold into a convolution's weights the smallest linear map that gives its input the covariance of training.
 * On the first layer's patches, that is a filter which sharpens blur, smooths noise and corrects colour.
 *
 * With S the new covariance and W that of training, the map is S^-1/2 (S^1/2 W S^1/2)^1/2 S^-1/2. */
#include "learning.h"

#define SWEEPS 8 /* Jacobi's method converges quadratically; 32 rows need about six */

typedef struct {
    float *matrix, *outer, *inner;     /* [n][n]: what is measured or diagonalised, and two sets of eigenvectors */
    float *mean, *root, *damp, *a, *b; /* [n] */
    float *filter;
} parts;

static parts parts_of(float *scratch, int32_t n) {
    float *rest = scratch + 3 * n * n;
    return (parts){scratch,      scratch + n * n, scratch + 2 * n * n, rest,        rest + n,
                   rest + 2 * n, rest + 3 * n,    rest + 4 * n,        rest + 5 * n};
}

void ffm_measure_covariance(const ffm_stage *stage, const ffm_tensor *in, const void *input, float *scratch,
                            int32_t *count) {
    const ffm_pair patch = stage->covariance->patch;
    const int32_t n = stage->covariance->n, run = patch.x * in->channels;
    const parts s = parts_of(scratch, n);
    for (int32_t y = 0; y + patch.y <= in->height; y++) {
        for (int32_t x = 0; x + patch.x <= in->width; x++) {
            const float share = 1.0f / (float)++*count;
            for (int32_t i = 0; i < n; i++) {
                s.a[i] = ffm_get(in, input, ((y + i / run) * in->width + x) * in->channels + i % run) - s.mean[i];
                s.mean[i] += share * s.a[i];
                const float weighted = (1.0f - share) * s.a[i];
                for (int32_t j = 0; j <= i; j++) s.inner[i * n + j] += weighted * s.a[j];
            }
        }
    }
    /* Summed per sample first, or float would lose the smallest eigenvalues. */
    for (int32_t i = 0; i < n; i++) {
        for (int32_t j = 0; j <= i; j++) {
            s.matrix[j * n + i] = s.matrix[i * n + j] += s.inner[i * n + j];
            s.inner[i * n + j] = 0.0f;
        }
    }
}

static void rotate(float *p, float *q, int32_t n, int32_t stride, float cosine, float sine) {
    for (int32_t i = 0; i < n * stride; i += stride) {
        const float first = p[i], second = q[i];
        p[i] = cosine * first - sine * second;
        q[i] = sine * first + cosine * second;
    }
}

/* Leave a symmetric matrix's eigenvalues on its diagonal, and its eigenvectors in the rows of `vectors`. */
static void diagonalise(float *matrix, float *vectors, int32_t n) {
    for (int32_t i = 0; i < n * n; i++) vectors[i] = i % (n + 1) ? 0.0f : 1.0f;
    for (int32_t sweep = 0; sweep < SWEEPS; sweep++) {
        for (int32_t p = 0; p < n; p++) {
            for (int32_t q = p + 1; q < n; q++) {
                const float off = matrix[p * n + q], gap = 0.5f * (matrix[q * n + q] - matrix[p * n + p]);
                if (off * off < 1e-30f) continue;
                const float length = sqrtf(gap * gap + off * off),
                            tangent = off / (gap + (gap < 0.0f ? -length : length));
                const float cosine = 1.0f / sqrtf(1.0f + tangent * tangent), sine = tangent * cosine;
                rotate(matrix + p, matrix + q, n, n, cosine, sine);
                rotate(matrix + p * n, matrix + q * n, n, 1, cosine, sine);
                rotate(vectors + p * n, vectors + q * n, n, 1, cosine, sine);
            }
        }
    }
}

enum { PLAIN, TRANSPOSED };

static void apply(const float *matrix, int form, const float *from, float *to, int32_t n) {
    for (int32_t i = 0; i < n; i++) {
        to[i] = 0.0f;
        for (int32_t j = 0; j < n; j++) to[i] += matrix[form == PLAIN ? i * n + j : j * n + i] * from[j];
    }
}

/* From here on, all is in the basis of S's eigenvectors, where its roots are diagonal. */
void ffm_solve_covariance(const ffm_stage *stage, float *scratch) {
    const ffm_covariance *trained = stage->covariance;
    const int32_t n = trained->n;
    const parts s = parts_of(scratch, n);
    float total = 1e-20f, floor = (float)n;
    for (int32_t i = 0; i < n; i++) total += s.matrix[i * n + i];
    for (int32_t i = 0; i < n * n; i++) s.matrix[i] = s.matrix[i] / total * (float)n;
    diagonalise(s.matrix, s.outer, n);
    for (int32_t i = 0; i < n; i++) floor = ffm_clamp(s.matrix[i * n + i], 0.0f, floor);
    const float noise = trained->noise_share * ffm_clamp(floor - trained->floor, 0.0f, floor);
    for (int32_t i = 0; i < n; i++) {
        const float variance = ffm_clamp(s.matrix[i * n + i], 0.0f, (float)n) + trained->ridge;
        s.root[i] = sqrtf(variance - noise);
        s.damp[i] = 1.0f - noise / variance;
    }
    for (int32_t i = 0; i < n; i++) {
        apply(trained->matrix, PLAIN, s.outer + i * n, s.a, n);
        apply(s.outer, PLAIN, s.a, s.b, n);
        for (int32_t j = 0; j <= i; j++)
            s.matrix[i * n + j] = s.matrix[j * n + i] = s.root[i] * s.b[j] * s.root[j];
    }
    diagonalise(s.matrix, s.inner, n);
}

static void transform(const ffm_covariance *trained, const parts *s, float *weights) {
    const int32_t n = trained->n;
    apply(s->outer, PLAIN, weights, s->mean, n);
    for (int32_t i = 0; i < n; i++) s->a[i] = s->mean[i] / s->root[i];
    apply(s->inner, PLAIN, s->a, s->b, n);
    for (int32_t i = 0; i < n; i++) s->b[i] *= sqrtf(ffm_clamp(s->matrix[i * n + i], 0.0f, 1e9f));
    apply(s->inner, TRANSPOSED, s->b, s->a, n);
    for (int32_t i = 0; i < n; i++)
        s->a[i] = (s->mean[i] + trained->strength * (s->a[i] / s->root[i] - s->mean[i])) * s->damp[i];
    apply(s->outer, TRANSPOSED, s->a, weights, n);
}

float ffm_transform_filter(const ffm_stage *stage, float *scratch, int32_t filter, int8_t *weights) {
    const ffm_conv_op *op = stage->op;
    const int32_t size = op->kernel.y * op->kernel.x * op->input.channels;
    const int32_t first = (filter & ~1) * op->depth + (filter & 1);
    const parts s = parts_of(scratch, stage->covariance->n);
    float largest = 1.0f;
    for (int32_t k = 0; k < size; k++) s.filter[k] = op->weights[first + 2 * k];
    for (int32_t k = 0; k < size; k += stage->covariance->n) transform(stage->covariance, &s, s.filter + k);
    for (int32_t k = 0; k < size; k++)
        largest = ffm_clamp(s.filter[k] < 0.0f ? -s.filter[k] : s.filter[k], largest, 1e6f);
    const float gain = largest > 1.0f ? largest / 127.0f : 1.0f;
    for (int32_t k = 0; k < size; k++)
        weights[first + 2 * k] = (int8_t)ffm_round(ffm_clamp(s.filter[k] / gain, -127.0f, 127.0f));
    return gain;
}
