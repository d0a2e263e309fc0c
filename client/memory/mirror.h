// Where a device works on a USE_HOST_PTR buffer in place, keeps the bytes that are not shared equal
// to their stand-ins in shared memory.
//
// Host and device may each be changing some of them. So it remembers what both last had, and
// carries over only the bytes that differ from that.
#pragma once

#include <span>
#include <vector>

#include "client/memory/range_set.h"

namespace clutch::client {

class Mirror {
 public:
  // The part `shared` of `host`, if any, is the same memory as in `twin`. `agreed` has room for the
  // rest. `downloads` is what the ICD's own threads may be writing.
  Mirror(const RangeSet& downloads, std::span<char> host, char* twin, std::span<char> shared,
         char* agreed);

  // Each command calls both, with a part of `host`.
  void BeforeCommand(std::span<char> part);
  void AfterCommand(std::span<char> part);
  // Gives the twin all that the application has changed.
  void Update() { ToDevice(host_); }
  // From now on, this part is the same memory. None was before.
  void Share(std::span<char> shared);

  std::span<char> host() const { return host_; }

  // No other process or memory object can write to `host`.
  bool is_private = false;

 private:
  struct Stretch {
    std::span<char> host;
    char* agreed;
  };

  void ToDevice(std::span<char> part);
  void Carry(std::span<char> part, bool to_device, bool exclusive);
  char* TwinOf(const char* at) const { return twin_ + (at - host_.data()); }

  const RangeSet& downloads_;
  const std::span<char> host_;
  char* const twin_;
  std::vector<Stretch> stretches_;
  // Until the first command, the twin has nothing.
  bool filled_ = false;
  int running_commands_ = 0;
};

}  // namespace clutch::client
