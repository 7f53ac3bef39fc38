// Runs the Verilated top of a board, with its UART on a file descriptor: a bit at a time, as the
// USB bridge would drive it. It ends when that file is closed.
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>

#include "Vtop.h"
#include "verilated.h"

int main(int, char** argv) {
  pollfd port{std::atoi(argv[1]), POLLIN, 0};
  const int bit_cycles = std::atoi(argv[2]);
  VerilatedContext context;
  context.randReset(2);
  Vtop top(&context);

  std::deque<bool> line(16, true);
  int incoming = 0, received = -1, wait = 0, quiet = 0;
  while (true) {
    // With nothing to do for a while, it sleeps between bits.
    if (line.empty() && poll(&port, 1, ++quiet > 4096) > 0) {
      unsigned char byte;
      if (read(port.fd, &byte, 1) != 1) return 0;
      const int frame = 1 << 9 | byte << 1;
      for (int bit = 0; bit < 10; ++bit) line.push_back(frame >> bit & 1);
      quiet = 0;
    }
    top.ftdi_txd = line.empty() || line.front();
    if (!line.empty()) line.pop_front();

    for (int cycle = 0; cycle < bit_cycles; ++cycle) {
      for (const int level : {0, 1}) top.clk_25mhz = level, top.eval();
      if (received < 0) {
        if (!top.ftdi_rxd && top.led & 1) received = incoming = 0, wait = bit_cycles * 3 / 2;
      } else if (--wait == 0) {
        incoming |= top.ftdi_rxd << received;
        wait = bit_cycles;
        if (++received < 9) continue;
        const unsigned char byte = incoming;
        if (incoming >> 8 && write(port.fd, &byte, 1) != 1) return 0;  // if it has its stop bit
        received = -1;
      }
    }
  }
}
