#include "client/program/work_sizes.h"

#include <algorithm>

namespace clutch::client {

bool WorkSizes::even() const {
  return !local || std::ranges::equal(global, *local,
                                      [](size_t all, size_t group) { return all % group == 0; });
}

void WorkSizes::Check(const Device& device, const Signature::OnDevice& kernel) {
  const bool is_required = kernel.required_size[0] != 0;
  if (is_required && !local && device.version >= 300)
    std::copy_n(kernel.required_size.begin(), dimensions, local.emplace(Sizes{1, 1, 1}).begin());
  for (size_t axis = 0; axis < dimensions; ++axis) {
    Require(!offset || (*offset)[axis] <= SIZE_MAX - global[axis], CL_INVALID_GLOBAL_OFFSET);
    if (!local) continue;
    const size_t group = (*local)[axis];
    Require(!is_required || group == kernel.required_size[axis], CL_INVALID_WORK_GROUP_SIZE);
    Require(group <= std::max(device.max_work_item_sizes[axis], kernel.required_size[axis]),
            CL_INVALID_WORK_ITEM_SIZE);
    Require(group != 0, CL_INVALID_WORK_GROUP_SIZE);
  }
  if (!local) return;
  // As its largest group ROCm reports the one that it prefers, and NVIDIA's does so for kernels.
  Require(Volume(*local) <= std::max({device.max_work_group_size, device.max_work_item_sizes[0],
                                      kernel.max_work_group_size}),
          CL_INVALID_WORK_GROUP_SIZE);
  Require(even() || device.info.Find<cl_bool>(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != CL_FALSE,
          CL_INVALID_WORK_GROUP_SIZE);
}

bool WorkSizes::AreSureToWork(const Signature::OnDevice& kernel) const {
  for (size_t axis = 0; axis < dimensions; ++axis) {
    // Past this, drivers have limits that they do not report.
    if (global[axis] + (offset ? (*offset)[axis] : 0) > UINT32_MAX) return false;
  }
  const bool as_required = kernel.required_size[0] == 0 || local == kernel.required_size;
  return (as_required && !empty() && even() &&
          (!local || Volume(*local) <= kernel.max_work_group_size)) ||
         kernel.tried.contains(shape());
}

}  // namespace clutch::client
