// The sizes of a launch, and who decides whether they will do.
#pragma once

#include <optional>

#include "client/memory/box.h"
#include "client/platform/platform.h"
#include "client/program/signature.h"

namespace clutch::client {

// From this version on, a launch of no work-items is a marker.
inline constexpr int kEmptyLaunchVersion = 210;

struct WorkSizes {
  bool empty() const { return global[0] == 0 || global[1] == 0 || global[2] == 0; }
  bool even() const;
  Signature::LaunchShape shape() const { return {local.value_or(Sizes()), even(), empty()}; }

  // Refuses what every driver refuses, and fills in a local size that the kernel requires.
  void Check(const Device& device, const Signature::OnDevice& kernel);
  // Whether every driver takes them, or this one has taken their shape.
  bool AreSureToWork(const Signature::OnDevice& kernel) const;

  cl_uint dimensions = 1;
  Sizes global = {1, 1, 1};
  std::optional<Sizes> local;
  std::optional<Sizes> offset;
};

}  // namespace clutch::client
