#include "client/memory/backing.h"

#include <sys/mman.h>

#include "client/process/refusal.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

// A smaller ALLOC_HOST_PTR buffer is not worth pinned pages.
constexpr size_t kMinPinnedBytes = size_t{64} << 10;
// Larger objects are seldom mapped often, and staging is faster for one map.
constexpr size_t kMaxPinnedCopyBytes = size_t{256} << 20;

}  // namespace

void DriverBacking::PrepareMap(size_t bytes, bool /*alone*/) {
  // Pinned pages take memory whether they are mapped or not.
  if (map_base_ != nullptr || bytes < size_ / 4 || size_ > kMaxPinnedCopyBytes ||
      !context_.host_access.pins_pages || !context_.session.has_shared_memory())
    return;
  auto copy = BlockBacking::Create(Heap::Of(context_), CL_MEM_ALLOC_HOST_PTR, size_, false);
  // Another thread may have mapped it since.
  if (!copy || map_base_ != nullptr) return;
  map_base_ = copy->MapBase();
  pinned_copy_ = std::move(copy);
}

char* DriverBacking::MapBase() {
  if (map_base_ != nullptr) return map_base_;
  // A process can have only so many mappings.
  if (size_ <= Heap::kSmallTransferBytes) {
    const size_t alignment = size_ < kPageBytes ? 128 : kPageBytes;
    small_copy_.reset(static_cast<char*>(std::aligned_alloc(alignment, RoundUp(size_, alignment))));
    map_base_ = small_copy_.get();
  } else if (absl::StatusOr<Mapping> pages = Mapping::Private(size_); pages.ok()) {
    large_copy_ = *std::move(pages);
    map_base_ = large_copy_.data();
    madvise(map_base_, size_, MADV_HUGEPAGE);
  }
  Require(map_base_ != nullptr, CL_MAP_FAILURE);
  return map_base_;
}

std::unique_ptr<BlockBacking> BlockBacking::Create(Heap& heap, cl_mem_flags flags, size_t size,
                                                   bool for_use_in_place) {
  const bool pinned = !for_use_in_place;
  if (pinned && (!(flags & CL_MEM_ALLOC_HOST_PTR) || size < kMinPinnedBytes)) return nullptr;
  auto backing = std::make_unique<BlockBacking>(heap, pinned);
  backing->SetBlock(heap.Allocate(size, pinned));
  return backing;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a mapped block's copy_on_fork() exists already.
BlockBacking::~BlockBacking() { heap_.Recycle(TakeBlock(), pinned_); }

void BlockBacking::SetBlock(Block block) {
  block_ = std::move(block);
  if (pinned_) heap_.pinned[block_.data()] = &block_;
}

Block BlockBacking::TakeBlock() {
  if (pinned_) heap_.pinned.erase(block_.data());
  if (std::exchange(mapped_, false))
    block_.region()->copy_on_fork().Remove({block_.data(), block_.size()});
  return std::move(block_);
}

char* BlockBacking::MapBase() {
  if (!mapped_) block_.region()->copy_on_fork().Add({block_.data(), block_.size()});
  mapped_ = true;
  return block_.data();
}

}  // namespace clutch::client
