#include <gtest/gtest.h>

#include <fstream>

#include "gpu-backend/amd/matching.h"
#include "gpu-backend/amd/process_memory.h"

namespace clutch::gpu::amd {
namespace {

template <typename Value>
std::string BytesOf(Value value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Offer Mesa() {
  Offer offer;
  offer.info.Set(CL_DEVICE_VENDOR_ID, kVendorId);
  offer.info.Set<cl_device_type>(CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU);
  return offer;
}

Offer Rocm(uint8_t bus, cl_char function = 0) {
  Offer offer = {1, Mesa().info};
  cl_device_topology_amd topology = {};
  topology.pcie.bus = static_cast<cl_char>(bus);
  topology.pcie.function = function;
  offer.info[CL_DEVICE_TOPOLOGY_AMD] = BytesOf(topology);
  return offer;
}

// For each offer: its card's index, "-" for none, and "x" after a duplicate.
std::string Matched(const std::vector<Node>& cards, const std::vector<Offer>& offers) {
  std::string text;
  for (const Match& match : MatchCards(cards, offers))
    text += (match.card ? std::to_string(*match.card) : "-") + (match.duplicate ? "x " : " ");
  return text;
}

TEST(Matching, TellsIdenticalCardsApartAndPrefersRocm) {
  const std::vector<Node> cards = {{"a", {0, 0x03}}, {"b", {0, 0xe3}}};
  EXPECT_EQ(Matched(cards, {Rocm(0xe3), Rocm(0x03)}), "1 0 ");
  EXPECT_EQ(Matched(cards, {Mesa(), Mesa()}), "0 1 ");
  EXPECT_EQ(Matched(cards, {Mesa(), Mesa(), Rocm(0xe3)}), "0 1x 1 ");
  EXPECT_EQ(Matched(cards, {Mesa(), Rocm(0x77), Offer()}), "- - - ");
}

TEST(Matching, UsesTheDomainWhereTheDriverGivesIt) {
  const std::vector<Node> cards = {{"a", {0, 3}}, {"b", {1, 3}}};
  Offer precise = Mesa();
  precise.info[CL_DEVICE_PCI_BUS_INFO_KHR] = BytesOf(cl_device_pci_bus_info_khr{1, 3, 0, 0});
  EXPECT_EQ(Matched(cards, {precise}), "1 ");
  EXPECT_EQ(Matched(cards, {Rocm(3), Rocm(3)}), "0 1 ");
}

TEST(Matching, PrefersRusticlToClover) {
  Offer clover = Mesa();
  clover.info[CL_DEVICE_VERSION] = "OpenCL 1.1 Mesa";
  Offer rusticl = {2, clover.info};
  rusticl.info[CL_DEVICE_VERSION] = "OpenCL 3.0 ";
  EXPECT_EQ(Matched({{"a", {0, 3}}}, {clover, rusticl}), "0x 0 ");
  EXPECT_EQ(Matched({{"a", {0, 3}}}, {clover, rusticl, Rocm(3)}), "0x 0x 0 ");
}

TEST(Matching, GivesACardAllItsPartitions) {
  EXPECT_EQ(Matched({{"a", {0, 3}}}, {Rocm(3, 0), Rocm(3, 1), Rocm(3, 2), Mesa()}), "0 0 0 0x ");
  EXPECT_EQ(
      Matched({{"a", {0, 3}}, {"b", {1, 3}}}, {Rocm(3, 0), Rocm(3, 1), Rocm(3, 0), Rocm(3, 1)}),
      "0 0 1 1 ");
  // Virtual functions are cards of their own.
  EXPECT_EQ(Matched({{"a", {0, 3, 0, 0}}, {"b", {0, 3, 0, 1}}}, {Rocm(3, 1), Rocm(3, 0)}), "1 0 ");
}

TEST(ProcessMemory, CountsEachClientOnceAndTakesKfdsFigureIfLarger) {
  const std::filesystem::path root = testing::TempDir() + "/root";
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/7/fdinfo/0", "pos:\t0\n");
  EXPECT_EQ(DeviceMemoryOf(7, root), std::nullopt);
  const std::string client = "drm-driver:\tamdgpu\ndrm-pdev:\t0000:03:00.0\ndrm-client-id:\t";
  write("proc/7/fdinfo/3", client + "5\ndrm-memory-vram:\t2048 KiB\ndrm-memory-gtt: \t1024 KiB\n");
  write("proc/7/fdinfo/4", client + "5\ndrm-memory-vram:\t2048 KiB\ndrm-memory-gtt: \t1024 KiB\n");
  write("proc/7/fdinfo/5", client + "6\ndrm-resident-vram:\t4 MiB\ndrm-memory-vram:\t4096 KiB\n");
  EXPECT_EQ(DeviceMemoryOf(7, root), 7U << 20);
  write("sys/class/kfd/kfd/proc/7/vram_1234", "9000000\n");
  EXPECT_EQ(DeviceMemoryOf(7, root), 9'000'000U);
}

}  // namespace
}  // namespace clutch::gpu::amd
