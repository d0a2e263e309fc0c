#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/commands/workload.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Report = wire::BenchReport;

constexpr size_t kSmallest = 4096;
constexpr const char* kMemoryKinds[] = {"pageable", "pinned", "mapped"};

double MedianSeconds(const std::function<void()>& step) {
  step();
  std::vector<double> times;
  for (const auto begin = Clock::now(); times.size() < 3 || Seconds(Clock::now() - begin) < 0.1;) {
    const auto start = Clock::now();
    step();
    times.push_back(Seconds(Clock::now() - start));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void ShowProgress(const std::string& text) {
  if (isatty(STDERR_FILENO)) std::fprintf(stderr, "\r\033[K%s", text.c_str());
}

// "pageable" copies to and from ordinary memory, and "pinned" from a mapped ALLOC_HOST_PTR buffer.
// "mapped" maps the buffer itself, copies and unmaps.
absl::Status MeasureTransfer(Workload& work, const std::string& kind, size_t bytes,
                             Report::Transfer& result) {
  const cl::CommandQueue& queue = work.queue;
  const cl::Buffer buffer(work.context, kind == "mapped" ? CL_MEM_ALLOC_HOST_PTR : 0, bytes);
  std::vector<char> pageable(kind == "pinned" ? 0 : bytes);
  const cl::Buffer pinned(work.context, CL_MEM_ALLOC_HOST_PTR, kind == "pinned" ? bytes : 1);
  void* pinned_bytes = queue.enqueueMapBuffer(pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                              pinned.getInfo<CL_MEM_SIZE>());
  char* host = kind == "pinned" ? static_cast<char*>(pinned_bytes) : pageable.data();
  const auto move = [&](bool upload) {
    if (kind == "mapped") {
      void* mapped = queue.enqueueMapBuffer(
          buffer, CL_TRUE, upload ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ, 0, bytes);
      std::memcpy(upload ? mapped : host, upload ? host : mapped, bytes);
      queue.enqueueUnmapMemObject(buffer, mapped);
    } else if (upload) {
      queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, bytes, host);
    } else {
      queue.enqueueReadBuffer(buffer, CL_TRUE, 0, bytes, host);
    }
    queue.finish();
  };
  result.set_memory(kind);
  result.set_bytes(bytes);
  std::fill_n(host, bytes, 'c');
  result.set_to_device_bytes_per_second(static_cast<double>(bytes) /
                                        MedianSeconds([&] { move(true); }));
  std::fill_n(host, bytes, 0);
  result.set_from_device_bytes_per_second(static_cast<double>(bytes) /
                                          MedianSeconds([&] { move(false); }));
  const bool intact = std::all_of(host, host + bytes, [](char byte) { return byte == 'c'; });
  queue.enqueueUnmapMemObject(pinned, pinned_bytes);
  queue.finish();
  return intact ? absl::OkStatus() : absl::DataLossError("a transfer gave wrong bytes");
}

absl::Status MeasureDevice(const cl::Device& device, size_t largest, Report::Device& result) {
  result.set_name(Printable(device.getInfo<CL_DEVICE_NAME>()));
  const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
  result.set_id(IdOf(device));
  result.set_server(Printable(ServerOf(device)));
  result.set_platform(Printable(platform.getInfo<CL_PLATFORM_NAME>()) + " on " + result.server());
  ShowProgress(result.name() + ": launches");
  Workload work(device);
  const cl::Buffer counter(work.context, 0, sizeof(cl_uint));
  const auto microseconds_per_launch = [&](int batch) {
    return 1e6 / batch * MedianSeconds([&] {
             for (int i = 0; i < batch; ++i) work.Increment(counter, 1);
             work.queue.finish();
           });
  };
  result.set_launch_latency_us(microseconds_per_launch(1));
  result.set_batched_launch_us(microseconds_per_launch(1000));

  // A pinned transfer needs two buffers, and a quota may be small.
  largest = std::min<size_t>(largest, device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>() / 4);
  std::vector<size_t> sizes;
  for (size_t bytes = kSmallest; bytes < largest; bytes *= 16) sizes.push_back(bytes);
  sizes.push_back(largest);
  for (const char* kind : kMemoryKinds) {
    for (const size_t bytes : sizes) {
      ShowProgress(absl::StrFormat("%s: [%d/%d] %s, %s", result.name(), result.transfers_size() + 1,
                                   sizes.size() * std::size(kMemoryKinds), kind,
                                   FormatSize(bytes)));
      RETURN_IF_ERROR(MeasureTransfer(work, kind, bytes, *result.add_transfers()));
    }
  }
  return absl::OkStatus();
}

void Print(const Report::Device& device) {
  PrintText(Paint(TitleOf(device.id(), device.server(), device.name()), Color::kBold));
  PrintText(
      absl::StrFormat("  A launch and its wait take %.1f us; in a batch, a launch takes %.2f us.",
                      device.launch_latency_us(), device.batched_launch_us()));
  Table table({"MEMORY", ">SIZE", ">TO DEVICE", ">FROM DEVICE"});
  const auto rate = [](double bytes_per_second) {
    return absl::StrFormat("%.2f GB/s", bytes_per_second / 1e9);
  };
  for (const Report::Transfer& transfer : device.transfers()) {
    table.Add({transfer.memory(), FormatSize(transfer.bytes()),
               rate(transfer.to_device_bytes_per_second()),
               rate(transfer.from_device_bytes_per_second())});
  }
  table.Print("  ");
}

}  // namespace

absl::Status Bench(const std::string& max_size, bool json) {
  ASSIGN_OR_RETURN(const uint64_t largest, ParseSize(max_size));
  if (largest < kSmallest) return absl::InvalidArgumentError("--max-size must be at least 4KiB");
  RETURN_IF_ERROR(SelectIcd());
  RETURN_IF_ERROR(EnsureDaemon());
  Report report;
  for (const cl::Device& device : AllDevices()) {
    const absl::Status measured =
        Attempt([&] { return MeasureDevice(device, largest, *report.add_devices()); });
    ShowProgress("");
    RETURN_IF_ERROR(measured);
    if (!json) Print(*report.devices().rbegin());
  }
  if (report.devices().empty())
    return absl::UnavailableError("there is no device (`clutch doctor` can say more)");
  if (json) PrintJson(report);
  return absl::OkStatus();
}

}  // namespace clutch::cli
