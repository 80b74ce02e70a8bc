/* The source of an export named "model", with every kernel that can write int8 wrapped to show what it wrote. */
#include "ffmicro/kernels.h"

static void trace(const ffm_tensor *tensor, const void *data);

#define TRACED(call, op, out) (call, trace(&(op)->output, out))
#define ff_model_ffm_conv(m, op, in, out, s) TRACED(ff_model_ffm_conv(m, op, in, out, s), op, out)
#define ff_model_ffm_conv_tiled(m, op, in, out, s) TRACED(ff_model_ffm_conv_tiled(m, op, in, out, s), op, out)
#define ff_model_ffm_conv_grouped(m, op, in, out, s) TRACED(ff_model_ffm_conv_grouped(m, op, in, out, s), op, out)
#define ff_model_ffm_conv_depthwise(m, op, in, out, s) TRACED(ff_model_ffm_conv_depthwise(m, op, in, out, s), op, out)
#define ff_model_ffm_linear(m, op, in, out) TRACED(ff_model_ffm_linear(m, op, in, out), op, out)
#define ff_model_ffm_add_label(op, in, out, row) TRACED(ff_model_ffm_add_label(op, in, out, row), op, out)
#define ff_model_ffm_add(op, in, other, out) TRACED(ff_model_ffm_add(op, in, other, out), op, out)
#define ff_model_ffm_gate(op, in, factors, out) TRACED(ff_model_ffm_gate(op, in, factors, out), op, out)
#define ff_model_ffm_pool(op, in, out) TRACED(ff_model_ffm_pool(op, in, out), op, out)
#define ff_model_ffm_lookup(op, in, out) TRACED(ff_model_ffm_lookup(op, in, out), op, out)
#define ff_model_ffm_mean(op, in, out) TRACED(ff_model_ffm_mean(op, in, out), op, out)
#define ff_model_ffm_affine(op, in, out) TRACED(ff_model_ffm_affine(op, in, out), op, out)
#define ff_model_ffm_normalize(op, in, out) TRACED(ff_model_ffm_normalize(op, in, out), op, out)
#include "ff_model.c"
