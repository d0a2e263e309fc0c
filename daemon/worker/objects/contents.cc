#include "daemon/worker/objects/contents.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "proto/base/spinner.h"

namespace clutch::worker {
namespace {

// A driver copies pageable memory on one thread, at a fifth of the link's speed. So large buffers
// go in chunks through pinned pages, on several.
constexpr size_t kChunkBytes = size_t{4} << 20;
constexpr size_t kChunksWorthAThread = 4;
constexpr size_t kMaxCopyThreads = 8;

struct Chunk {
  ContentsCopy* copy;
  size_t offset;
  size_t bytes;
  absl::Status result;
};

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
    const size_t origin[3] = {};
    size_t extent[3] = {1, 1, 1};
    size_t axes = 0;
    for (const uint64_t count :
         {image->width(), image->height(), image->depth(), image->array_size()}) {
      if (count != 0 && axes < std::size(extent)) extent[axes++] = count;
    }
    code = enqueue(api.clEnqueueReadImage, api.clEnqueueWriteImage, origin, extent, 0, 0);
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

// Without `staging`, or for an image, the driver gets the host's pages themselves.
void CopyChunk(const gpu::Queue& queue, Chunk& chunk, char* staging, bool to_host) {
  char* const host = chunk.copy->host.get() + chunk.offset;
  const bool staged = staging != nullptr && chunk.copy->memory->pixel_bytes == 0;
  if (staged && !to_host) std::memcpy(staging, host, chunk.bytes);
  chunk.result = Transfer(queue, chunk, staged ? staging : host, to_host);
  if (staged && to_host) std::memcpy(host, staging, chunk.bytes);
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
    char* const own = pin ? staging->data() + thread * kChunkBytes : nullptr;
    for (size_t index = next++; index < chunks.size(); index = next++)
      CopyChunk(queue, chunks[index], own, to_host);
  };
  std::vector<std::future<void>> helpers;
  // One that cannot start is never run, and the others take its chunks.
  for (size_t thread = 1; thread < threads; ++thread)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  work(0);
}

}  // namespace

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
  if (copies.empty()) return;
  Context& context = *copies.front().memory->context;
  const absl::StatusOr<const gpu::Queue*> queue =
      context.UpkeepQueue(context.devices.front()->handle);
  std::vector<Chunk> chunks;
  uint64_t total = 0;
  for (ContentsCopy& copy : copies) {
    copy.result.Update(queue.status());
    const uint64_t bytes = copy.result.ok() ? copy.memory->bytes : 0;
    const size_t step = copy.memory->pixel_bytes != 0 ? bytes : kChunkBytes;
    for (size_t at = 0; at < bytes; at += step)
      chunks.push_back({&copy, at, std::min(step, bytes - at)});
    total += bytes;
  }
  if (queue.ok()) CopyChunks(context, **queue, chunks, total, to_host);
  for (const Chunk& chunk : chunks) chunk.copy->result.Update(chunk.result);
}

}  // namespace clutch::worker
