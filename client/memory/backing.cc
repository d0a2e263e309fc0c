#include "client/memory/backing.h"

#include <sys/mman.h>

#include "client/process/address_space.h"
#include "client/process/parallel_copy.h"

namespace clutch::client {
namespace {

// A smaller ALLOC_HOST_PTR buffer is not worth pinned pages.
constexpr size_t kMinPinnedBytes = size_t{64} << 10;
constexpr size_t kMaxUnpooledPins = 4096;

Block AllocateBlock(Context& context, size_t size, bool pinned) MAY_UNLOCK {
  Heap& heap = Heap::Of(context);
  // Free parts of a pinned slab cannot be given back, and would count against a quota.
  const bool exact =
      pinned && context.session.memory_limited() && heap.pinned.size() < kMaxUnpooledPins;
  if (size > Heap::kMaxPooledBytes || exact)
    return {Region::Create(context.session, size, pinned ? context.id : 0), 0, size};
  return (pinned ? heap.pinned_buffers : heap.buffers).Allocate(size);
}

}  // namespace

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

std::unique_ptr<BlockBacking> BlockBacking::Create(Context& context, cl_mem_flags flags,
                                                   size_t size, bool for_use_in_place) {
  const bool pinned = !for_use_in_place;
  if (pinned && (!(flags & CL_MEM_ALLOC_HOST_PTR) || size < kMinPinnedBytes)) return nullptr;
  return std::make_unique<BlockBacking>(Heap::Of(context), AllocateBlock(context, size, pinned),
                                        pinned);
}

BlockBacking::BlockBacking(Heap& heap, Block block, bool pinned)
    : heap_(heap), block_(std::move(block)) {
  if (pinned) heap_.pinned[block_.data()] = &block_;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a mapped block's copy_on_fork() exists already.
BlockBacking::~BlockBacking() { FreeBlock(); }

void BlockBacking::FreeBlock() {
  heap_.pinned.erase(block_.data());
  if (std::exchange(mapped_, false))
    block_.region()->copy_on_fork().Remove({block_.data(), block_.size()});
  block_ = {};
}

char* BlockBacking::MapBase() {
  if (!mapped_) block_.region()->copy_on_fork().Add({block_.data(), block_.size()});
  mapped_ = true;
  return block_.data();
}

std::unique_ptr<BlockBacking> HostBacking::Create(Context& context, std::span<char> host,
                                                  size_t size, bool for_use_in_place) {
  Heap& heap = Heap::Of(context);
  const bool pinned = !for_use_in_place;
  const HostPages pages = Classify(host);
  // Bytes that arrived during the adoption would be lost.
  const bool adopts = pages == HostPages::kAdoptable && !heap.downloads.MayOverlap(host);
  if (!adopts && pinned) return nullptr;
  Block twin = adopts ? Block(Region::Create(context.session, Cover({host.data(), size}).size(),
                                             pinned ? context.id : 0),
                              host.data() - PageDown(host.data()), size)
                      : AllocateBlock(context, size, false);
  auto backing = std::make_unique<HostBacking>(heap, std::move(twin), pinned, host,
                                               pages == HostPages::kConstant);
  const auto copy = [&] { ParallelCopy(backing->block().data(), host.data(), host.size()); };
  if (adopts && heap.device_visible.MayOverlap(host)) {
    // So would those of another buffer's command, if it could finish meanwhile.
    copy();
  } else {
    const Unlocked unlocked;
    copy();
  }
  // Another thread may have adopted them since.
  if (adopts && Classify(host) == HostPages::kAdoptable && !heap.downloads.MayOverlap(host))
    backing->adoption_ = Adoption::Create(host, backing->block().region()->pages);
  return backing;
}

// NOLINTNEXTLINE(bugprone-exception-escape): as for BlockBacking.
HostBacking::~HostBacking() {
  if (mirror_) heap_.device_visible.Remove(host_);
  // Its addresses make room for the private copy of adopted pages.
  FreeBlock();
}

void HostBacking::UseInPlace() {
  BlockBacking::UseInPlace();
  if (constant_) return;
  mirror_.emplace(host_, block().data(), adoption_ ? adoption_->interior() : std::span<char>());
  aliased_ = heap_.device_visible.MayOverlap(host_);
  heap_.device_visible.Add(host_);
}

}  // namespace clutch::client
