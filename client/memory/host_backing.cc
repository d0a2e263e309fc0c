#include "client/memory/host_backing.h"

#include <sys/mman.h>

#include <bit>

#include "client/process/address_space.h"
#include "client/process/parallel_copy.h"
#include "client/process/threads.h"

namespace clutch::client {
namespace {

// A launch or a map is two copies.
constexpr size_t kUsesPerAdoption = 10;
// After that long, the loop that made short-lived buffers is over.
constexpr std::chrono::seconds kHabitTime{2};

using Clock = std::chrono::steady_clock;

Clock::time_point& ShortLivedUntil(Heap& heap, std::span<char> host) {
  return heap.short_lived_until[std::bit_width(host.size())];
}

}  // namespace

std::unique_ptr<BlockBacking> HostBacking::Create(Heap& heap, std::span<char> host, size_t size,
                                                  bool for_use_in_place) {
  const bool pinned = !for_use_in_place;
  const bool later = Clock::now() < ShortLivedUntil(heap, host);
  // Nothing depends on the kind of pages until they are to be adopted.
  if (later && pinned)
    return std::make_unique<HostBacking>(heap, true, host, HostPages::kAdoptable);
  const HostPages pages = Classify(host);
  const bool adoptable = pages == HostPages::kAdoptable;
  if (!adoptable && pinned) return nullptr;
  auto backing = std::make_unique<HostBacking>(heap, pinned, host, pages);
  backing->SetBlock(adoptable ? backing->AllocateTwin(size) : heap.Allocate(size, false));
  if (pages == HostPages::kConstant) {
    const Unlocked unlocked;
    ParallelCopy(backing->block().data(), host.data(), host.size());
    return backing;
  }
  if (adoptable && !later) backing->CopyAndAdopt();
  const size_t unshared = host.size() - (backing->adoption_ ? Interior(host).size() : 0);
  if (for_use_in_place && unshared != 0) backing->agreed_ = heap.Allocate(unshared, false);
  return backing;
}

Block HostBacking::AllocateTwin(size_t size) {
  return heap_.AllocateApart(host_.data() - PageDown(host_.data()), size, pinned_);
}

bool HostBacking::CanAdopt() const {
  // Bytes that arrived during the adoption would be lost.
  return !heap_.downloads.MayOverlap(host_) && Classify(host_) == HostPages::kAdoptable;
}

void HostBacking::CopyAndAdopt() {
  if (heap_.downloads.MayOverlap(host_)) return;
  const auto copy = [&] { ParallelCopy(block().data(), host_.data(), host_.size()); };
  if (heap_.device_visible.MayOverlap(host_)) {
    // What another buffer's command brings would be lost, if it could finish meanwhile.
    copy();
  } else {
    const Unlocked unlocked;
    copy();
  }
  // Another thread may have adopted them since.
  if (CanAdopt()) Adopt();
}

void HostBacking::Adopt() {
  has_lent_pages_ = true;
  adoption_ = Adoption::Create(host_, block().region()->pages);
}

// NOLINTNEXTLINE(bugprone-exception-escape): as for BlockBacking.
HostBacking::~HostBacking() {
  if (pages_ == HostPages::kAdoptable && !has_paid_)
    ShortLivedUntil(heap_, host_) = Clock::now() + kHabitTime;
  if (mirror_) heap_.device_visible.Remove(host_);
  heap_.Recycle(std::move(agreed_), false);
  // Its addresses make room for the private copy of adopted pages. It is not reused, since the
  // application keeps some of them if that copy fails.
  if (has_lent_pages_) TakeBlock();
}

void HostBacking::UseInPlace() {
  BlockBacking::UseInPlace();
  if (pages_ == HostPages::kConstant) return;
  mirror_.emplace(heap_.downloads, host_, block().data(),
                  adoption_ ? adoption_->interior() : std::span<char>(), agreed_.data());
  aliased_ = heap_.device_visible.MayOverlap(host_);
  heap_.device_visible.Add(host_);
  mirror_->is_private = pages_ == HostPages::kAdoptable && !aliased_;
}

bool HostBacking::IsAdoptionDue(size_t bytes) {
  if (pages_ != HostPages::kAdoptable || (copied_bytes_ += bytes) < kUsesPerAdoption * host_.size())
    return false;
  copied_bytes_ = 0;
  has_paid_ = true;
  ShortLivedUntil(heap_, host_) = {};
  return !adoption_ && !aliased_;
}

void HostBacking::AdoptMirrored() {
  if (!CanAdopt()) return;
  mirror_->Update();
  Adopt();
  if (!adoption_) return;
  const std::span<char> shared = adoption_->interior();
  mirror_->Share(shared);
  const std::span<char> unused =
      Interior({agreed_.data() + (shared.data() - host_.data()), shared.size()});
  madvise(unused.data(), unused.size(), MADV_REMOVE);
}

// What the application writes during an adoption is lost. So it must be stopped, or else be about
// to get all of the memory from a map.
void HostBacking::PrepareMap(size_t bytes, bool alone) {
  const bool takes_all = alone && bytes == host_.size();
  const auto is_safe = [&] { return takes_all || IsApplicationStopped(); };
  // A mirrored map costs nothing itself, but may be the only chance.
  const bool due =
      mirror_ ? takes_all && has_paid_ && !adoption_ && !aliased_ : IsAdoptionDue(bytes);
  if (!due || !is_safe()) return;
  if (mirror_) return AdoptMirrored();
  if (!pinned_ || block() || !CanAdopt()) return;
  Block twin = AllocateTwin(host_.size());
  if (block() || !is_safe() || !CanAdopt()) return;
  SetBlock(std::move(twin));
  ParallelCopy(block().data(), host_.data(), host_.size());
  Adopt();
}

void HostBacking::PrepareLaunch() {
  if (mirror_ && IsAdoptionDue(host_.size()) && IsApplicationStopped()) AdoptMirrored();
}

}  // namespace clutch::client
