/* A whole firmware for QEMU's mps2-an386, a Cortex-M4. It prints the label of each sample in samples.h. */
#include "src/ff_model.h"

#include "samples.h"

enum { PRINT = 4, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

static uint32_t arena[FF_MODEL_ARENA_BYTES / 4];

static void semihost(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

__attribute__((noinline)) static ffm_status classify(void) {
    ffm_model model;
    ffm_result result;
    ffm_status status = ff_model_init(&model, FFM_INFERENCE, arena, sizeof arena);
    for (size_t at = 0; status == FFM_OK && at < sizeof samples; at += FF_MODEL_INPUT_SIZE) {
        status = ff_model_predict(&model, samples + at, FFM_ONE_PASS, &result);
        if (status == FFM_OK) semihost(PRINT, result.label), semihost(PRINT, "\n");
    }
    return status;
}

void reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* the FPU is off after a reset */
    __asm__ volatile("dsb \n isb" ::: "memory");
    semihost(EXIT, (const void *)(classify() == FFM_OK ? SUCCESS : FAILURE));
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {(void *)0x20040000, (void *)reset};
