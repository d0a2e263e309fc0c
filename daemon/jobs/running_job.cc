#include "daemon/jobs/running_job.h"

#include "daemon/jobs/job.h"
#include "gpu-backend/amd/process_memory.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::milliseconds kErrandLookPeriod{50};

std::atomic<uint64_t> next_serial = 1;

}  // namespace

RunningJob::RunningJob(std::shared_ptr<Job> job, std::unique_ptr<WorkerProcess> worker,
                       std::shared_ptr<const Inventory> inventory)
    : owner(std::move(job)),
      terms(owner->terms),
      inventory(std::move(inventory)),
      serial(next_serial++),
      worker_(std::move(worker)) {
  status().rationed = true;
}

void RunningJob::Inherit(const wire::Handover::Worker& from) {
  worker_ready_ = from.ready();
  memory_limited_ = from.has_reserved_bytes();
  reserved_bytes = from.reserved_bytes();
  active_ns = from.active_ns();
  // In case it is, so that the arbiter continues it.
  stopped = true;
}

void RunningJob::Bequeath(wire::Handover::Worker& to) const {
  worker_->Bequeath(to);
  to.set_ready(worker_ready_);
  if (memory_limited_) to.set_reserved_bytes(reserved_bytes);
  to.set_active_ns(active_ns);
}

void RunningJob::Apply(const Settings& settings) {
  const Quota quota = settings.QuotaOf(terms.caller);
  status().drained_devices = settings.drained_devices.load();
  status().has_timeout = quota.kernel_timeout.has_value();
  status().memory_limited = quota.memory.has_value();
  const bool was_limited = memory_limited_.exchange(quota.memory.has_value());
  if (!quota.memory) reserved_bytes = 0;
  if (!quota.memory || was_limited || !worker_ready_) return;
  // A quota has come for a running job, which had to ask for nothing so far. Its claim counts this
  // once, and beyond the quota only as far as the kernel bears it out.
  const uint64_t measured = MeasuredBytes(Measure(true));
  reserved_bytes = std::min<uint64_t>(status().memory_bytes, std::max(*quota.memory, measured));
}

void RunningJob::End(const std::string& reason) {
  const std::string shown = Printable(reason.empty() ? "unknown" : reason, 1024);
  {
    const MutexLock lock(mutex_);
    if (end_reason_) return;
    end_reason_ = shown;
    changed_.notify_all();
  }
  worker_->Signal(SIGKILL);
  if (owner->running().get() == this) owner->End(shown);
}

std::optional<std::string> RunningJob::end_reason() const {
  const MutexLock lock(mutex_);
  return end_reason_;
}

bool RunningJob::ending() const { return end_reason() || owner->ending(); }

void RunningJob::Hear(const Hooks& hooks) {
  std::vector<Fd> fds;
  absl::StatusOr<wire::FromWorker> message = worker_->Receive({}, &fds);
  if (absl::IsDataLoss(message.status())) End(Message(message.status()));
  worker_speaks_ = message.ok();
  if (!worker_speaks_) return;
  switch (message->body_case()) {
    case wire::FromWorker::kReady:
      worker_ready_ = true;
      break;
    case wire::FromWorker::kFatal:
      End(message->fatal());
      break;
    case wire::FromWorker::kSandboxFailure:
      End("its sandbox could not be set up: " + message->sandbox_failure());
      break;
    case wire::FromWorker::kWake:
      hooks.review();
      break;
    case wire::FromWorker::kReserve:
    case wire::FromWorker::kAskQuotaLeft: {
      wire::ToWorker answer;
      if (message->has_reserve()) {
        answer.set_granted(hooks.reserve(*this, message->reserve()));
      } else {
        answer.set_quota_left(hooks.quota_left(*this));
      }
      if (absl::IsUnavailable(worker_->Send(answer)))
        End("its worker does not read the daemon's answers");
      break;
    }
    case wire::FromWorker::kDone:
    case wire::FromWorker::kDescriptors:
      HearOfErrand(*message, fds);
      break;
    default: {
      const MutexLock lock(mutex_);
      answer_ = *std::move(message);
      changed_.notify_all();
    }
  }
}

void RunningJob::HearOfErrand(const wire::FromWorker& message, std::vector<Fd>& fds) {
  const MutexLock lock(mutex_);
  const uint64_t number =
      message.has_done() ? message.done().number() : message.descriptors().errand();
  if (number == 0 || number != errand_.number || errand_.result) return;
  if (message.has_done()) {
    errand_.result = message.done().has_failure()
                         ? absl::FailedPreconditionError(Printable(message.done().failure(), 1024))
                         : absl::OkStatus();
  } else if (!terms.shared_memory || !SealedSize(fds).ok()) {
    errand_.result = absl::InternalError("its worker passed on what its client has not shared");
  } else if (!std::ranges::all_of(fds, HasDescriptorsToSpare)) {
    errand_.result = absl::ResourceExhaustedError("the daemon has too many open files");
  } else {
    worker::AddBatch(message.descriptors(), fds, errand_.shared_memory);
  }
  changed_.notify_all();
}

absl::StatusOr<KeyedFds> RunningJob::RunErrand(wire::ToWorker errand, std::span<const Fd> files,
                                               const std::function<absl::Status()>& goes_on) {
  MutexLock lock(mutex_);
  // The clock's, so that no answer from before a restart can have it.
  errand_ = {worker::NowNs()};
  status().errand = errand_.number;
  (errand.has_save() ? errand.mutable_save() : errand.mutable_restore())
      ->set_number(errand_.number);
  // A worker that has gone says why by its end.
  if (absl::IsUnavailable(worker_->Send(errand, NumbersOf(files))))
    return absl::UnavailableError("its worker does not answer");
  while (!changed_.wait_for(lock, kErrandLookPeriod, [this]() REQUIRES_LOCK(mutex_) {
    return errand_.result || end_reason_;
  })) {
    lock.Unlock();
    RETURN_IF_ERROR(goes_on());
    lock.Lock();
  }
  if (end_reason_) return absl::AbortedError(*end_reason_);
  RETURN_IF_ERROR(*errand_.result);
  return std::move(errand_.shared_memory);
}

void RunningJob::Proceed() {
  const MutexLock lock(mutex_);
  errand_ = {};
  status().errand = 0;
  worker_->Wake();
}

std::optional<wire::FromWorker> RunningJob::Ask(const wire::ToWorker& question,
                                                std::chrono::milliseconds timeout) {
  const auto deadline = Job::Clock::now() + timeout;
  const std::unique_lock one_at_a_time(question_mutex_, deadline);
  if (!one_at_a_time) return std::nullopt;
  MutexLock lock(mutex_);
  answer_.reset();
  if (!worker_->Send(question).ok()) return std::nullopt;
  const auto answered = [&]() REQUIRES_LOCK(mutex_) {
    return answer_ && answer_->has_detail() == question.has_inspect();
  };
  changed_.wait_until(lock, deadline,
                      [&]() REQUIRES_LOCK(mutex_) { return answered() || end_reason_; });
  return answered() ? std::exchange(answer_, std::nullopt) : std::nullopt;
}

std::optional<uint64_t> RunningJob::KernelMemoryBytes() const {
  const auto has_card = [](const ServedDevice& device) { return device.card.has_value(); };
  if (std::ranges::none_of(inventory->devices, has_card)) return std::nullopt;
  return gpu::amd::DeviceMemoryOf(worker_->pid());
}

uint64_t RunningJob::HostBufferBytes() const {
  uint64_t bytes = 0;
  for (const ServedDevice& device : inventory->devices) {
    if (!device.discrete()) bytes += status().by_device[device.summary.id() - 1].resident_bytes;
  }
  return std::min(bytes, HeldBytes());
}

uint64_t RunningJob::SwappedBytes() const {
  uint64_t bytes = 0;
  for (const ServedDevice& device : inventory->devices)
    bytes += status().by_device[device.summary.id() - 1].swapped_bytes;
  return std::min(bytes, ShownBytes());
}

uint64_t RunningJob::BytesFor(uint64_t device_id) const {
  const worker::DeviceStatus& device = status().by_device[device_id - 1];
  return std::min(device.resident_bytes + device.swapped_bytes, ShownBytes());
}

bool RunningJob::UsesCard(const gpu::PciAddress& card) const {
  return std::ranges::any_of(inventory->devices, [&](const ServedDevice& device) {
    return device.card == card && Uses(device.summary.id());
  });
}

const char* RunningJob::State() const {
  const worker::StatusPage& page = status();
  if (!worker_ready_) return "starting";
  if (page.evicting_devices != 0 || (page.ask.number != 0 && page.reviewed_ask == page.ask.number))
    return "swapping";
  if (throttled) return "throttled";
  if (page.queue_depth != 0 || page.held_commands != 0) return "running";
  if (page.building) return "building";
  return page.unsent_commands != 0 ? "waiting" : "idle";
}

void RunningJob::Summarize(wire::JobSummary& summary) const {
  const worker::StatusPage& page = status();
  for (const ServedDevice& device : inventory->devices) {
    if (Uses(device.summary.id())) summary.add_devices(device.summary.id());
  }
  summary.set_state(State());
  summary.set_memory_bytes(ShownBytes());
  summary.set_swapped_bytes(SwappedBytes());
  const uint64_t active = active_ns;
  summary.set_idle_seconds(
      HasWork() || end_reason() ? 0 : static_cast<double>(worker::NowNs() - active) / 1e9);
  summary.set_queue_depth(page.queue_depth + page.held_commands + page.unsent_commands);
  summary.set_launches(page.launches);
  summary.set_worker_pid(worker_->pid());
}

std::map<uint64_t, DeviceUsers> UsersByDevice(const RunningJobs& jobs) {
  std::map<uint64_t, DeviceUsers> by_device;
  for (const auto& job : jobs) {
    for (const ServedDevice& device : job->inventory->devices) {
      if (!job->Uses(device.summary.id())) continue;
      DeviceUsers& users = by_device[device.summary.id()];
      users.device = &device;
      users.jobs.push_back(job.get());
    }
  }
  return by_device;
}

}  // namespace clutch::daemon
