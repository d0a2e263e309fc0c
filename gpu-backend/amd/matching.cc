#include "gpu-backend/amd/matching.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace clutch::gpu::amd {
namespace {

bool HasAddress(const InfoMap& info) {
  return info.contains(CL_DEVICE_PCI_BUS_INFO_KHR) || info.contains(CL_DEVICE_TOPOLOGY_AMD);
}

// The cards that the device could be, by what its driver says of its PCI address.
std::vector<size_t> Candidates(std::span<const Node> cards, const InfoMap& info) {
  const auto bus_info = info.Find<cl_device_pci_bus_info_khr>(CL_DEVICE_PCI_BUS_INFO_KHR);
  const auto topology = info.Find<cl_device_topology_amd>(CL_DEVICE_TOPOLOGY_AMD);
  const auto claimed = [&](const PciAddress& card) -> PciAddress {
    if (bus_info)
      return {bus_info->pci_domain, bus_info->pci_bus, bus_info->pci_device,
              bus_info->pci_function};
    if (!topology) return card;
    // ROCm gives no domain, and declares the bus as a signed char.
    return {card.domain, static_cast<uint8_t>(topology->pcie.bus),
            static_cast<uint8_t>(topology->pcie.device),
            static_cast<uint8_t>(topology->pcie.function)};
  };
  std::vector<size_t> candidates;
  // KFD puts a partition's number in the place of the function.
  for (const bool as_partition : {false, true}) {
    for (size_t i = 0; i < cards.size(); ++i) {
      PciAddress address = claimed(cards[i].pci);
      if (as_partition) address.function = cards[i].pci.function;
      if (address == cards[i].pci) candidates.push_back(i);
    }
    if (!candidates.empty()) break;
  }
  return candidates;
}

}  // namespace

bool IsAmdGpu(const InfoMap& device) {
  return device.Find<cl_uint>(CL_DEVICE_VENDOR_ID) == kVendorId &&
         (device.Find<cl_device_type>(CL_DEVICE_TYPE).value_or(0) & CL_DEVICE_TYPE_GPU);
}

DriverRank RankOf(const InfoMap& device) {
  return {!device.contains(CL_DEVICE_TOPOLOGY_AMD),
          -ParseOpenClVersion(device.Text(CL_DEVICE_VERSION))};
}

std::vector<Match> MatchCards(std::span<const Node> cards, std::span<const Offer> offers) {
  // Devices of one platform that could be the same cards are told apart by their order, which is
  // sound only if each card has as many.
  std::map<std::pair<size_t, std::vector<size_t>>, std::vector<size_t>> groups;
  for (size_t i = 0; i < offers.size(); ++i) {
    if (!IsAmdGpu(offers[i].info)) continue;
    groups[{offers[i].platform, Candidates(cards, offers[i].info)}].push_back(i);
  }
  std::vector<Match> matches(offers.size());
  for (const auto& [key, members] : groups) {
    const std::vector<size_t>& candidates = key.second;
    if (candidates.empty() || members.size() % candidates.size() != 0) continue;
    const size_t each = members.size() / candidates.size();
    if (each > 1 && !HasAddress(offers[members.front()].info)) continue;
    for (size_t i = 0; i < members.size(); ++i)
      matches[members[i]] = {.card = candidates[i / each], .partition = each > 1};
  }

  std::vector<size_t> best_first(offers.size());
  std::iota(best_first.begin(), best_first.end(), 0);
  std::ranges::stable_sort(best_first, {}, [&](size_t i) { return RankOf(offers[i].info); });
  std::map<size_t, size_t> platform_of_card;
  for (const size_t i : best_first) {
    if (!matches[i].card) continue;
    const size_t serving =
        platform_of_card.emplace(*matches[i].card, offers[i].platform).first->second;
    matches[i].duplicate = serving != offers[i].platform;
  }
  return matches;
}

}  // namespace clutch::gpu::amd
