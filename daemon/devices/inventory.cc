#include "daemon/devices/inventory.h"

#include <future>

#include "daemon/devices/sandbox_plan.h"
#include "gpu-backend/amd/matching.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

namespace amd = gpu::amd;
using namespace std::chrono_literals;

constexpr auto kProbeTimeout = 60s;

absl::StatusOr<wire::Catalog> RunUntilReady(Launcher& launcher, wire::WorkerSetup setup) {
  ASSIGN_OR_RETURN(const auto worker, launcher.Launch(std::move(setup), ""));
  absl::StatusOr<wire::FromWorker> answer = worker->Receive(kProbeTimeout);
  if (absl::IsAborted(answer.status()) && AwaitReadable(worker->pidfd(), kProbeTimeout)) {
    const std::string end = worker->DescribeEnd();
    return worker->failed_to_enter_namespaces() ? absl::PermissionDeniedError(end)
                                                : absl::InternalError(end);
  }
  RETURN_IF_ERROR(answer.status());
  if (answer->has_sandbox_failure()) return absl::PermissionDeniedError(answer->sandbox_failure());
  if (!answer->has_ready()) return absl::InternalError(answer->fatal());
  return std::move(*answer->mutable_ready());
}

absl::StatusOr<wire::Catalog> Probe(Launcher& launcher, const std::string& library,
                                    Admitted admitted, bool probes_turns) {
  wire::WorkerSetup setup;
  setup.set_probes_turns(probes_turns);
  setup.set_probe(library);
  admitted.libraries = {library};
  *setup.mutable_sandbox() = PlanSandbox(admitted);
  return RunUntilReady(launcher, std::move(setup));
}

std::vector<gpu::Node> NodesOf(const std::vector<gpu::CardInfo>& cards) {
  std::vector<gpu::Node> nodes;
  nodes.reserve(cards.size());
  for (const gpu::CardInfo& card : cards) nodes.push_back(card.node);
  return nodes;
}

// One device of one driver.
struct Candidate {
  size_t library;
  uint32_t position;
  const wire::Platform* platform;
  const wire::Device* device;
  amd::Offer offer;
  amd::Match match;
  std::string node;
  std::vector<std::string> earlier_nodes;
  uint32_t driver_count = 0;

  cl_device_type type() const { return offer.info.Get<cl_device_type>(CL_DEVICE_TYPE); }
  // AMD's GPUs come first, then other GPUs.
  std::pair<int, amd::DriverRank> rank() const {
    if (amd::IsAmdGpu(offer.info)) return {0, amd::RankOf(offer.info)};
    return {type() & CL_DEVICE_TYPE_GPU ? 1 : 2, {}};
  }
};

ServedDevice Summarize(const Candidate& candidate, const std::vector<gpu::CardInfo>& cards) {
  const InfoMap& info = candidate.offer.info;
  ServedDevice served = {.is_cpu = (candidate.type() & CL_DEVICE_TYPE_CPU) != 0};
  served.node = candidate.node;
  served.earlier_nodes = candidate.earlier_nodes;
  wire::DeviceSummary& summary = served.summary;
  summary.set_name(Printable(info.Text(CL_DEVICE_NAME)));
  summary.set_type(served.is_cpu                           ? "cpu"
                   : candidate.type() & CL_DEVICE_TYPE_GPU ? "gpu"
                                                           : "accelerator");
  summary.set_driver(
      absl::StrCat(Printable(InfoMap(candidate.platform->info()).Text(CL_PLATFORM_NAME)), " ",
                   Printable(info.Text(CL_DRIVER_VERSION))));
  summary.set_version(Printable(info.Text(CL_DEVICE_VERSION)));
  summary.set_compute_units(info.Get<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS));
  served.capacity = info.Get<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
  summary.set_memory_bytes(served.capacity);
  summary.set_shares_host_memory(candidate.device->shares_host_memory());
  if (!candidate.match.card) return served;

  const gpu::CardInfo& card = cards[*candidate.match.card];
  served.card = card.node.pci;
  summary.set_name(Printable(card.name));
  summary.set_pci_address(card.node.pci.ToString());
  summary.set_render_node(card.node.path);
  summary.set_family(card.family);
  summary.set_integrated(card.integrated);
  summary.set_gtt_bytes(card.gtt_bytes);
  if (candidate.match.partition) return served;
  summary.set_compute_units(card.compute_units);
  summary.set_memory_bytes(card.vram_bytes);
  return served;
}

std::vector<Candidate> ChooseDevices(const Probes& probes, const std::vector<gpu::Node>& nodes) {
  std::vector<Candidate> candidates;
  std::vector<amd::Offer> offers;
  size_t platform_number = 0;
  for (size_t library = 0; library < probes.size(); ++library) {
    uint32_t position = 0;
    for (const wire::Platform& platform : probes[library].catalog().platforms()) {
      for (const wire::Device& device : platform.devices()) {
        offers.push_back({platform_number, InfoMap(device.info())});
        candidates.push_back({library, position++, &platform, &device, offers.back()});
      }
      ++platform_number;
    }
  }
  const std::vector<amd::Match> matches = amd::MatchCards(nodes, offers);
  for (size_t i = 0; i < candidates.size(); ++i) {
    Candidate& candidate = candidates[i];
    const amd::Match& match = candidate.match = matches[i];
    // Which node a partition has is not known.
    if (!match.partition)
      candidate.node = match.card ? nodes[*match.card].path : NodeOf(candidate.offer.info);
    candidate.driver_count = std::ranges::count(candidates, candidate.library, &Candidate::library);
    for (size_t earlier = i - candidate.position; earlier < i; ++earlier)
      candidate.earlier_nodes.push_back(candidates[earlier].node);
  }
  std::erase_if(candidates, [](const Candidate& candidate) { return candidate.match.duplicate; });
  std::ranges::stable_sort(candidates, {}, &Candidate::rank);
  return candidates;
}

std::string PlaceOf(const ServedDevice& device) {
  if (device.card) return device.card->ToString();
  return device.node.empty() ? device.summary.type()
                             : std::filesystem::path(device.node).filename().string();
}

// 0 if all ids are taken.
uint64_t AssignId(const std::string& name, DeviceNames& names) {
  const size_t index = std::ranges::find(names, name) - names.begin();
  if (index == worker::kMaxDevices) return 0;
  if (index == names.size()) names.push_back(name);
  return index + 1;
}

uint64_t FingerprintOf(const Inventory& inventory) {
  std::string identity;
  for (uint64_t id = 1; id <= inventory.names.size(); ++id) {
    if (const ServedDevice* device = inventory.Find(id))
      absl::StrAppend(&identity, device->summary.name(), device->summary.driver(),
                      device->summary.pci_address());
    identity += '\n';
  }
  return std::hash<std::string>()(identity);
}

uint64_t IdOfDevice(const ServedDevice& device) { return device.summary.id(); }

}  // namespace

wire::WorkerSetup Inventory::SetupFor(uint64_t allowed) const {
  const auto is_allowed = [&](const ServedDevice& device) {
    return (allowed & worker::BitOf(device.summary.id())) != 0;
  };
  std::set<std::string> left_out;
  for (const ServedDevice& device : devices) {
    if (!is_allowed(device) && !device.node.empty()) left_out.insert(device.node);
  }
  for (const ServedDevice& device : devices) {
    if (is_allowed(device)) left_out.erase(device.node);
  }
  const auto is_left_out = [&](const std::string& node) { return left_out.contains(node); };
  wire::WorkerSetup own = setup;
  auto& nodes = *own.mutable_sandbox()->mutable_device_nodes();
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_left_out), nodes.end());
  for (const ServedDevice& device : devices) {
    wire::WorkerSetup::Device& wanted = *own.mutable_devices(device.summary.id() - 1);
    wanted.set_hidden(!is_allowed(device));
    wanted.set_unreachable_before(std::ranges::count_if(device.earlier_nodes, is_left_out));
  }
  return own;
}

const ServedDevice* Inventory::Find(uint64_t id) const {
  const auto found = std::ranges::find(devices, id, IdOfDevice);
  return found != devices.end() ? &*found : nullptr;
}

OfferedDevices Inventory::OfferedToPods() const {
  const auto is_cpu = [](const std::string& name) { return name.starts_with("cpu-"); };
  const bool had_gpu = !card_problems.empty() || !std::ranges::all_of(names, is_cpu);
  OfferedDevices offered;
  for (const ServedDevice& device : devices) {
    const uint64_t id = device.summary.id();
    if (!device.is_cpu || !had_gpu) offered[names[id - 1]] = {id, device.capacity / kPodUnitBytes};
  }
  return offered;
}

absl::Status TryWorker(Launcher& launcher, const Inventory& inventory) {
  return RunUntilReady(launcher, inventory.SetupFor(UINT64_MAX)).status();
}

absl::StatusOr<Probes> ProbeDrivers(Launcher& launcher, const std::vector<std::string>& libraries,
                                    const std::vector<gpu::CardInfo>& cards,
                                    std::optional<bool> turns) {
  using enum gpu::KernelInterface;
  const Admitted everything = {{}, NodesOf(cards), {kRenderNode, kAmdCompute, kNvidia}};
  std::vector<std::future<absl::StatusOr<wire::Catalog>>> running;
  running.reserve(libraries.size());
  for (const std::string& library : libraries) {
    running.push_back(
        std::async(std::launch::async, Probe, std::ref(launcher), library, everything, !turns));
  }
  Probes probes(libraries.size());
  for (size_t i = 0; i < libraries.size(); ++i) {
    const absl::StatusOr<wire::Catalog> catalog = running[i].get();
    if (absl::IsPermissionDenied(catalog.status())) return catalog.status();
    probes[i].set_library(libraries[i]);
    *probes[i].mutable_catalog() = catalog.value_or(wire::Catalog());
    if (!catalog.ok()) probes[i].set_failure(Message(catalog.status()));
  }
  return probes;
}

Inventory TakeInventory(Probes probes, const std::vector<gpu::CardInfo>& cards,
                        std::optional<bool> turns, DeviceNames earlier) {
  const std::vector<gpu::Node> nodes = NodesOf(cards);
  Inventory inventory = {.probes = std::move(probes), .names = std::move(earlier)};
  for (const wire::Probe& probe : inventory.probes) {
    if (!probe.has_failure()) continue;
    inventory.problems.push_back(Printable(
        absl::StrCat("the driver ", probe.library(), " does not load: ", probe.failure()), 1024));
  }

  Admitted admitted;
  std::vector<bool> card_served(cards.size());
  bool unmatched_amd_gpu = false;
  std::map<const wire::Platform*, wire::Platform*> platforms;
  std::map<std::string, int> count_by_place;
  for (const Candidate& candidate : ChooseDevices(inventory.probes, nodes)) {
    ServedDevice served = Summarize(candidate, cards);
    const std::string place = PlaceOf(served);
    const uint64_t id =
        AssignId(absl::StrCat(place, "-", ++count_by_place[place]), inventory.names);
    if (id == 0) continue;
    wire::Platform*& platform = platforms[candidate.platform];
    if (platform == nullptr)
      *(platform = inventory.catalog.add_platforms())->mutable_info() = candidate.platform->info();
    wire::Device& device = *platform->add_devices() = *candidate.device;
    device.set_id(id);
    served.summary.set_id(id);
    served.summary.set_takes_turns(!served.is_cpu && turns.value_or(device.takes_turns()));
    while (std::cmp_less(inventory.setup.devices_size(), id))
      inventory.setup.add_devices()->set_hidden(true);
    wire::WorkerSetup::Device& wanted = *inventory.setup.mutable_devices(id - 1);
    wanted.set_library(
        admitted.libraries.emplace_back(inventory.probes[candidate.library].library()));
    wanted.set_position(candidate.position);
    wanted.set_driver_count(candidate.driver_count);
    wanted.set_discrete(served.discrete());
    inventory.devices.push_back(std::move(served));

    if (candidate.match.card) card_served[*candidate.match.card] = true;
    unmatched_amd_gpu |= amd::IsAmdGpu(candidate.offer.info) && !candidate.match.card;
    admitted.interfaces.insert(
        gpu::QuirksOf(InfoMap(platform->info()), candidate.offer.info).kernel_interface);
  }
  for (size_t i = 0; i < cards.size(); ++i) {
    if (card_served[i] || unmatched_amd_gpu) {
      admitted.amd_cards.push_back(nodes[i]);
      // KFD holds its cards for as long as a process that has opened it lives.
      inventory.keeps_a_card_awake |=
          cards[i].can_sleep && admitted.interfaces.contains(gpu::KernelInterface::kAmdCompute);
    } else {
      inventory.card_problems.push_back(absl::StrCat(
          Printable(cards[i].name), " at ", nodes[i].pci.ToString(),
          " has no OpenCL driver: install Mesa's (mesa-opencl-icd), or ROCm's from AMD"));
    }
  }
  std::ranges::sort(inventory.devices, {}, IdOfDevice);
  inventory.catalog.set_fingerprint(FingerprintOf(inventory));
  *inventory.setup.mutable_sandbox() = PlanSandbox(admitted);
  return inventory;
}

}  // namespace clutch::daemon
