#include "daemon/worker/execution/pacer.h"

#include <algorithm>
#include <ranges>

namespace clutch::worker {
namespace {

// Past these, the worker reads no more requests.
constexpr size_t kMaxHeldCommands = 32'768;
constexpr size_t kMaxHeldBytes = size_t{32} << 20;

// Enough work in the driver to bridge the worker's naps.
constexpr uint64_t kPacedBacklogNs = 5'000'000;
// Until then, a kernel's time is a guess.
constexpr uint64_t kRunsToKnowAKernel = 4;
// A job keeps its turn over a pause that is shorter than a switch.
constexpr uint64_t kLingerNs = 150'000;
// After a wait for the turn, the program has gone to sleep and is slower to come back.
constexpr uint64_t kFirstLingerNs = 500'000;

size_t BytesOf(const wire::Request& request, std::span<const char> payload) {
  return request.ByteSizeLong() + payload.size();
}

absl::InlinedVector<uint64_t, 4> ObjectsOf(const wire::Command& command) {
  absl::InlinedVector<uint64_t, 4> ids;
  if (command.has_launch()) ids.push_back(command.launch().kernel());
  for (const wire::Position& position : command.after()) ids.push_back(position.lane());
  return ids;
}

}  // namespace

bool Pacer::full() const { return count_ >= kMaxHeldCommands || bytes_ >= kMaxHeldBytes; }

bool Pacer::HasEnough(const Lane& lane, const wire::Command& command) const {
  if (lane.expected_ns == 0 || hurried_) return false;
  const Kernel* kernel =
      command.has_launch() ? objects_.Find<Kernel>(command.launch().kernel()) : nullptr;
  if (kernel != nullptr && kernel->stats->count < kRunsToKnowAKernel) return true;
  return lane.expected_ns > kPacedBacklogNs &&
         lane.expected_ns -
                 std::min(NowNs() - lane.first_since_ns, lane.running.front().expected_ns) >
             kPacedBacklogNs;
}

bool Pacer::MayGo(const wire::Command& command, uint64_t place) const {
  if (command.has_launch()) {
    const auto users = users_.find(command.launch().kernel());
    if (users != users_.end() && users->second.submitted != place) return false;
  }
  for (const wire::Position& position : command.after()) {
    const Lane* other =
        lanes_.contains(position.lane()) ? objects_.Find<Lane>(position.lane()) : nullptr;
    if (other != nullptr && other->submitted < position.serial()) return false;
  }
  const Lane* lane = objects_.Find<Lane>(command.lane());
  if (lane == nullptr || command.has_marker()) return true;
  const StatusPage& status = daemon_.status();
  if (status.swapping_devices & lane->device->bit) return false;
  if (!Computes(command)) return true;
  return !(status.held_devices & lane->device->bit) &&
         !((status.paced_devices & lane->device->bit) && HasEnough(*lane, command));
}

bool Pacer::Hold(const wire::Request& request, std::span<const char> payload) {
  StatusPage& status = daemon_.status();
  if (empty() && (status.held_devices | status.paced_devices | status.swapping_devices) == 0)
    return false;
  if (!request.has_command()) {
    const auto users = users_.find(request.call().release());
    if (users == users_.end() || !request.call().has_release()) return false;
    users->second.release = request;
    return true;
  }
  const wire::Command& command = request.command();
  if (!lanes_.contains(command.lane()) && MayGo(command, UINT64_MAX)) return false;
  lanes_[command.lane()].push_back(
      {request,
       {payload.begin(), payload.end()},
       command.has_launch() ? users_[command.launch().kernel()].held : 0,
       next_sequence_++});
  for (const uint64_t id : ObjectsOf(command)) ++users_[id].held;
  bytes_ += BytesOf(request, payload);
  status.held_commands = ++count_;
  if (request.number() != 0) Hurry();
  return true;
}

bool Pacer::CanRelease() const {
  return std::ranges::any_of(lanes_, [this](const auto& lane) {
    return MayGo(lane.second.front().request.command(), lane.second.front().place);
  });
}

absl::StatusOr<bool> Pacer::Release(Submit submit) {
  // Bounded, since what is submitted must also be flushed.
  constexpr int kMaxFromALane = 256;
  if (empty()) return false;
  const size_t before = count_;
  for (auto& [lane, held] : lanes_) {
    for (int i = 0; i < kMaxFromALane && !held.empty(); ++i, held.pop_front()) {
      const auto& [request, payload, place, sequence] = held.front();
      if (!MayGo(request.command(), place)) break;
      RETURN_IF_ERROR(submit(request, payload));
      for (const uint64_t id : ObjectsOf(request.command())) {
        if (Users& users = users_.at(id); ++users.submitted != users.held) continue;
        if (const auto release = users_.extract(id).mapped().release)
          RETURN_IF_ERROR(submit(*release, {}));
      }
      bytes_ -= BytesOf(request, payload);
      --count_;
    }
  }
  if (count_ == before) return false;
  std::erase_if(lanes_, [](const auto& lane) { return lane.second.empty(); });
  hurried_ &= !empty();
  daemon_.status().held_commands = count_;
  return true;
}

std::vector<wire::SavedWorker::Unsubmitted> Pacer::TakeAll() {
  std::vector<Held> all;
  for (auto& [lane, held] : std::exchange(lanes_, {}))
    std::ranges::move(held, std::back_inserter(all));
  std::ranges::sort(all, {}, &Held::sequence);
  for (auto& [id, users] : std::exchange(users_, {})) {
    if (users.release) all.push_back({*std::move(users.release)});
  }
  std::vector<wire::SavedWorker::Unsubmitted> taken(all.size());
  for (auto [held, own] : std::views::zip(all, taken)) {
    *own.mutable_request() = std::move(held.request);
    own.set_payload(std::move(held.payload));
  }
  daemon_.status().held_commands = count_ = bytes_ = 0;
  hurried_ = false;
  return taken;
}

uint64_t Pacer::AwaitedDevices(bool for_computing) const {
  uint64_t devices = 0;
  for (const auto& [id, held] : lanes_) {
    const Lane* lane = objects_.Find<Lane>(id);
    if (lane != nullptr && (!for_computing || Computes(held.front().request.command())))
      devices |= lane->device->bit;
  }
  return devices;
}

void Pacer::Publish() {
  StatusPage& status = daemon_.status();
  const bool reports = status.reports_demand;
  const uint64_t computing = status.computing_devices;
  uint64_t wanted = computing | (AwaitedDevices(true) & ~status.swapping_devices);
  if (reports && (wanted_ & ~wanted) != 0 &&
      (!lingering() || NowNs() - idle_since_ns_ < (has_waited_ ? kFirstLingerNs : kLingerNs))) {
    if (!lingering()) idle_since_ns_ = NowNs();
    wanted |= wanted_;
  } else if (std::exchange(idle_since_ns_, 0) != 0) {
    has_waited_ = false;
  }
  const uint64_t stalled = wanted & status.held_devices & ~computing;
  const bool newly_stalled = (stalled & ~std::exchange(stalled_, stalled)) != 0;
  has_waited_ |= stalled != 0;
  const bool changed = std::exchange(wanted_, wanted) != wanted;
  if (changed) status.wanted_devices.store(wanted, std::memory_order_release);
  if (newly_stalled || (changed && reports)) daemon_.Wake();
}

}  // namespace clutch::worker
