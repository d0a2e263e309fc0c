#include "daemon/worker/objects/accounts.h"

#include <algorithm>

#include "proto/base/text.h"

namespace clutch::worker {
namespace {

constexpr size_t kMaxListed = 100;
constexpr size_t kMaxKernelNames = 10'000;
constexpr size_t kMaxBuildErrorBytes = 8192;

template <typename Item, typename Key>
void KeepLargest(std::vector<Item>& items, Key key) {
  const size_t kept = std::min(items.size(), kMaxListed);
  std::ranges::partial_sort(items, items.begin() + kept, std::greater(), key);
  items.resize(kept);
}

}  // namespace

CommandStats& Accounts::StatsOfKernel(const std::string& name) {
  std::string shown = Printable(name, 128);
  if (kernels_.size() >= kMaxKernelNames && !kernels_.contains(shown)) shown = "(others)";
  return kernels_.try_emplace(shown, CommandStats{.name = shown, .is_kernel = true}).first->second;
}

void Accounts::Record(CommandStats& stats, uint64_t lane, uint64_t start_ns, uint64_t duration_ns) {
  stats.total_ns += duration_ns;
  stats.typical_ns = 1 + (stats.count++ == 0 ? duration_ns : (stats.typical_ns + duration_ns) / 2);
  if (!tracing_ || &stats == &marker) return;
  constexpr size_t kBytesPerSpan = 32;
  span_bytes_ += kBytesPerSpan + stats.name.size();
  if (span_bytes_ > kMaxPacketBytes - kBytesPerSpan) {
    spans_.set_dropped(spans_.dropped() + 1);
    return;
  }
  wire::Spans::Span& span = *spans_.add_spans();
  span.set_name(stats.name);
  span.set_queue(lane);
  span.set_start_ns(start_ns);
  span.set_duration_ns(duration_ns);
}

wire::Spans Accounts::TakeSpans(bool keep_tracing) {
  tracing_ = keep_tracing;
  span_bytes_ = 0;
  return std::exchange(spans_, {});
}

void Accounts::Save(wire::SavedWorker& saved) const {
  for (const auto& [name, stats] : kernels_) {
    wire::SavedWorker::KernelTime& time = *saved.add_kernel_times();
    time.set_name(name);
    time.set_count(stats.count);
    time.set_total_ns(stats.total_ns);
    time.set_typical_ns(stats.typical_ns);
  }
  saved.set_bytes_to_device(bytes_to_device);
  saved.set_bytes_from_device(bytes_from_device);
  if (last_build_error) saved.set_last_build_error(*last_build_error);
  *saved.mutable_client() = client;
}

void Accounts::Restore(const wire::SavedWorker& saved) {
  for (const wire::SavedWorker::KernelTime& time : saved.kernel_times())
    kernels_[time.name()] = {time.name(), true, time.count(), time.total_ns(), time.typical_ns()};
  bytes_to_device = saved.bytes_to_device();
  bytes_from_device = saved.bytes_from_device();
  if (saved.has_last_build_error()) last_build_error = saved.last_build_error();
  client = saved.client();
}

void Accounts::Describe(const Objects& objects, wire::JobDetail& detail) const {
  for (const wire::ClientState::Queue& queue : client.queues()) {
    if (detail.queues_size() >= static_cast<int>(2 * kMaxListed)) break;
    auto& queues = *detail.mutable_queues();
    const auto known = std::ranges::find(queues, queue.id(), &wire::JobDetail::Queue::id);
    wire::JobDetail::Queue& shown = known != queues.end() ? *known : *queues.Add();
    shown.set_id(queue.id());
    shown.set_depth(shown.depth() + queue.commands());
    shown.set_blocked(Printable(queue.first_command(), 128));
    shown.set_waits_for(Printable(queue.waits_for(), 128));
  }

  std::vector<std::pair<uint64_t, const Memory*>> memories;
  objects.ForEach<Memory>(
      [&](uint64_t id, const Memory& memory) { memories.emplace_back(id, &memory); });
  detail.set_buffer_count(memories.size());
  KeepLargest(memories, [](const auto& entry) { return entry.second->bytes; });
  for (const auto& [id, memory] : memories) {
    wire::JobDetail::Buffer& buffer = *detail.add_buffers();
    buffer.set_id(id);
    buffer.set_kind(memory->kind);
    buffer.set_bytes(memory->bytes);
    buffer.set_zero_copy(memory->zero_copy);
  }

  std::vector<const CommandStats*> all_stats;
  for (const auto& [name, stats] : kernels_) {
    if (stats.count != 0) all_stats.push_back(&stats);
  }
  KeepLargest(all_stats, [](const CommandStats* stats) { return stats->total_ns; });
  for (const CommandStats* stats : all_stats) {
    wire::JobDetail::Kernel& kernel = *detail.add_kernels();
    kernel.set_name(stats->name);
    kernel.set_launches(stats->count);
    kernel.set_seconds(static_cast<double>(stats->total_ns) / 1e9);
  }

  detail.set_bytes_to_device(bytes_to_device + client.bytes_written_in_place());
  detail.set_bytes_from_device(bytes_from_device + client.bytes_read_in_place());
  if (last_build_error) {
    detail.set_last_build_error(Printable(*last_build_error, kMaxBuildErrorBytes, true));
  }
}

}  // namespace clutch::worker
