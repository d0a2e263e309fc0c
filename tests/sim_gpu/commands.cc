// Commands on memory. Each touches its bytes, the host's too, only when its turn comes.
#include <array>
#include <tuple>

#include "tests/sim_gpu/entries.h"
#include "tests/sim_gpu/queues.h"

namespace clutch::sim {
namespace {

using Triple = std::array<size_t, 3>;

// What a command keeps of each argument, and what it then gives PoCL.
template <typename T>
T Capture(Enqueue&, T value) {
  return value;
}
cl_mem Capture(Enqueue& call, cl_mem memory) { return call.Use(memory).inner.get(); }
Triple Capture(Enqueue&, const size_t* sizes) { return {sizes[0], sizes[1], sizes[2]}; }

template <typename T>
T Pass(const T& value) {
  return value;
}
const size_t* Pass(const Triple& sizes) { return sizes.data(); }

size_t SizeOf(size_t bytes) { return bytes; }
size_t SizeOf(const Triple& extent) { return extent[0] * extent[1] * extent[2]; }

// A command that PoCL runs as it is. Its size is its argument number `kSize` after the queue.
template <auto kSlot, size_t kSize, bool kMayBlock = false,
          typename = std::remove_cvref_t<decltype(Pocl().*kSlot)>>
struct Forwarded;

template <auto kSlot, size_t kSize, bool kMayBlock, typename... Parameters>
struct Forwarded<kSlot, kSize, kMayBlock, cl_int (*)(cl_command_queue, Parameters...)> {
  static void Call(cl_command_queue queue, Parameters... arguments) {
    constexpr size_t kOwn = sizeof...(Parameters) - 3;
    const std::tuple all(arguments...);
    Enqueue call = {queue, get<kOwn>(all), get<kOwn + 1>(all), get<kOwn + 2>(all)};
    const auto own = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return std::tuple(Capture(call, get<kIndex>(all))...);
    }(std::make_index_sequence<kOwn>());
    const auto work = [own](cl_command_queue inner) {
      const auto enqueue = [&](const auto&... kept) {
        return (Pocl().*kSlot)(inner, Pass(kept)..., 0, nullptr, nullptr);
      };
      Try(std::apply(enqueue, own));
    };
    call.Submit(SizeOf(get<kSize>(own)), work, kMayBlock && get<1>(all));
  }
};

void CopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t from_offset,
                size_t to_offset, size_t size, cl_uint count, const cl_event* waits,
                cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  const Memory& from = call.Use(source);
  const Memory& to = call.Use(target);
  const bool through_pages =
      source == target && to.host != nullptr &&
      TheSettings().habits.host_pointers == Habits::HostPointers::kHiddenCopy;
  call.Submit(size, [=, &from, &to](cl_command_queue) {
    std::memmove(to.bytes() + to_offset, from.bytes() + from_offset, size);
    if (through_pages) std::memmove(to.host + to_offset, to.host + from_offset, size);
  });
}

void FillBuffer(cl_command_queue queue, cl_mem buffer, const void* pattern, size_t pattern_size,
                size_t offset, size_t size, cl_uint count, const cl_event* waits, cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  cl_mem target = call.Use(buffer).inner.get();
  const std::string bytes(static_cast<const char*>(pattern), pattern_size);
  call.Submit(size, [=](cl_command_queue inner) {
    if (TheSettings().habits.is_fragile && (offset + size) / pattern_size > INT32_MAX)
      Try(CL_OUT_OF_RESOURCES);
    Try(Pocl().clEnqueueFillBuffer(inner, target, bytes.data(), bytes.size(), offset, size, 0,
                                   nullptr, nullptr));
  });
}

void FillImage(cl_command_queue queue, cl_mem image, const void* color, const size_t* origin,
               const size_t* region, cl_uint count, const cl_event* waits, cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  cl_mem target = call.Use(image).inner.get();
  cl_uint4 pixel;
  std::memcpy(&pixel, color, sizeof pixel);
  const Triple start = Capture(call, origin);
  const Triple extent = Capture(call, region);
  call.Submit(SizeOf(extent), [=](cl_command_queue inner) {
    Try(Pocl().clEnqueueFillImage(inner, target, &pixel, start.data(), extent.data(), 0, nullptr,
                                  nullptr));
  });
}

void* MapBuffer(cl_command_queue queue, cl_mem handle, cl_bool blocking, cl_map_flags flags,
                size_t offset, size_t size, cl_uint count, const cl_event* waits, cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  Memory& buffer = call.Use(handle);
  const char* device = buffer.bytes() + offset;
  char* mapped = (buffer.host != nullptr ? buffer.host : buffer.bytes()) + offset;
  if (flags != CL_MAP_READ) {
    const std::lock_guard lock(buffer.allocation->mutex);
    buffer.written_maps.emplace(mapped, size);
  }
  const auto work = [=](cl_command_queue) {
    if (mapped != device) std::memcpy(mapped, device, size);
  };
  call.Submit(size, work, blocking);
  return mapped;
}

void Unmap(cl_command_queue queue, cl_mem handle, void* pointer, cl_uint count,
           const cl_event* waits, cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  Memory& buffer = call.Use(handle);
  char* mapped = static_cast<char*>(pointer);
  char* device = buffer.host != nullptr ? buffer.bytes() + (mapped - buffer.host) : mapped;
  std::unique_lock lock(buffer.allocation->mutex);
  const auto written = buffer.written_maps.extract(mapped);
  lock.unlock();
  const size_t size = written ? written.mapped() : 0;
  call.Submit(size, [=](cl_command_queue) {
    if (mapped != device) std::memcpy(device, mapped, size);
  });
}

void Mark(cl_command_queue queue, cl_uint count, const cl_event* waits, cl_event* event) {
  Enqueue{queue, count, waits, event}.Submit(0, [](cl_command_queue) {});
}

void Migrate(cl_command_queue queue, cl_uint memory_count, const cl_mem* memories,
             cl_mem_migration_flags, cl_uint count, const cl_event* waits, cl_event* event) {
  Enqueue call = {queue, count, waits, event};
  for (cl_mem memory : std::span(memories, memory_count)) call.Use(memory);
  call.Submit(0, [](cl_command_queue) {});
}

}  // namespace

#define SIM_FORWARD(call, ...) SIM_ENTRY(call, Forwarded<&cl_icd_dispatch::call, __VA_ARGS__>::Call)

void AddCommandEntries(cl_icd_dispatch& table) {
  SIM_FORWARD(clEnqueueReadBuffer, 3, true);
  SIM_FORWARD(clEnqueueWriteBuffer, 3, true);
  SIM_FORWARD(clEnqueueReadBufferRect, 4, true);
  SIM_FORWARD(clEnqueueWriteBufferRect, 4, true);
  SIM_FORWARD(clEnqueueReadImage, 3, true);
  SIM_FORWARD(clEnqueueWriteImage, 3, true);
  SIM_FORWARD(clEnqueueCopyBufferRect, 4);
  SIM_FORWARD(clEnqueueCopyImage, 4);
  SIM_FORWARD(clEnqueueCopyImageToBuffer, 3);
  SIM_FORWARD(clEnqueueCopyBufferToImage, 4);
  SIM_ENTRY(clEnqueueCopyBuffer, CopyBuffer);
  SIM_ENTRY(clEnqueueFillBuffer, FillBuffer);
  SIM_ENTRY(clEnqueueFillImage, FillImage);
  SIM_ENTRY(clEnqueueMapBuffer, MapBuffer);
  SIM_ENTRY(clEnqueueUnmapMemObject, Unmap);
  SIM_ENTRY(clEnqueueMigrateMemObjects, Migrate);
  SIM_ENTRY(clEnqueueMarkerWithWaitList, Mark);
  SIM_ENTRY(clEnqueueBarrierWithWaitList, Mark);
}

}  // namespace clutch::sim
