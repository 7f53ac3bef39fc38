/* The driver's platform on a LiteX SoC, which `tpugen.litex.add_tpu` has given a chip. */
#ifndef TPUGEN_LITEX_H
#define TPUGEN_LITEX_H

#include <generated/mem.h>
#include <generated/soc.h>
#include <system.h>

#include "tpugen_driver.h"

static inline uint32_t tpugen_litex_read(void *context, uint32_t offset) {
  (void)context;
  return *(volatile uint32_t *)(TPU_REGS_BASE + offset);
}

static inline void tpugen_litex_write(void *context, uint32_t offset, uint32_t value) {
  (void)context;
  *(volatile uint32_t *)(TPU_REGS_BASE + offset) = value;
}

/* LiteX empties whole caches. It empties L2 by reading the start of main RAM, twice L2's size. */
static inline void tpugen_litex_empty_caches(void *context, void *start, size_t bytes) {
  (void)context, (void)start, (void)bytes;
  flush_cpu_dcache();
#ifdef CONFIG_L2_SIZE
  flush_l2_cache();
#endif
}

/* `window` is in main RAM, on a page of 4 KiB, and past the part that empties L2. The driver polls,
 * unless you give it a `wait` that sleeps until TPU_INTERRUPT. */
static inline tpugen_platform tpugen_litex_platform(void *window, size_t bytes) {
  const tpugen_platform platform = {
      .hbm = (uint8_t *)window,
      .hbm_base = (uintptr_t)window,
      .hbm_bytes = bytes,
      .read_register = tpugen_litex_read,
      .write_register = tpugen_litex_write,
      .flush = tpugen_litex_empty_caches,
      .invalidate = tpugen_litex_empty_caches,
  };
  return platform;
}

#endif
