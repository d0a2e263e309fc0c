#include "gpu-backend/amd/matching.h"

#include <algorithm>
#include <map>

namespace clutch::gpu::amd {
namespace {

// The cards that the device could be, by what its driver says of its PCI address.
std::vector<size_t> Candidates(std::span<const Node> cards, const InfoMap& info) {
  const auto bus_info = info.Find<cl_device_pci_bus_info_khr>(CL_DEVICE_PCI_BUS_INFO_KHR);
  const auto topology = info.Find<cl_device_topology_amd>(CL_DEVICE_TOPOLOGY_AMD);
  const auto fits = [&](const PciAddress& pci) {
    if (bus_info) {
      return pci == PciAddress{bus_info->pci_domain, bus_info->pci_bus, bus_info->pci_device,
                               bus_info->pci_function};
    }
    // ROCm gives no domain, and declares the bus as a signed char.
    return !topology || pci == PciAddress{pci.domain, static_cast<uint8_t>(topology->pcie.bus),
                                          static_cast<uint8_t>(topology->pcie.device),
                                          static_cast<uint8_t>(topology->pcie.function)};
  };
  std::vector<size_t> candidates;
  for (size_t i = 0; i < cards.size(); ++i) {
    if (fits(cards[i].pci)) candidates.push_back(i);
  }
  return candidates;
}

}  // namespace

bool IsAmdGpu(const InfoMap& device) {
  return device.Find<cl_uint>(CL_DEVICE_VENDOR_ID) == kVendorId &&
         (device.Find<cl_device_type>(CL_DEVICE_TYPE).value_or(0) & CL_DEVICE_TYPE_GPU);
}

bool IsRocm(const InfoMap& device) { return device.contains(CL_DEVICE_TOPOLOGY_AMD); }

std::vector<Match> MatchCards(std::span<const Node> cards, std::span<const Offer> offers) {
  // Devices of one platform that could be the same cards are told apart by their order, which is
  // sound only if there are as many devices as cards.
  std::map<std::pair<size_t, std::vector<size_t>>, std::vector<size_t>> groups;
  for (size_t i = 0; i < offers.size(); ++i) {
    if (!IsAmdGpu(offers[i].info)) continue;
    groups[{offers[i].platform, Candidates(cards, offers[i].info)}].push_back(i);
  }
  std::vector<Match> matches(offers.size());
  for (const auto& [key, members] : groups) {
    const std::vector<size_t>& candidates = key.second;
    if (candidates.size() != members.size()) continue;
    for (size_t i = 0; i < members.size(); ++i) matches[members[i]].card = candidates[i];
  }

  std::vector<bool> served(cards.size());
  for (const bool rocm : {true, false}) {
    for (size_t i = 0; i < offers.size(); ++i) {
      if (!matches[i].card || IsRocm(offers[i].info) != rocm) continue;
      matches[i].duplicate = served[*matches[i].card];
      served[*matches[i].card] = true;
    }
  }
  return matches;
}

}  // namespace clutch::gpu::amd
