#include "daemon/jobs/job.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "absl/strings/ascii.h"
#include "daemon/worker/abi/prompt_thread.h"
#include "gpu-backend/amd/process_memory.h"
#include "proto/base/text.h"
#include "proto/base/units.h"
#include "proto/protocol.h"
#include "proto/transport/packets.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWorkerExit = 10s;
constexpr char kFinished[] = "its program exited";

}  // namespace

std::string ShownCommand(std::string command) {
  const size_t program_end = command.find('\0');
  command.erase(0, command.rfind('/', program_end) + 1);
  std::ranges::replace(command, '\0', ' ');
  absl::StripTrailingAsciiWhitespace(&command);
  return Printable(command);
}

wire::JobSummary SummaryOf(uint64_t id, const Caller& caller) {
  wire::JobSummary summary;
  summary.set_id(id);
  summary.set_tenant(Printable(caller.tenant));
  if (caller.uid) {
    summary.set_pid(caller.pid);
  } else {
    summary.set_address(caller.address);
  }
  return summary;
}

std::string NewTicket() {
  std::string ticket(32, '\0');
  if (getrandom(ticket.data(), ticket.size(), 0) != std::ssize(ticket)) std::abort();
  return ticket;
}

Job::Job(Terms terms, std::unique_ptr<WorkerProcess> worker)
    : terms(std::move(terms)),
      ticket(NewTicket()),
      worker_(std::move(worker)),
      attach_deadline_(started_ + kOpeningTimeout) {}

absl::StatusOr<std::shared_ptr<Job>> Job::Create(Terms terms, const Quota& quota,
                                                 std::unique_ptr<WorkerProcess> worker) {
  auto job = std::make_shared<Job>(std::move(terms), std::move(worker));
  if (!job->waker_) return SystemError("eventfd");
  job->Apply(quota);
  job->status().rationed = true;
  ASSIGN_OR_RETURN(auto ends,
                   CreateChannel(job->terms.shared_memory ? kLocalRingBytes : kStreamRingBytes));
  ASSIGN_OR_RETURN(auto area,
                   StagingArea::CreateFor(ends.second, job->terms.staging_bytes.value_or(0)));
  wire::ToWorker assignment;
  assignment.mutable_assignment();
  // A worker that has gone already is found by Supervise().
  job->worker_->Send(assignment, ends.second.Descriptors()).IgnoreError();
  if (job->terms.shared_memory) {
    const MutexLock lock(job->mutex_);
    job->client_end_ = std::move(ends.first);
  } else {
    ASSIGN_OR_RETURN(job->bridge_, Bridge::Create(std::move(ends.first), std::move(area)));
  }
  return job;
}

void Job::Apply(const Quota& quota) {
  status().has_timeout = quota.kernel_timeout.has_value();
  status().memory_limited = quota.memory.has_value();
  const bool was_limited = memory_limited_.exchange(quota.memory.has_value());
  if (!quota.memory) reserved_bytes = 0;
  if (!quota.memory || was_limited || !worker_ready_) return;
  // A quota has come for a running job, which had to ask for nothing so far. Its claim counts this
  // once, and beyond the quota only as far as the kernel bears it out.
  const uint64_t measured =
      MeasuredBytes(MeasureFootprint(worker_->pid(), worker_->sandboxed(), true));
  reserved_bytes = std::min<uint64_t>(status().memory_bytes, std::max(*quota.memory, measured));
}

void Job::Supervise(const Hooks& hooks) {
  worker::WakePromptly();
  bool worker_speaks = true;
  while (!end_reason()) {
    pollfd watched[] = {{worker_speaks ? worker_->control() : -1, POLLIN},
                        {worker_->pidfd(), POLLIN},
                        {waker_.fd(), POLLIN},
                        {-1, POLLIN}};
    auto& [control, worker_exit, waker, client] = watched;
    int timeout_ms = -1;
    {
      const MutexLock lock(mutex_);
      client.fd = connection_.get();
      if (attach_deadline_) timeout_ms = 100;
    }
    poll(watched, std::size(watched), timeout_ms);
    waker_.Clear();
    if (control.revents != 0) {
      worker_speaks = HearWorker(hooks);
    } else if (worker_exit.revents != 0) {
      hooks.check_devices();
      const std::string end = worker_->DescribeEnd();
      End(end.empty() ? kFinished : end);
    }
    // A worker that ends the job says why before its client can have noticed.
    if (client.revents != 0 && control.revents == 0) End(kFinished);
    CheckConnection();
  }

  hooks.review();
  MutexLock lock(mutex_);
  // An attached stream gets a moment to deliver the reason.
  if (!changed_.wait_for(lock, 1s, [this]() REQUIRES_LOCK(mutex_) { return !cancel_stream_; }))
    cancel_stream_();
  lock.Unlock();
  AwaitReadable(worker_->pidfd(), -1ms);
}

bool Job::HearWorker(const Hooks& hooks) {
  absl::StatusOr<wire::FromWorker> message = worker_->Receive({});
  if (absl::IsDataLoss(message.status())) End(Message(message.status()));
  if (!message.ok()) return false;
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
    default: {
      const MutexLock lock(mutex_);
      answer_ = *std::move(message);
      changed_.notify_all();
    }
  }
  return true;
}

void Job::CheckConnection() {
  MutexLock lock(mutex_);
  if (!attach_deadline_ || Clock::now() < *attach_deadline_) return;
  const bool ever_attached = attachments_ != 0;
  lock.Unlock();
  End(!ever_attached       ? "its client never attached"
      : terms.grace == 0ms ? "its connection closed"
                           : "its connection was lost, and not resumed within " +
                                 FormatSeconds(Seconds(terms.grace)));
}

void Job::End(const std::string& reason) {
  const MutexLock lock(mutex_);
  if (end_reason_) return;
  end_reason_ = Printable(reason.empty() ? "unknown" : reason, 1024);
  worker_->Signal(SIGKILL);
  // The client learns now, even if a stuck device keeps the worker from dying.
  if (connection_) SendPacket(connection_.get(), *end_reason_).IgnoreError();
  if (client_doorbell_) shutdown(client_doorbell_.get(), SHUT_RDWR);
  if (bridge_) bridge_->Close();
  waker_.Wake();
  changed_.notify_all();
}

wire::OpenReply Job::Introduce() const {
  wire::OpenReply reply;
  reply.set_job(terms.id);
  reply.set_ticket(ticket);
  reply.set_grace_ms(std::min<int64_t>(terms.grace.count(), UINT32_MAX));
  reply.set_memory_limited(memory_limited_);
  if (terms.staging_bytes) reply.mutable_bulk()->set_staging_bytes(*terms.staging_bytes);
  return reply;
}

absl::Status Job::HandOver(const Fd& connection) {
  wire::OpeningReply reply;
  *reply.mutable_job() = Introduce();
  const MutexLock lock(mutex_);
  if (end_reason_) return absl::AbortedError(*end_reason_);
  connection_ = Fd(fcntl(connection.get(), F_DUPFD_CLOEXEC, 0));
  if (!connection_) return SystemError("dup");
  // If the client has gone, the job ends with its connection.
  SendMessage(connection.get(), reply, client_end_->Descriptors(), {}).IgnoreError();
  client_doorbell_ = std::move(client_end_->in.socket);
  client_end_.reset();
  attach_deadline_.reset();
  waker_.Wake();
  return absl::OkStatus();
}

absl::Status Job::Attach(const Stream& stream) {
  if (!bridge_) return absl::InvalidArgumentError("this job uses shared memory");
  MutexLock lock(mutex_);
  // The earlier stream may be on a connection whose end the daemon has not seen yet.
  const uint64_t attachment = ++attachments_;
  if (cancel_stream_) cancel_stream_();
  changed_.notify_all();
  changed_.wait(
      lock, [&]() REQUIRES_LOCK(mutex_) { return !cancel_stream_ || attachments_ != attachment; });
  if (attachments_ != attachment) return absl::UnavailableError("a later stream took over");
  if (end_reason_) return absl::AbortedError(*end_reason_);
  cancel_stream_ = stream.cancel;
  attach_deadline_.reset();
  lock.Unlock();

  const absl::Status carried = stream.carry(*bridge_);
  if (!carried.ok()) End(Message(carried));
  if (bridge_->far_owner_gone) End(kFinished);

  // A worker that has closed its rings is on its way out, and its end gives the cause.
  if (bridge_->owner_gone()) {
    lock.Lock();
    changed_.wait_for(lock, kLongestWorkerExit,
                      [this]() REQUIRES_LOCK(mutex_) { return end_reason_.has_value(); });
    lock.Unlock();
    End("its worker stopped");
  }

  lock.Lock();
  cancel_stream_ = nullptr;
  attach_deadline_ = Clock::now() + terms.grace;
  changed_.notify_all();
  waker_.Wake();
  return end_reason_ ? absl::AbortedError(*end_reason_)
                     : absl::UnavailableError("the stream was interrupted");
}

std::optional<wire::FromWorker> Job::Ask(const wire::ToWorker& question,
                                         std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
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

std::optional<std::string> Job::end_reason() const {
  const MutexLock lock(mutex_);
  return end_reason_;
}

bool Job::ending() const {
  const MutexLock lock(mutex_);
  return end_reason_ || (connection_ && AwaitReadable(connection_.get(), {}));
}

std::optional<uint64_t> Job::KernelMemoryBytes() const {
  const auto has_card = [](const ServedDevice& device) { return device.card.has_value(); };
  if (std::ranges::none_of(terms.inventory->devices, has_card)) return std::nullopt;
  return gpu::amd::DeviceMemoryOf(worker_->pid());
}

uint64_t Job::HostBufferBytes() const {
  uint64_t bytes = 0;
  for (const ServedDevice& device : terms.inventory->devices) {
    if (!device.discrete()) bytes += status().by_device[device.summary.id() - 1].resident_bytes;
  }
  return std::min(bytes, HeldBytes());
}

uint64_t Job::SwappedBytes() const {
  uint64_t bytes = 0;
  for (const ServedDevice& device : terms.inventory->devices)
    bytes += status().by_device[device.summary.id() - 1].swapped_bytes;
  return std::min(bytes, ShownBytes());
}

uint64_t Job::BytesFor(uint64_t device_id) const {
  const worker::DeviceStatus& device = status().by_device[device_id - 1];
  return std::min(device.resident_bytes + device.swapped_bytes, ShownBytes());
}

bool Job::UsesCard(const gpu::PciAddress& card) const {
  return std::ranges::any_of(terms.inventory->devices, [&](const ServedDevice& device) {
    return device.card == card && Uses(device.summary.id());
  });
}

std::string Job::State() const {
  const worker::StatusPage& page = status();
  if (end_reason_) return "ended";
  if (attach_deadline_ && attachments_ != 0) return "disconnected";
  if (attach_deadline_ || !worker_ready_) return "starting";
  if (page.evicting_devices != 0 || (page.ask.number != 0 && page.reviewed_ask == page.ask.number))
    return "swapping";
  if (throttled) return "throttled";
  if (page.queue_depth != 0 || page.held_commands != 0) return "running";
  if (page.building) return "building";
  return page.unsent_commands != 0 ? "waiting" : "idle";
}

wire::JobSummary Job::Summarize() const {
  const worker::StatusPage& page = status();
  const MutexLock lock(mutex_);
  wire::JobSummary summary = SummaryOf(terms.id, terms.caller);
  summary.set_command(terms.command);
  for (const ServedDevice& device : terms.inventory->devices) {
    if (Uses(device.summary.id())) summary.add_devices(device.summary.id());
  }
  summary.set_state(State());
  summary.set_carrier(terms.shared_memory   ? "shared memory"
                      : terms.caller.uid    ? "grpc"
                      : terms.staging_bytes ? "tls"
                                            : "grpc over tls");
  summary.set_memory_bytes(ShownBytes());
  summary.set_swapped_bytes(SwappedBytes());
  summary.set_device_seconds(device_seconds);
  summary.set_waited_seconds(waited_seconds);
  const uint64_t active = active_ns;
  summary.set_idle_seconds(
      HasWork() || end_reason_ ? 0 : static_cast<double>(worker::NowNs() - active) / 1e9);
  summary.set_age_seconds(Seconds(Clock::now() - started_));
  summary.set_queue_depth(page.queue_depth + page.held_commands + page.unsent_commands);
  summary.set_launches(page.launches);
  summary.set_worker_pid(worker_->pid());
  if (end_reason_) summary.set_end_reason(*end_reason_);
  return summary;
}

std::map<uint64_t, DeviceUsers> UsersByDevice(std::span<const std::shared_ptr<Job>> jobs) {
  std::map<uint64_t, DeviceUsers> by_device;
  for (const auto& job : jobs) {
    for (const ServedDevice& device : job->terms.inventory->devices) {
      if (!job->Uses(device.summary.id())) continue;
      DeviceUsers& users = by_device[device.summary.id()];
      users.device = &device;
      users.jobs.push_back(job.get());
    }
  }
  return by_device;
}

}  // namespace clutch::daemon
