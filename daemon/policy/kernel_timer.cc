#include "daemon/policy/kernel_timer.h"

#include <algorithm>
#include <utility>

namespace clutch::daemon {
namespace {

constexpr uint64_t kLongestBuildNs = std::chrono::nanoseconds(std::chrono::minutes(30)).count();
constexpr uint64_t kSilenceMarginNs = 500'000'000;
constexpr uint64_t kCheckpointsInALimit = 64;

uint64_t OwnNs(const KernelTimer::Sample& sample) {
  return static_cast<uint64_t>(static_cast<double>(sample.elapsed_ns) * sample.share);
}

}  // namespace

bool KernelTimer::Overran(const Sample& sample, std::chrono::nanoseconds limit) {
  const bool command = CommandOverran(sample, limit.count());
  return SilenceOverran(sample, limit.count()) || command;
}

bool KernelTimer::CommandOverran(const Sample& sample, uint64_t limit_ns) {
  own_ns_ += OwnNs(sample);
  if (checkpoints_.empty() ||
      own_ns_ - checkpoints_.back().own_ns > limit_ns / kCheckpointsInALimit)
    checkpoints_.push_back({sample.now_ns, own_ns_});
  const auto too_old = [&](const Checkpoint& at) { return own_ns_ - at.own_ns > limit_ns; };
  while (checkpoints_.size() > 1 && too_old(checkpoints_[1])) checkpoints_.pop_front();
  return sample.running_since_ns != 0 && too_old(checkpoints_.front()) &&
         sample.running_since_ns <= checkpoints_.front().time_ns;
}

// On a CPU device a kernel can overwrite the status page. It cannot hide the processor time that it
// takes while no command ends.
bool KernelTimer::SilenceOverran(const Sample& sample, uint64_t limit_ns) {
  const bool progressed = std::exchange(progress_, sample.progress) != sample.progress;
  has_worked_ |= progressed;
  const uint64_t own_ns = OwnNs(sample);
  if (progressed || sample.processor_ns < own_ns / 20) {
    silent_ns_ = compiling_ns_ = 0;
  } else {
    (sample.compiling || !has_worked_ ? compiling_ns_ : silent_ns_) += own_ns;
  }
  return silent_ns_ > limit_ns + kSilenceMarginNs ||
         compiling_ns_ > std::max(limit_ns, kLongestBuildNs);
}

}  // namespace clutch::daemon
