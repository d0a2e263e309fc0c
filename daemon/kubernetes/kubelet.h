// The daemon's calls to the kubelet, whose root folder each of these takes.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "daemon/kubernetes/device_plugin.pb.h"
#include "daemon/kubernetes/pod_resources.pb.h"
#include "daemon/kubernetes/units.h"
#include "proto/protocol.h"

namespace clutch::daemon {

std::filesystem::path PluginSocket(const std::filesystem::path& kubelet);
absl::Status RegisterPlugin(const std::filesystem::path& kubelet, const v1beta1::Options& options);
// The pod that has any of these units.
absl::StatusOr<v1::PodList::Pod> FindHolder(const std::filesystem::path& kubelet,
                                            const UnitNames& units);

}  // namespace clutch::daemon
