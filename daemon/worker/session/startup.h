// What a worker does before it has a job.
#pragma once

#include "daemon/worker/abi/control.pb.h"
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// Enters the sandbox, and points the drivers at their folders.
absl::Status PrepareProcess(const wire::WorkerSetup& setup);

absl::StatusOr<wire::Catalog> DescribeDriver(const std::string& library, bool probes_turns);
absl::StatusOr<std::vector<Device>> LoadDevices(const wire::WorkerSetup& setup);
// The devices under the ids that the job's client knows.
std::vector<Device> AsAssigned(std::vector<Device> loaded, const wire::Assignment& assignment);

// Pays the driver's one-time costs now. Stops early once `control` has a message.
void WarmUp(Device& device, int control);

}  // namespace clutch::worker
