#include "daemon/worker/objects/journal.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace clutch::worker {
namespace {

// Whether nothing of an earlier step of the program is left after the build.
bool Supersedes(const wire::Build& build, const Journal::Step& earlier) {
  wire::Call call;
  return earlier.kind == wire::Call::kBuild && call.ParseFromString(earlier.call) &&
         call.build().step() != wire::Build::LINK &&
         std::ranges::equal(call.build().devices(), build.devices());
}

}  // namespace

void Journal::Need(Step& step, uint64_t id) const {
  if (const auto found = histories_.find(id); found != histories_.end())
    step.needs.insert(step.needs.end(), found->second.begin(), found->second.end());
}

Journal::Step& Journal::Add(const wire::Call& call, uint64_t id,
                            std::initializer_list<uint64_t> needed) {
  auto step =
      std::make_shared<Step>(next_sequence_++, call.body_case(), call.SerializeAsString(), id);
  for (const uint64_t other : needed) Need(*step, other);
  return *histories_[id].emplace_back(std::move(step));
}

void Journal::RecordBuild(const wire::Call& call) {
  const wire::Build& build = call.build();
  History& history = histories_[build.program()];
  history.erase(std::ranges::remove_if(
                    history, [&](const auto& earlier) { return Supersedes(build, *earlier); })
                    .begin(),
                history.end());
  Step& step = Add(call, build.program(), {build.context()});
  for (const uint64_t input : build.inputs()) Need(step, input);
}

void Journal::Record(const wire::Call& call, const wire::Answer& answer, std::vector<Fd> files) {
  const auto add = [&](const auto& creation, auto... needed) {
    Add(call, creation.id(), {creation.context(), needed...});
  };
  switch (call.body_case()) {
    case wire::Call::kRelease:
      histories_.erase(call.release());
      break;
    case wire::Call::kCreateBuffer: {
      const wire::CreateBuffer& buffer = call.create_buffer();
      add(buffer, buffer.has_parent() ? buffer.parent().id() : buffer.region().id());
      break;
    }
    case wire::Call::kCreateImage:
      add(call.create_image(), call.create_image().parent(), call.create_image().region().id());
      break;
    case wire::Call::kCreateLane:
      add(call.create_lane());
      break;
    case wire::Call::kCreateSampler:
      add(call.create_sampler());
      break;
    case wire::Call::kCreateProgram:
      add(call.create_program());
      break;
    case wire::Call::kCreateKernel:
      Add(call, call.create_kernel().id(), {call.create_kernel().program()});
      break;
    case wire::Call::kSpecialize:
      Add(call, call.specialize().program(), {});
      break;
    case wire::Call::kBuild:
      RecordBuild(call);
      break;
    case wire::Call::kCreateContext: {
      Step& step = Add(call, call.create_context().id(), {});
      for (const uint64_t device : call.create_context().devices()) Need(step, device);
      break;
    }
    case wire::Call::kCreateRegion: {
      Step& step = Add(call, call.create_region().id(), {call.create_region().pin_for()});
      step.files_key = call.create_region().files();
      if (std::ranges::all_of(files, HasDescriptorsToSpare)) step.files = std::move(files);
      break;
    }
    case wire::Call::kPartitionDevice: {
      const wire::PartitionDevice& partition = call.partition_device();
      const uint64_t count = answer.sub_devices().devices_size();
      if (count == 0) break;
      Add(call, partition.first_id(), {partition.device()}).id_count = count;
      const History made = histories_.at(partition.first_id());
      for (uint64_t i = 1; i < count; ++i) histories_[partition.first_id() + i] = made;
      break;
    }
    default:
      break;
  }
}

void Journal::NoteFailedBuild(uint64_t program) {
  if (const auto found = histories_.find(program); found != histories_.end())
    found->second.back()->failed = true;
}

std::vector<const Journal::Step*> Journal::Steps() const {
  std::vector<const Step*> steps;
  absl::flat_hash_set<const Step*> seen;
  const auto add = [&](const History& history) {
    for (const auto& step : history) {
      if (seen.insert(step.get()).second) steps.push_back(step.get());
    }
  };
  for (const auto& [id, history] : histories_) add(history);
  for (size_t next = 0; next < steps.size();) add(steps[next++]->needs);
  std::ranges::sort(steps, {}, &Step::sequence);
  return steps;
}

}  // namespace clutch::worker
