#include "client/memory/svm.h"

#include <bit>

namespace clutch::client {

struct SvmSlab {
  std::shared_ptr<Memory> whole;
  RangeAllocator ranges;
};

namespace {

// The worker picks the address, and it may be in use in this process.
constexpr size_t kSvmAttempts = 64;
// A process can have only so many mappings. Past this many allocations, small ones share them.
constexpr size_t kMaxUnpooledSvm = 1024;
constexpr size_t kSvmSlabBytes = size_t{16} << 20;
constexpr size_t kSvmAlignment = sizeof(cl_long16);

class SvmBacking final : public Backing {
 public:
  SvmBacking(Heap& heap, Mapping pages, size_t size, bool shared)
      : heap_(heap), pages_(std::move(pages)), bytes_(pages_.data(), size) {
    if (shared) copy_on_fork_.emplace(SharedRange{{pages_.data(), pages_.size()}}).Add(bytes_);
    heap_.device_visible.Add(bytes_);
  }
  ~SvmBacking() override { heap_.device_visible.Remove(bytes_); }

  char* in_place() const override { return copy_on_fork_ ? pages_.data() : nullptr; }
  char* MapBase() override { return pages_.data(); }

 private:
  Heap& heap_;
  const Mapping pages_;
  const std::span<char> bytes_;
  std::optional<CopyOnFork> copy_on_fork_;
};

class SvmSlabPart final : public Backing {
 public:
  SvmSlabPart(std::shared_ptr<SvmSlab> slab, size_t offset, size_t size)
      : slab_(std::move(slab)), offset_(offset), size_(size) {}
  ~SvmSlabPart() override { slab_->ranges.Free(offset_, size_); }

  char* MapBase() override { return slab_->whole->host + offset_; }

 private:
  const std::shared_ptr<SvmSlab> slab_;
  const size_t offset_;
  const size_t size_;
};

std::shared_ptr<Memory> CreateWhole(Context& context, cl_svm_mem_flags flags, size_t size,
                                    bool shared) MAY_UNLOCK {
  const size_t page_bytes = RoundUp(size, kPageBytes);
  // Kept until the end, so that the worker does not offer the same address again.
  std::vector<std::shared_ptr<Memory>> attempts;
  while (attempts.size() < kSvmAttempts) {
    Memory& svm = *attempts.emplace_back(
        std::make_shared<Memory>(context, CL_MEM_OBJECT_BUFFER, flags, size));
    const SharedPages files =
        shared ? SharedPages::Create(context.session, page_bytes) : SharedPages();
    wire::Call call;
    wire::CreateSvm& create = svm.Introduce(call.mutable_create_svm());
    create.set_flags(flags);
    create.set_size(size);
    create.set_files(files.key());
    create.set_elsewhere(attempts.size() > 1);
    const uint64_t address = context.Call(call).svm_address();
    Require(address != 0, CL_OUT_OF_RESOURCES);
    absl::StatusOr<Mapping> pages = Mapping::Private(page_bytes, std::bit_cast<void*>(address));
    if (!pages.ok()) continue;
    Require(!shared || files.MapAlsoAt({pages->data(), page_bytes}, 0).ok(), CL_OUT_OF_HOST_MEMORY);
    svm.host = pages->data();
    svm.backing = std::make_unique<SvmBacking>(Heap::Of(context), *std::move(pages), size, shared);
    svm.is_svm = true;
    return attempts.back();
  }
  Refuse(CL_OUT_OF_HOST_MEMORY);
}

std::shared_ptr<Memory> CreateInSlab(Context& context, cl_svm_mem_flags flags,
                                     size_t size) MAY_UNLOCK {
  const size_t bytes = RoundUp(size, kSvmAlignment);
  std::weak_ptr<SvmSlab>& current = Heap::Of(context).svm_slabs[flags];
  std::shared_ptr<SvmSlab> slab = current.lock();
  std::optional<size_t> offset = slab ? slab->ranges.Allocate(bytes) : std::nullopt;
  if (!offset) {
    current = slab = std::make_shared<SvmSlab>(
        SvmSlab{CreateWhole(context, flags, kSvmSlabBytes, true), RangeAllocator(kSvmSlabBytes)});
    offset = slab->ranges.Allocate(bytes);
  }
  auto part = std::make_unique<SvmSlabPart>(slab, *offset, bytes);
  auto svm = Memory::CreateOverSvm(*slab->whole, flags, part->MapBase(), size);
  svm->backing = std::move(part);
  svm->is_svm = true;
  return svm;
}

}  // namespace

std::shared_ptr<Memory> CreateSvm(Context& context, cl_svm_mem_flags flags, size_t size,
                                  size_t alignment) {
  const bool shared = context.host_access.works_in_place && context.cpu_only;
  if (shared && Heap::Of(context).svm.size() >= kMaxUnpooledSvm && size <= kSvmSlabBytes / 16 &&
      alignment <= kSvmAlignment)
    return CreateInSlab(context, flags, size);
  return CreateWhole(context, flags, size, shared);
}

}  // namespace clutch::client
