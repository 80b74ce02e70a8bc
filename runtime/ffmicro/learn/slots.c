/* Learned state in two flash slots. A save never touches the slot that holds the newest good state, and a state
 * counts only if its CRC holds, so after a power cut at any moment a load finds the old state or the new one. */
#include "learning.h"

#define MAGIC 0x31534646u /* "FFS1". A header holds it plus the state's `class_bytes` */
#define CHUNK_BYTES 256u
#define NONE 2u

/* CRC-32, as in zlib. */
static uint32_t crc_of(uint32_t crc, const uint8_t *data, uint32_t bytes) {
    crc = ~crc;
    for (uint32_t i = 0; i < bytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320u : 0);
    }
    return ~crc;
}

static uint32_t crc_of_state(const ffm_header *state, uint32_t bytes) {
    return crc_of(0, (const uint8_t *)state + sizeof state->crc, bytes - (uint32_t)sizeof state->crc);
}

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

static uint32_t in_whole_units(const ffm_slots *slots, uint32_t bytes) {
    return (bytes + slots->program_bytes - 1) / slots->program_bytes * slots->program_bytes;
}

static uint32_t address_of(const ffm_slots *slots, uint32_t slot, uint32_t at) {
    if (at < slots->whole_bytes) return slot * slots->whole_bytes + at;
    return at + (at / slots->erase_bytes + slot) * slots->erase_bytes;
}

/* How many of a slot's bytes from `at` to `end` can go in one call. */
static uint32_t piece_of(const ffm_slots *slots, uint32_t at, uint32_t end, uint32_t most) {
    return least(least(most, end - at), slots->erase_bytes - at % slots->erase_bytes);
}

static int read_slot(const ffm_slots *slots, const ffm_flash *flash, uint32_t slot, uint32_t at, void *data,
                     uint32_t bytes) {
    for (uint32_t done = 0, piece; done < bytes; done += piece) {
        piece = piece_of(slots, at + done, at + bytes, bytes);
        if (flash->read(flash->context, address_of(slots, slot, at + done), (uint8_t *)data + done, piece)) return 1;
    }
    return 0;
}

/* FFM_OK if the slot holds a whole state of this model. */
static ffm_status examine(const ffm_slots *slots, const ffm_flash *flash, uint32_t slot, ffm_header *header) {
    uint8_t piece[32];
    if (read_slot(slots, flash, slot, 0, header, sizeof *header)) return FFM_FLASH_ERROR;
    if ((header->magic - MAGIC) >> 24 || header->bytes < sizeof *header + (header->magic - MAGIC)) return FFM_NO_STATE;
    const int ours = header->model[0] == slots->model[0] && header->model[1] == slots->model[1];
    /* Another model's state may be longer than this model's slots, and then its CRC is out of reach. */
    if (header->bytes > slots->slot_bytes) return ours || header->bytes >> 31 ? FFM_NO_STATE : FFM_OTHER_MODEL;
    uint32_t crc = crc_of_state(header, sizeof *header);
    for (uint32_t at = sizeof *header; at < header->bytes; at += sizeof piece) {
        const uint32_t bytes = least(sizeof piece, header->bytes - at);
        if (read_slot(slots, flash, slot, at, piece, bytes)) return FFM_FLASH_ERROR;
        crc = crc_of(crc, piece, bytes);
    }
    return crc != header->crc ? FFM_NO_STATE : ours ? FFM_OK : FFM_OTHER_MODEL;
}

/* Find this model's newest state. Without one, `*newest` is NONE. */
static ffm_status search(const ffm_slots *slots, const ffm_flash *flash, uint32_t *newest, ffm_header *found) {
    ffm_status lacking = FFM_NO_STATE;
    if (!flash || !flash->erase || !flash->program || !flash->read) return FFM_BAD_ARGUMENT;
    *newest = NONE;
    for (uint32_t slot = 0; slot < 2; slot++) {
        ffm_header header;
        const ffm_status status = examine(slots, flash, slot, &header);
        if (status == FFM_FLASH_ERROR) return status;
        if (status == FFM_OTHER_MODEL) lacking = status;
        if (status == FFM_OK && (*newest == NONE || header.sequence > found->sequence)) *newest = slot, *found = header;
    }
    return *newest == NONE ? lacking : FFM_OK;
}

ffm_status ffm_save(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash) {
    ffm_header old = {0};
    uint32_t newest;
    ffm_status status = ffm_can_learn(slots->network, model, FFM_TEACH);
    if (status != FFM_OK) return status;
    if (ffm_tally_of(model)->seen) return FFM_PENDING;
    status = search(slots, flash, &newest, &old);
    if (status == FFM_FLASH_ERROR || status == FFM_BAD_ARGUMENT) return status;

    ffm_header *state = ffm_header_of(model);
    const uint32_t bytes = slots->network->state_bytes[model->level], slot = newest == 0;
    /* The arena reaches to the end of the state's last program unit. */
    const uint32_t chunk = in_whole_units(slots, CHUNK_BYTES), written = in_whole_units(slots, bytes);

    state->magic = MAGIC + slots->class_bytes;
    state->model[0] = slots->model[0], state->model[1] = slots->model[1];
    state->sequence = old.sequence + 1;
    state->bytes = bytes;
    state->crc = crc_of_state(state, bytes);
    for (uint32_t at = 0; at < bytes; at += slots->erase_bytes) {
        if (flash->erase(flash->context, address_of(slots, slot, at), slots->erase_bytes)) return FFM_FLASH_ERROR;
    }
    for (uint32_t at = 0, piece; at < written; at += piece) {
        piece = piece_of(slots, at, written, chunk);
        if (flash->program(flash->context, address_of(slots, slot, at), model->state + at, piece))
            return FFM_FLASH_ERROR;
    }
    /* Worn flash can take a write without complaint, and not keep it. */
    return examine(slots, flash, slot, &old) == FFM_OK && old.crc == state->crc ? FFM_OK : FFM_FLASH_ERROR;
}

/* Load the newest state, or with `older` the one in the other slot. */
static ffm_status load(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash, uint32_t older) {
    ffm_header found = {0};
    uint32_t slot = NONE;
    ffm_status status = ffm_can_learn(slots->network, model, FFM_TEACH);
    if (status == FFM_OK) status = search(slots, flash, &slot, &found);
    if (status == FFM_OK && older) status = examine(slots, flash, slot ^= 1, &found);
    if (status != FFM_OK) return status;
    /* The firmware that saved it may have had less room for classes, or none. */
    const uint32_t saved = found.magic - MAGIC, gap = slots->class_bytes - saved, rest = (uint32_t)sizeof found + saved;
    if (saved > slots->class_bytes || found.bytes + gap > slots->network->state_bytes[model->level])
        return FFM_BAD_ARENA;

    ffm_forget(model); /* the state of a lower level fills only the start */
    uint8_t *state = model->state;
    model->revision = slots->revision;
    if (!read_slot(slots, flash, slot, 0, state, rest) &&
        !read_slot(slots, flash, slot, rest, state + rest + gap, found.bytes - rest) &&
        crc_of(crc_of_state(ffm_header_of(model), rest), state + rest + gap, found.bytes - rest) == found.crc)
        return FFM_OK;
    ffm_forget(model);
    return FFM_FLASH_ERROR;
}

ffm_status ffm_load(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash) {
    return load(slots, model, flash, 0);
}

ffm_status ffm_roll_back(const ffm_slots *slots, ffm_model *model, const ffm_flash *flash) {
    return load(slots, model, flash, 1);
}
