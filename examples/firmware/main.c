/* Runs from ROM with no BIOS: starts the SDRAM, and has the chip read the digits in a bundle. */
#include <generated/csr.h>
#include <generated/sdram_phy.h>
#include <generated/tpugen_litex.h>
#include <irq.h>

#define WINDOW_BYTES (1 << 20)
#define CLASSES 10

static const uint8_t bundle[] = {
#embed "bundle.bin"
};
static volatile int interrupts;

static void put(char letter) {
  while (uart_txfull_read()) continue;
  uart_rxtx_write(letter);
}

static void print(const char *text) {
  while (*text) put(*text++);
}

static void print_number(uint32_t number) {
  if (number >= 10) print_number(number / 10);
  put('0' + number % 10);
}

static void report(const char *what, uint32_t number) {
  print(what), print_number(number), print("\r\n");
}

/* The line stays high until the driver acknowledges it, so the handler masks it. */
__attribute__((interrupt("machine"), aligned(4))) static void on_interrupt(void) {
  tpu_ev_enable_write(0);
  ++interrupts;
}

static int wait_for_interrupt(void *context) {
  const int before = interrupts;
  tpu_ev_enable_write(1);
  while (interrupts == before) continue;
  return 0;
}

static void print_digits(const tpugen_job *job) {
  size_t bytes;
  const int32_t *logits = tpugen_buffer(job, "logits", &bytes);
  print("digits     ");
  for (const int32_t *own = logits; own < logits + bytes / sizeof *own; own += CLASSES) {
    int best = 0;
    for (int digit = 1; digit < CLASSES; ++digit) best = own[digit] > own[best] ? digit : best;
    put(' '), print_number(best);
  }
  print("\r\n");
}

void run(void) {
  init_sequence();
  sdram_dfii_control_write(DFII_CONTROL_SEL);
  csrw(mtvec, on_interrupt);
  csrw(mie, 1 << 11); /* external interrupts */
  irq_setmask(1 << TPU_INTERRUPT);
  irq_setie(1);
  interrupts = 0;

  tpugen_platform platform = tpugen_litex_platform((void *)MAIN_RAM_BASE, WINDOW_BYTES);
  platform.wait = wait_for_interrupt;
  tpugen_job job;
  tpugen_status status = tpugen_load(&job, &platform, bundle, sizeof bundle);
  if (status == TPUGEN_OK) status = tpugen_self_test(&job);
  if (status == TPUGEN_OK) {
    print("self-test   passed\r\n");
    report("cycles      ", job.cycles);
    report("interrupts  ", interrupts);
    print_digits(&job);
  } else {
    report("self-test   FAILED with status ", status);
  }
#ifdef CSR_FINISH_BASE
  while (!uart_txempty_read()) continue;
  finish_finish_write(1);
#endif
}

__attribute__((naked, section(".start"))) void _start(void) {
  __asm__("li sp, %0; call run; j ." : : "i"(SRAM_BASE + SRAM_SIZE));
}
