#include "daemon/worker/objects/contents.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "daemon/worker/objects/clearing.h"
#include "proto/base/spinner.h"

namespace clutch::worker {
namespace {

// A driver copies pageable memory on one thread, at a fifth of the link's speed. So large buffers
// go in chunks through pinned pages, on several.
constexpr size_t kChunkBytes = ContentsFile::kUnitBytes;
constexpr size_t kChunksWorthAThread = 4;
constexpr size_t kMaxCopyThreads = 8;

struct Chunk {
  ContentsCopy* copy;
  size_t offset;
  size_t bytes;
  absl::Status result;
};

// Its extent, and the last axis that it has.
std::pair<std::array<size_t, 3>, size_t> ShapeOf(const wire::CreateImage& image) {
  std::array<size_t, 3> extent = {1, 1, 1};
  size_t axes = 0;
  for (const uint64_t count : {image.width(), image.height(), image.depth(), image.array_size()}) {
    if (count != 0 && axes < extent.size()) extent[axes++] = count;
  }
  return {extent, std::max<size_t>(axes, 1) - 1};
}

absl::Status Transfer(const gpu::Queue& queue, const Chunk& chunk, char* host, bool to_host) {
  const cl_icd_dispatch& api = queue.api();
  const Memory& memory = *chunk.copy->memory;
  gpu::Event event;
  const auto enqueue = [&](auto read, auto write, auto... where) {
    return to_host ? read(queue.get(), memory.handle.get(), CL_FALSE, where..., host, 0, nullptr,
                          event.out())
                   : write(queue.get(), memory.handle.get(), CL_FALSE, where..., host, 0, nullptr,
                           event.out());
  };
  cl_int code = CL_SUCCESS;
  if (const auto* image = std::get_if<wire::CreateImage>(&memory.record)) {
    auto [extent, axis] = ShapeOf(*image);
    const size_t layer_bytes = memory.bytes / extent[axis];
    std::array<size_t, 3> origin = {};
    origin[axis] = chunk.offset / layer_bytes;
    extent[axis] = chunk.bytes / layer_bytes;
    code = enqueue(api.clEnqueueReadImage, api.clEnqueueWriteImage, origin.data(), extent.data(), 0,
                   0);
  } else {
    code = enqueue(api.clEnqueueReadBuffer, api.clEnqueueWriteBuffer, chunk.offset, chunk.bytes);
  }
  if (code != CL_SUCCESS) return gpu::Check(code, "moving memory");
  code = api.clWaitForEvents(1, event.out());
  // Only a finish then shows that the driver has let go of the host's pages.
  if (code != CL_SUCCESS) api.clFinish(queue.get());
  ASSIGN_OR_RETURN(const cl_int status, gpu::StatusOf(event));
  return gpu::Check(status < CL_COMPLETE ? status : code, "moving memory");
}

absl::Status CopyChunk(const gpu::Queue& queue, const Chunk& chunk, char* staging, bool pinned,
                       bool to_host) {
  const ContentsCopy& copy = *chunk.copy;
  char* const host = copy.file == nullptr ? copy.host.get() + chunk.offset : nullptr;
  const bool fits = chunk.bytes <= kChunkBytes;
  if (host != nullptr && (!pinned || !fits)) return Transfer(queue, chunk, host, to_host);
  // The chunk that failed has the cause.
  if (host == nullptr && copy.file->failed()) return absl::OkStatus();

  const std::shared_ptr<char> larger = fits ? nullptr : AllocateContents(chunk.bytes);
  char* const passing = fits ? staging : larger.get();
  if (passing == nullptr) return absl::ResourceExhaustedError("the host has no memory for it");
  if (to_host) RETURN_IF_ERROR(Transfer(queue, chunk, passing, true));
  if (host != nullptr) {
    std::memcpy(to_host ? host : passing, to_host ? passing : host, chunk.bytes);
  } else {
    RETURN_IF_ERROR(
        copy.file->Copy(copy.file_offset + chunk.offset, {passing, chunk.bytes}, to_host));
  }
  return to_host ? absl::OkStatus() : Transfer(queue, chunk, passing, false);
}

void CopyChunks(Context& context, const gpu::Queue& queue, std::span<Chunk> chunks, uint64_t bytes,
                bool to_host) {
  const size_t threads = std::min<size_t>({bytes / kChunkBytes / kChunksWorthAThread,
                                           kMaxCopyThreads, static_cast<size_t>(UsableCores())});
  const absl::StatusOr<Mapping> staging =
      Mapping::Private(std::max<size_t>(threads, 1) * kChunkBytes);
  const std::optional<gpu::Pin> pin =
      threads != 0 && staging.ok() && !context.quirks.copies_unshared_pages
          ? context.Pin({staging->data(), staging->size()})
          : std::nullopt;
  std::atomic<size_t> next = 0;
  const auto work = [&](size_t thread) {
    char* const own = staging.ok() ? staging->data() + thread * kChunkBytes : nullptr;
    for (size_t index = next++; index < chunks.size(); index = next++)
      chunks[index].result = CopyChunk(queue, chunks[index], own, pin.has_value(), to_host);
  };
  std::vector<std::future<void>> helpers;
  // One that cannot start is never run, and the others take its chunks.
  for (size_t thread = 1; thread < threads; ++thread)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  work(0);
}

void CopyOfOneContext(std::span<ContentsCopy> copies, bool to_host) {
  Context& context = *copies.front().memory->context;
  const absl::StatusOr<const gpu::Queue*> queue =
      context.UpkeepQueue(context.devices.front()->handle);
  std::vector<Chunk> chunks;
  uint64_t total = 0;
  for (ContentsCopy& copy : copies) {
    copy.result.Update(queue.status());
    const uint64_t bytes = copy.result.ok() ? copy.memory->bytes : 0;
    const size_t step = ChunkBytesOf(*copy.memory);
    for (size_t at = 0; at < bytes; at += step)
      chunks.push_back({&copy, at, std::min(step, bytes - at)});
    total += bytes;
  }
  if (queue.ok()) CopyChunks(context, **queue, chunks, total, to_host);
  for (const Chunk& chunk : chunks) chunk.copy->result.Update(chunk.result);
  for (ContentsCopy& copy : copies) {
    // The copy came after it on the same queue. Bytes that were never cleared are not the job's.
    const auto& clearing = copy.memory->clearing;
    if (clearing && !clearing->Ended().value_or(false))
      copy.result.Update(absl::FailedPreconditionError("it has not been cleared"));
  }
}

}  // namespace

size_t ChunkBytesOf(const Memory& memory) {
  const auto* image = std::get_if<wire::CreateImage>(&memory.record);
  if (image == nullptr) return kChunkBytes;
  const auto [extent, axis] = ShapeOf(*image);
  const size_t layer_bytes = memory.bytes / extent[axis];
  return layer_bytes * std::max<size_t>(kChunkBytes / layer_bytes, 1);
}

std::shared_ptr<char> AllocateContents(uint64_t bytes) {
  // A process can have only so many mappings.
  if (bytes < kChunkBytes) return {static_cast<char*>(std::malloc(bytes)), std::free};
  absl::StatusOr<Mapping> pages = Mapping::Private(bytes);
  if (!pages.ok()) return nullptr;
  madvise(pages->data(), bytes, MADV_HUGEPAGE);
  // Drivers fork to run their linkers.
  madvise(pages->data(), bytes, MADV_DONTFORK);
  const auto owner = std::make_shared<Mapping>(*std::move(pages));
  return {owner, owner->data()};
}

void CopyContents(std::span<ContentsCopy> copies, bool to_host) {
  const auto context = [](const ContentsCopy& copy) { return copy.memory->context.get(); };
  std::ranges::stable_sort(copies, {}, context);
  for (auto first = copies.begin(); first != copies.end();) {
    const auto end = std::ranges::upper_bound(first, copies.end(), context(*first), {}, context);
    CopyOfOneContext({std::exchange(first, end), end}, to_host);
  }
}

}  // namespace clutch::worker
