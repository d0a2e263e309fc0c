// Where a device works on a USE_HOST_PTR buffer in place, keeps the bytes that cannot be shared
// equal to their stand-ins in shared memory.
//
// Host and device may each be changing some of them. So it remembers what both last had, and
// carries over only the bytes that differ from that.
#pragma once

#include <span>
#include <vector>

namespace clutch::client {

class Mirror {
 public:
  // `twin` has the bytes of `host` already. The part `shared` of `host`, if any, is the same
  // memory.
  Mirror(std::span<char> host, char* twin, std::span<char> shared);

  // Each takes a part of `host`.
  void ToDevice(std::span<char> part) { Carry(part, true); }
  void ToHost(std::span<char> part) { Carry(part, false); }

  std::span<char> host() const { return host_; }

 private:
  struct Stretch {
    std::span<char> host;
    std::vector<char> agreed;
  };

  void Carry(std::span<char> part, bool to_device);

  const std::span<char> host_;
  char* const twin_;
  std::vector<Stretch> stretches_;
};

}  // namespace clutch::client
