/* c = a @ b in int8, for any chip that has it. Run it with
 *
 *     tpugen exec v1 --size 8 examples/matmul.c -i a=a.npy -i b=b.npy -o c.npz --check
 *
 * b stays in VMEM. Blocks of a pass through two buffers, so that one loads while the other runs.
 */
#include <stdint.h>

#include "tpu.h"

#define ROWS 96
#define DEPTH 64
#define COLUMNS TPU_SIZE
#define BLOCK 32

#define IN_HBM __attribute__((section(".hbm"), aligned(4096)))
IN_HBM int8_t a[ROWS][DEPTH], b[DEPTH][COLUMNS];
IN_HBM int32_t c[ROWS][COLUMNS];

#define SET(operand, value) TPU_SET(TPU_OPERAND_##operand, value)
#define WAIT(queue, semaphore, ticket) TPU_WAIT(TPU_QUEUE_##queue, TPU_SEMAPHORE_##semaphore, ticket)

static unsigned load(unsigned to, const void *from, unsigned bytes) {
  SET(DST, to);
  SET(SRC, from);
  SET(LENGTH, bytes);
  return TPU_LOAD();
}

int main(void) {
  if (TPU_COREID()) return 0;
  const unsigned weights = TPU_VMEM_BASE, rows = weights + sizeof b, sums = rows + 2 * BLOCK * DEPTH;
  unsigned multiplied[2] = {0}, stored[2] = {0};

  const unsigned weights_loaded = load(weights, b, sizeof b);
  WAIT(WEIGHTS, LOAD, weights_loaded);
  for (unsigned row = 0, slot = 0; row < ROWS; row += BLOCK, slot ^= 1) {
    const unsigned in = rows + slot * BLOCK * DEPTH, out = sums + slot * BLOCK * sizeof c[0];
    WAIT(LOAD, MATMUL, multiplied[slot]);
    const unsigned loaded = load(in, a[row], BLOCK * DEPTH);

    WAIT(MATMUL, LOAD, loaded);
    SET(SRC, in);
    SET(SRC_STRIDE0, DEPTH);
    SET(WEIGHTS, weights);
    SET(WEIGHT_STRIDE, COLUMNS);
    SET(M, BLOCK);
    SET(K, DEPTH);
    SET(N, COLUMNS);
    SET(ACC, slot * TPU_BANK_ROWS);
    multiplied[slot] = TPU_MATMUL(TPU_DTYPE_INT8, TPU_DTYPE_INT8);

    WAIT(DRAIN, STORE, stored[slot]);
    SET(DST, out);
    SET(DST_STRIDE0, sizeof c[0]);
    SET(M, BLOCK);
    SET(N, COLUMNS);
    SET(ACC, slot * TPU_BANK_ROWS);
    const unsigned drained = TPU_DRAIN();

    WAIT(STORE, DRAIN, drained);
    SET(SRC, out);
    SET(DST, c[row]);
    SET(LENGTH, BLOCK * sizeof c[0]);
    stored[slot] = TPU_STORE();
  }
  return 0;
}
