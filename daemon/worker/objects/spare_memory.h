// Keeps the driver's handles of released buffers and images for the job's next ones. That saves an
// allocation and a clearing, since a job may see its own old bytes.
//
// They stay charged to the job, and go as soon as it or another job of its tenant needs the room.
#pragma once

#include <array>

#include "daemon/worker/objects/daemon_link.h"
#include "proto/base/spares.h"

namespace clutch::worker {

class SpareMemory {
 public:
  explicit SpareMemory(DaemonLink& daemon) : daemon_(daemon) {}

  // For an object whose storage is the driver's, and that no command is using.
  void Keep(Memory& memory);
  // Gives the object a handle, with its charge and clearing, if there is one that fits. If not,
  // makes room for a new one.
  bool Reuse(Memory& memory);

  void DropExpired();
  void DropOf(const Context& context);
  // Returns whether there were any.
  bool DropAll();
  bool empty() const { return spares_.empty(); }

 private:
  static constexpr size_t kMaxCount = 4096;

  struct Kind {
    const Context* context;
    // The flags, and for an image also its format, type and sizes.
    std::array<uint64_t, 8> traits;
    auto operator<=>(const Kind&) const = default;
  };
  struct Spare {
    Charge charge;
    std::shared_ptr<Residence> residence;
    std::shared_ptr<Context> context;
    gpu::Memory handle;
    uint64_t bytes;
    size_t pixel_bytes;
    std::shared_ptr<Clearing> clearing;
  };

  static std::optional<Kind> KindOf(const Memory& memory);
  void Publish() const { daemon_.status().spare_bytes = spares_.bytes(); }

  DaemonLink& daemon_;
  Spares<Kind, Spare> spares_{kMaxCount};
};

}  // namespace clutch::worker
