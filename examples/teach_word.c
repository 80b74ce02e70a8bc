/* A chip that is taught a word, and keeps it through a restart. On a computer, files stand in for microphone and flash.
 *
 *     ffexport --target nano33ble keywords.pt -o words
 *     cc -Iwords/src examples/teach_word.c $(find words/src -name '*.c') -lm -o teach_word
 *     ./teach_word flash.bin lamp take1.pcm take2.pcm take3.pcm take4.pcm take5.pcm < /dev/null
 *     arecord -t raw -f S16_LE -r 16000 | ./teach_word flash.bin
 *
 * All sound is raw 16-bit mono at the model's rate. A take holds the word once, and fits the model's clip. */
#include <stdio.h>
#include <string.h>

#include "ff_words.h"

static uint32_t arena[FF_WORDS_ARENA_BYTES_TEACH / 4];
static ffm_model model;
static ff_words_listener listener;

static int program_flash(void *file, uint32_t offset, const void *data, uint32_t bytes) {
    return fseek(file, (long)offset, SEEK_SET) || fwrite(data, 1, bytes, file) != bytes || fflush(file);
}

static int erase_flash(void *file, uint32_t offset, uint32_t bytes) {
    static uint8_t blank[FF_WORDS_ERASE_BYTES];
    return program_flash(file, offset, memset(blank, 0xff, bytes), bytes);
}

static int read_flash(void *file, uint32_t offset, void *data, uint32_t bytes) {
    memset(data, 0xff, bytes); /* beyond its end, the file counts as erased */
    return fseek(file, (long)offset, SEEK_SET) || (fread(data, 1, bytes, file) < bytes && ferror((FILE *)file));
}

static void on_event(void *context, const ffm_event *event) {
    (void)context;
    printf("%.1f s: %s\n", (double)event->start / FF_WORDS_RATE_HZ, event->label);
    fflush(stdout);
}

/* The take goes through the front end in the middle of a clip, with silence on both sides. */
static ffm_status teach(const char *word, const char *path) {
    static int16_t clip[FF_WORDS_CLIP_SAMPLES];
    static const int16_t silence[FF_WORDS_CLIP_SAMPLES / 2 + 1];
    const ffm_callbacks none = {NULL, NULL, NULL};
    FILE *file = fopen(path, "rb");
    if (!file) return FFM_BAD_ARGUMENT;
    const size_t length = fread(clip, sizeof *clip, FF_WORDS_CLIP_SAMPLES, file), rest = FF_WORDS_CLIP_SAMPLES - length;
    fclose(file);
    ff_words_start(&listener, &model, &none);
    ff_words_listen(&listener, silence, rest / 2);
    ff_words_listen(&listener, clip, length);
    ff_words_listen(&listener, silence, rest - rest / 2);
    return ff_words_teach(&model, ff_words_window(&listener), word);
}

static int fail(const char *what, ffm_status status) {
    fprintf(stderr, "%s: status %d, as in ffmicro.h\n", what, (int)status);
    return 1;
}

int main(int count, char **arguments) {
    FILE *file = count > 1 ? fopen(arguments[1], "r+b") : NULL;
    if (!file && (count < 2 || !(file = fopen(arguments[1], "w+b")))) {
        fputs("usage: teach_word FLASH [WORD TAKE...] < SOUND\n", stderr);
        return 1;
    }
    const ffm_flash flash = {erase_flash, program_flash, read_flash, file};
    ff_words_init(&model, FFM_TEACH, arena, sizeof arena);
    ffm_status status = ff_words_load(&model, &flash);
    if (status != FFM_OK && status != FFM_NO_STATE) return fail(arguments[1], status);

    for (int take = 3; take < count; take++) {
        if ((status = teach(arguments[2], arguments[take])) != FFM_OK) return fail(arguments[take], status);
    }
    if (count > 3 && (status = ff_words_save(&model, &flash)) != FFM_OK) return fail(arguments[1], status);

    const ffm_callbacks callbacks = {on_event, NULL, NULL};
    int16_t block[256];
    ff_words_start(&listener, &model, &callbacks);
    for (size_t length; (length = fread(block, sizeof *block, 256, stdin)) > 0;)
        ff_words_listen(&listener, block, length);
    ff_words_finish(&listener);
    return fclose(file);
}
