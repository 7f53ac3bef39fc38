#include "tpugen_driver.h"

#include <string.h>

#include "tpu.h"

#define PAGE 4096u
#define FORMAT_VERSION 1u
#define OPTIONS_REGISTER 0x54u /* which only a chip of instruction set 2 or later has */
#define MOST_HBM (((uint64_t)1 << 40) - PAGE) /* that the limit's register holds */

#ifndef TPU_AXI_ADDR_WIDTH /* which the header of release 0.1 lacks */
#define TPU_AXI_ADDR_WIDTH 64
#endif

/* Bytes into a bundle, and into the record of a buffer. */
enum { VERSION = 4, LENGTH = 8, CRC = 12, ISA = 16, HASH = 20, ENTRY = 24, COUNT = 28 };
enum { TEXT = 32, DATA = 40, NOTES = 48, BUFFERS = 56 };
enum { OFFSET = 0, BYTES = 8, ROLE = 16, NAME = 20, BEFORE = 24, AFTER = 28, RECORD = 32 };
enum { INPUT, OUTPUT, STATE, INTERNAL, RAW };

static uint32_t u32(const uint8_t *at) {
  return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static uint64_t u64(const uint8_t *at) { return u32(at) | (uint64_t)u32(at + 4) << 32; }

static uint64_t whole_pages(uint64_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

static uint32_t crc32(const uint8_t *at, size_t bytes) {
  uint32_t crc = 0xffffffffu;
  while (bytes--) {
    crc ^= *at++;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
  }
  return ~crc;
}

static uint32_t get(const tpugen_job *job, uint32_t offset) {
  return job->platform->read_register(job->platform->context, offset);
}

static void set(const tpugen_job *job, uint32_t offset, uint32_t value) {
  job->platform->write_register(job->platform->context, offset, value);
}

static void set64(const tpugen_job *job, uint32_t offset, uint64_t value) {
  set(job, offset, (uint32_t)value);
  set(job, offset + 4, (uint32_t)(value >> 32));
}

#define EACH_BUFFER(record, bundle)                \
  for (const uint8_t *record = (bundle) + BUFFERS; \
       record < (bundle) + BUFFERS + (size_t)u32((bundle) + COUNT) * RECORD; record += RECORD)

static uint8_t *place_of(const tpugen_job *job, const uint8_t *record) {
  return job->platform->hbm + u64(record + OFFSET);
}

static size_t size_of(const uint8_t *record) { return (size_t)u64(record + BYTES); }

static void flush(const tpugen_job *job, uint8_t *start, size_t bytes) {
  if (job->platform->flush) job->platform->flush(job->platform->context, start, bytes);
}

static void put(const tpugen_job *job, uint8_t *start, uint32_t at, size_t bytes) {
  memcpy(start, job->bundle + at, bytes);
  flush(job, start, bytes);
}

static int inside(uint64_t at, uint64_t bytes, uint64_t length) {
  return at <= length && bytes <= length - at;
}

/* Whether the chip's AXI addresses reach all of the window. Past them, they would wrap round. */
static int reachable(const tpugen_platform *platform) {
  const uint64_t highest = UINT64_MAX >> (64 - TPU_AXI_ADDR_WIDTH);
  return platform->hbm_base <= highest && platform->hbm_bytes - 1 <= highest - platform->hbm_base;
}

static tpugen_status check(const uint8_t *bundle, size_t bytes) {
  if (bytes < BUFFERS || memcmp(bundle, "TPUB", 4)) return TPUGEN_BAD_BUNDLE;
  if (u32(bundle + VERSION) > FORMAT_VERSION) return TPUGEN_NEWER_BUNDLE;
  const uint32_t length = u32(bundle + LENGTH);
  if (length > bytes || !inside(BUFFERS, (uint64_t)u32(bundle + COUNT) * RECORD, length) ||
      crc32(bundle + ISA, length - ISA) != u32(bundle + CRC) ||
      !inside(u32(bundle + TEXT), u32(bundle + TEXT + 4), length) ||
      !inside(u32(bundle + DATA), u32(bundle + DATA + 4), length) ||
      !inside(u32(bundle + NOTES), u32(bundle + NOTES + 4), length))
    return TPUGEN_BAD_BUNDLE;
  EACH_BUFFER(record, bundle) {
    const uint32_t name = u32(record + NAME), before = u32(record + BEFORE);
    const uint32_t after = u32(record + AFTER);
    if (name >= length || !memchr(bundle + name, 0, length - name) ||
        (before && !inside(before, u64(record + BYTES), length)) ||
        (after && !inside(after, u64(record + BYTES), length)))
      return TPUGEN_BAD_BUNDLE;
  }
  return TPUGEN_OK;
}

/* The ISA's word has all but the basic options, with which the notes start. */
static uint32_t options_needed(const uint8_t *bundle) {
  static const char key[] = "{\"basic\": ";
  const uint8_t *notes = bundle + u32(bundle + NOTES);
  const uint32_t bytes = u32(bundle + NOTES + 4);
  uint32_t basic = 0, at = sizeof key - 1;
  if (bytes > at && !memcmp(notes, key, at))
    while (at < bytes && notes[at] >= '0' && notes[at] <= '9') basic = 10 * basic + notes[at++] - '0';
  return u32(bundle + ISA) >> 8 | basic;
}

tpugen_status tpugen_load(tpugen_job *job, const tpugen_platform *platform, const void *file,
                          size_t bytes) {
  const uint8_t *bundle = (const uint8_t *)file;
  const tpugen_status status = check(bundle, bytes);
  if (status != TPUGEN_OK) return status;
  memset(job, 0, sizeof *job);
  job->platform = platform;
  job->bundle = bundle;
  if (get(job, TPU_REG_MAGIC) != TPU_MAGIC || get(job, TPU_REG_ISA_VERSION) < bundle[ISA] ||
      get(job, TPU_REG_CONFIG_HASH) != u32(bundle + HASH))
    return TPUGEN_WRONG_CHIP;
  if (get(job, TPU_REG_ISA_VERSION) > 1 && options_needed(bundle) & ~get(job, OPTIONS_REGISTER))
    return TPUGEN_WRONG_CHIP;
  if (get(job, TPU_REG_STATUS) & TPU_STATUS_BUSY_MASK) return TPUGEN_BUSY;

  /* The code and its data go after the last buffer. */
  EACH_BUFFER(record, bundle) {
    if (!inside(u64(record + OFFSET), u64(record + BYTES), platform->hbm_bytes))
      return TPUGEN_BAD_MEMORY;
    const uint64_t end = whole_pages(u64(record + OFFSET) + u64(record + BYTES));
    if (end > job->text_offset) job->text_offset = end;
  }
  const uint32_t text_bytes = u32(bundle + TEXT + 4), data_bytes = u32(bundle + DATA + 4);
  job->data_offset = job->text_offset + whole_pages(text_bytes);
  if (platform->hbm_base % PAGE || !reachable(platform) ||
      job->data_offset + whole_pages(data_bytes) > platform->hbm_bytes)
    return TPUGEN_BAD_MEMORY;

  put(job, platform->hbm + job->text_offset, u32(bundle + TEXT), text_bytes);
  put(job, platform->hbm + job->data_offset, u32(bundle + DATA), data_bytes);
  EACH_BUFFER(record, bundle) {
    if ((u32(record + ROLE) == INTERNAL || u32(record + ROLE) == RAW) && u32(record + BEFORE))
      put(job, place_of(job, record), u32(record + BEFORE), size_of(record));
  }
  return TPUGEN_OK;
}

void *tpugen_buffer(const tpugen_job *job, const char *name, size_t *bytes) {
  EACH_BUFFER(record, job->bundle) {
    if (strcmp((const char *)job->bundle + u32(record + NAME), name)) continue;
    if (bytes) *bytes = size_of(record);
    return place_of(job, record);
  }
  return NULL;
}

tpugen_status tpugen_run(tpugen_job *job) {
  const tpugen_platform *platform = job->platform;
  if (get(job, TPU_REG_STATUS) & TPU_STATUS_BUSY_MASK) return TPUGEN_BUSY;
  /* The others too: a dirty line that left the cache later would spoil what the chip wrote. */
  EACH_BUFFER(record, job->bundle) flush(job, place_of(job, record), size_of(record));
  set64(job, TPU_REG_HBM_BASE, platform->hbm_base);
  set64(job, TPU_REG_HBM_LIMIT, platform->hbm_bytes < MOST_HBM ? platform->hbm_bytes : MOST_HBM);
  set64(job, TPU_REG_TEXT_ADDRESS, TPU_HBM_BASE + job->text_offset);
  set64(job, TPU_REG_DATA_ADDRESS, TPU_HBM_BASE + job->data_offset);
  set(job, TPU_REG_TEXT_BYTES, u32(job->bundle + TEXT + 4));
  set(job, TPU_REG_DATA_BYTES, u32(job->bundle + DATA + 4));
  set(job, TPU_REG_ENTRY, u32(job->bundle + ENTRY));
  set(job, TPU_REG_CONTROL, TPU_CONTROL_START_MASK);

  uint32_t status;
  while (!((status = get(job, TPU_REG_STATUS)) & TPU_STATUS_DONE_MASK)) {
    if (platform->wait && platform->wait(platform->context))
      set(job, TPU_REG_CONTROL, TPU_CONTROL_ABORT_MASK);
  }
  set(job, TPU_REG_CONTROL, TPU_CONTROL_ACKNOWLEDGE_MASK);
  job->cycles = get(job, TPU_REG_CYCLES) | (uint64_t)get(job, TPU_REG_CYCLES + 4) << 32;
  job->fault = get(job, TPU_REG_FAULT);
  job->fault_pc = get(job, TPU_REG_FAULT_PC);
  if (status & TPU_STATUS_BUSY_MASK) return TPUGEN_BUSY;

  EACH_BUFFER(record, job->bundle) {
    if (platform->invalidate && u32(record + ROLE) != INPUT)
      platform->invalidate(platform->context, place_of(job, record), size_of(record));
  }
  return job->fault ? TPUGEN_FAULT : TPUGEN_OK;
}

tpugen_status tpugen_self_test(tpugen_job *job) {
  /* Outputs start wrong in every bit, so that an earlier run's cannot pass. */
  EACH_BUFFER(record, job->bundle) {
    const uint32_t before = u32(record + BEFORE), after = u32(record + AFTER);
    for (size_t i = 0; (before || after) && i < size_of(record); ++i)
      place_of(job, record)[i] = before ? job->bundle[before + i] : (uint8_t)~job->bundle[after + i];
  }
  const tpugen_status status = tpugen_run(job);
  if (status != TPUGEN_OK) return status;
  EACH_BUFFER(record, job->bundle) {
    const uint32_t after = u32(record + AFTER);
    if (after && memcmp(place_of(job, record), job->bundle + after, size_of(record)))
      return TPUGEN_MISMATCH;
  }
  return TPUGEN_OK;
}
