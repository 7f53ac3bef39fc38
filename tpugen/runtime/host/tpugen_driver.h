/* Runs a bundle on a tpugen chip. It is C99, allocates nothing, and needs only <string.h>. */
#ifndef TPUGEN_DRIVER_H
#define TPUGEN_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the platform provides. Each function gets `context`. The last three may be null. */
typedef struct {
  void *context;
  uint8_t *hbm;       /* Memory that the chip's AXI masters reach, as the processor sees it. */
  uint64_t hbm_base;  /* The same as those masters see it: a multiple of 4 KiB. */
  uint64_t hbm_bytes; /* The chip can touch nothing outside it. */
  uint32_t (*read_register)(void *context, uint32_t offset);
  void (*write_register)(void *context, uint32_t offset, uint32_t value);
  /* Writes the processor's cached bytes to memory, and returns once the chip can see them. */
  void (*flush)(void *context, void *start, size_t bytes);
  /* Drops them, so that the processor sees what the chip wrote. */
  void (*invalidate)(void *context, void *start, size_t bytes);
  /* Called while the chip is busy. It may sleep until the interrupt. Not zero aborts the run. */
  int (*wait)(void *context);
} tpugen_platform;

typedef enum {
  TPUGEN_OK,
  TPUGEN_BAD_BUNDLE,   /* It is damaged, truncated, or no bundle. */
  TPUGEN_NEWER_BUNDLE, /* Its format is later than this driver's. */
  TPUGEN_WRONG_CHIP,   /* There is no chip, or not the bundle's, or it lacks an option. */
  TPUGEN_BAD_MEMORY,   /* The platform's HBM is too small, misaligned, or past the chip's addresses. */
  TPUGEN_BUSY,         /* The chip is still running, or cannot finish its AXI bursts. */
  TPUGEN_FAULT,        /* See `fault` and `fault_pc`. The chip is ready for the next run. */
  TPUGEN_MISMATCH      /* The test vector gave other bytes than the model's. */
} tpugen_status;

typedef struct {
  const tpugen_platform *platform;
  const uint8_t *bundle;
  uint64_t text_offset, data_offset;
  /* Of the last run. */
  uint64_t cycles;
  uint32_t fault, fault_pc;
} tpugen_job;

/* Checks the bundle and the chip, and puts the code and the constants in HBM. The platform and the
 * bundle must last as long as the job. */
tpugen_status tpugen_load(tpugen_job *job, const tpugen_platform *platform, const void *bundle,
                          size_t bytes);

/* Where to put an input or find an output, and its size; null if there is no such buffer. */
void *tpugen_buffer(const tpugen_job *job, const char *name, size_t *bytes);

/* Flushes the inputs, runs the program to its end, and invalidates the outputs. */
tpugen_status tpugen_run(tpugen_job *job);

/* Runs the bundle's test vector, and compares every output. */
tpugen_status tpugen_self_test(tpugen_job *job);

#ifdef __cplusplus
}
#endif

#endif
