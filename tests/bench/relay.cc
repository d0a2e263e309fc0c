// relay PORT DELAY_MICROSECONDS BYTES_PER_SECOND: stands for a network before that port on
// loopback. It prints its own port, and runs until its standard input ends.
#include <cstdio>

#include "tests/support/link.h"

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: PORT DELAY_MICROSECONDS BYTES_PER_SECOND");
  const clutch::test::Link link(std::stoi(argv[1]), std::chrono::microseconds(std::stoll(argv[2])),
                                std::stoll(argv[3]));
  std::printf("%d\n", link.port());
  std::fflush(stdout);
  while (std::getchar() != EOF) continue;
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "relay: %s\n", error.what());
  return 1;
}
