#include "daemon/rpc/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "daemon/config/log.h"
#include "daemon/rpc/services.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter.
  template <typename Number>
  void Add(const std::string& name, const char* help, const Labels& labels, Number value) {
    const bool counts = name.ends_with("_total");
    auto family = std::ranges::find(all, "clutch_" + name, &prometheus::MetricFamily::name);
    if (family == all.end()) {
      family = all.insert(all.end(),
                          {"clutch_" + name,
                           help,
                           counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge,
                           {}});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = labels;
    (counts ? metric.counter.value : metric.gauge.value) = static_cast<double>(value);
  }

  std::vector<prometheus::MetricFamily> all;
};

void AddDevice(const wire::DeviceSummary& device, Families& out) {
  const Labels labels = {{"device", absl::StrCat(device.id())}, {"name", device.name()}};
  const auto add = [&](bool known, const char* name, const char* help, auto value) {
    if (known) out.Add(absl::StrCat("device_", name), help, labels, value);
  };
  add(true, "up", "Whether the device is in service.", device.state() == "ready");
  add(true, "jobs", "Jobs that use the device.", device.jobs());
  add(true, "memory_bytes", "The device's memory.", device.memory_bytes());
  add(device.has_memory_used_bytes(), "memory_used_bytes", "Device memory in use.",
      device.memory_used_bytes());
  add(device.has_gtt_used_bytes(), "gtt_used_bytes", "Host memory that the device has mapped.",
      device.gtt_used_bytes());
  add(device.has_load_percent(), "load_ratio", "The device's load, from 0 to 1.",
      device.load_percent() / 100);
  add(device.has_temperature_celsius(), "temperature_celsius", "The device's temperature.",
      device.temperature_celsius());
  add(device.has_power_watts(), "power_watts", "The device's power draw.", device.power_watts());
  add(device.has_core_clock_mhz(), "core_clock_hertz", "The core's clock.",
      device.core_clock_mhz() * 1e6);
  add(device.has_memory_clock_mhz(), "memory_clock_hertz", "The memory's clock.",
      device.memory_clock_mhz() * 1e6);
}

class Collector : public prometheus::Collectable {
 public:
  Collector(const Settings& settings, Hardware& hardware, const JobTable& jobs,
            const WaitingLine& line)
      : settings_(settings), hardware_(hardware), jobs_(jobs), line_(line) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Families out;
    const wire::DeviceList devices = DescribeDevices(settings_, hardware_, jobs_);
    for (const wire::DeviceSummary& device : devices.devices()) AddDevice(device, out);
    for (const auto& [tenant, totals] : jobs_.TotalsByTenant()) {
      const Labels labels = {{"tenant", Printable(tenant)}};
      out.Add("tenant_jobs", "The tenant's running jobs.", labels, totals.jobs);
      out.Add("tenant_memory_bytes", "Memory that the tenant's jobs hold.", labels,
              totals.memory_bytes);
      out.Add("tenant_swapped_bytes", "The part of that which has been moved to the host.", labels,
              totals.swapped_bytes);
      if (const auto quota = settings_.QuotaOf({tenant}).memory) {
        out.Add("tenant_memory_quota_bytes", "The tenant's memory quota.", labels, *quota);
      }
      out.Add("tenant_jobs_started_total", "Jobs that the tenant has started.", labels,
              totals.jobs_started);
      out.Add("tenant_launches_total", "Kernels that the tenant has launched.", labels,
              totals.launches);
      out.Add("tenant_device_seconds_total",
              "The tenant's part of the time for which devices were busy.", labels,
              totals.device_seconds);
      out.Add("tenant_waited_seconds_total",
              "Time for which the tenant's jobs waited for their turn.", labels,
              totals.waited_seconds);
      out.Add("tenant_idle_seconds", "The longest that one of the tenant's jobs has been idle.",
              labels, totals.idle_seconds);
    }
    std::map<std::string, std::vector<uint32_t>> places;
    for (const wire::JobSummary& waiter : line_.List({.administrator = true}))
      places[waiter.tenant()].push_back(waiter.queue_position());
    for (const auto& [tenant, own] : places) {
      out.Add("tenant_queued", "The tenant's programs that wait to start.", {{"tenant", tenant}},
              own.size());
      out.Add("tenant_queue_position", "The place of the first of those, from 1.",
              {{"tenant", tenant}}, own.front());
    }
    out.Add("refusals_total", "Connections, jobs and allocations that were refused.", {},
            RefusalCount());
    return out.all;
  }

 private:
  const Settings& settings_;
  Hardware& hardware_;
  const JobTable& jobs_;
  const WaitingLine& line_;
};

struct MetricsServer {
  std::shared_ptr<Collector> collector;
  std::unique_ptr<prometheus::Exposer> exposer;
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> ServeMetrics(const std::string& address,
                                                   const Settings& settings, Hardware& hardware,
                                                   const JobTable& jobs, const WaitingLine& line) {
  auto server = std::make_shared<MetricsServer>();
  server->collector = std::make_shared<Collector>(settings, hardware, jobs, line);
  try {
    server->exposer = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return absl::UnavailableError("daemon.metrics_listen: cannot listen on " + address);
  }
  server->exposer->RegisterCollectable(server->collector);
  return server;
}

}  // namespace clutch::daemon
