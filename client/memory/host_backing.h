// The application's memory, with a twin in shared pages.
//
// Adopting pages and giving them back costs as much as some twenty copies. So where a buffer
// of about this size has just been released with less use than that, the next is copied, and
// adopted only once it has been used as much.
#pragma once

#include "client/memory/backing.h"

namespace clutch::client {

class HostBacking final : public BlockBacking {
 public:
  // Null if a twin would be neither adopted nor used in place. Without use in place, it has a twin
  // only once it is adopted.
  static std::unique_ptr<BlockBacking> Create(Heap& heap, std::span<char> host, size_t size,
                                              bool for_use_in_place) MAY_UNLOCK;
  HostBacking(Heap& heap, bool pinned, std::span<char> host, HostPages pages)
      : BlockBacking(heap, pinned), host_(host), pages_(pages) {}
  ~HostBacking() override;

  void UseInPlace() override;
  char* MapBase() override { return host_.data(); }
  void PrepareMap(size_t bytes, bool alone) MAY_UNLOCK override;
  void PrepareLaunch() override;
  const Adoption* adoption() const override { return adoption_.get(); }
  Mirror* mirror() override { return mirror_ ? &*mirror_ : nullptr; }
  bool aliased() const override { return aliased_; }

 private:
  Block AllocateTwin(size_t size) MAY_UNLOCK;
  void CopyAndAdopt() MAY_UNLOCK;
  bool CanAdopt() const;
  // The twin has the bytes already.
  void Adopt();
  // Counts that many bytes as copied, and says whether it is time to try the adoption.
  bool IsAdoptionDue(size_t bytes);
  void AdoptMirrored();

  const std::span<char> host_;
  const HostPages pages_;
  size_t copied_bytes_ = 0;
  bool has_paid_ = false;
  // Also if the adoption failed halfway.
  bool has_lent_pages_ = false;
  std::unique_ptr<Adoption> adoption_;
  // Where the mirror keeps what both sides last had.
  Block agreed_;
  std::optional<Mirror> mirror_;
  bool aliased_ = false;
};

}  // namespace clutch::client
