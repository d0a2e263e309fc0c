// What a job has done, for `clutch inspect` and `clutch trace`.
#pragma once

#include <map>

#include "daemon/worker/objects/objects.h"
#include "daemon/worker/objects/saved_worker.pb.h"
#include "proto/admin.pb.h"

namespace clutch::worker {

class Accounts {
 public:
  // The result lives as long as the job.
  CommandStats& StatsOfKernel(const std::string& name);
  void Record(CommandStats& stats, uint64_t lane, uint64_t start_ns, uint64_t duration_ns);

  bool tracing() const { return tracing_; }
  // Starts or stops recording, and hands over what fits one packet.
  wire::Spans TakeSpans(bool keep_tracing);

  // Fills in all but the lanes.
  void Describe(const Objects& objects, wire::JobDetail& detail) const;
  void Save(wire::SavedWorker& saved) const;
  void Restore(const wire::SavedWorker& saved);

  CommandStats write{"write"}, read{"read"}, copy{"copy"}, fill{"fill"}, migrate{"migrate"};
  CommandStats marker{.name = "marker", .typical_ns = 1};
  uint64_t bytes_to_device = 0;
  uint64_t bytes_from_device = 0;
  std::optional<std::string> last_build_error;
  wire::ClientState client;

 private:
  std::map<std::string, CommandStats> kernels_;
  bool tracing_ = false;
  wire::Spans spans_;
  size_t span_bytes_ = 0;
};

}  // namespace clutch::worker
