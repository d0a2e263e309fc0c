// What a kernel takes, found without calls that no application would make.
#pragma once

#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// It may leave null arguments in the kernel.
absl::Status DescribeKernel(cl_kernel kernel, const std::vector<const Device*>& devices,
                            int version, wire::KernelSignature& signature);

void AddTo(wire::Info& info, const InfoMap& values);

}  // namespace clutch::worker
