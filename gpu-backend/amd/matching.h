// Decides which card each of the drivers' devices is.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "gpu-backend/amd/card.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::gpu::amd {

struct Offer {
  // Devices of one platform have the same number, and come in its order.
  size_t platform = 0;
  InfoMap info;
};

struct Match {
  // An index into the cards. Absent for other vendors' devices, and where it cannot be told.
  std::optional<size_t> card;
  // A better driver offers the same card.
  bool duplicate = false;
  // The device is one of several that the card is divided into.
  bool partition = false;
};

bool IsAmdGpu(const InfoMap& device);

// The least is the best: ROCm's, and then the latest OpenCL, which puts Rusticl before Clover.
using DriverRank = std::pair<bool, int>;
DriverRank RankOf(const InfoMap& device);

// One match for each offer. `cards` are in the order of FindNodes().
std::vector<Match> MatchCards(std::span<const Node> cards, std::span<const Offer> offers);

}  // namespace clutch::gpu::amd
