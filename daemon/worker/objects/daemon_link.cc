#include "daemon/worker/objects/daemon_link.h"

#include <poll.h>

namespace clutch::worker {

void DaemonLink::Send(const wire::FromWorker& message) const {
  SendPacket(socket_, message.SerializeAsString()).IgnoreError();
}

void DaemonLink::Wake() const {
  wire::FromWorker message;
  message.set_wake(true);
  Send(message);
}

absl::Status DaemonLink::Deliver(const wire::FromWorker& message, std::span<const int> fds) const {
  AwaitEvent(socket_, POLLOUT, kForever);
  return SendPacket(socket_, message.SerializeAsString(), fds);
}

absl::StatusOr<FromDaemon> DaemonLink::Receive(std::chrono::milliseconds timeout) const {
  ASSIGN_OR_RETURN(Packet packet, AwaitPacket(socket_, timeout));
  FromDaemon received = {.fds = std::move(packet.fds)};
  if (!received.message.ParseFromString(packet.bytes))
    return absl::DataLossError("bad control message");
  return received;
}

absl::Status DaemonLink::AnswerQuestions(absl::FunctionRef<void(FromDaemon&)> answer) {
  status_.control_pending = false;
  while (true) {
    // An answer can postpone more.
    while (!postponed_.empty()) {
      for (FromDaemon& question : std::exchange(postponed_, {})) answer(question);
    }
    absl::StatusOr<FromDaemon> question = Receive({});
    if (absl::IsDeadlineExceeded(question.status())) return absl::OkStatus();
    RETURN_IF_ERROR(question.status());
    answer(*question);
  }
}

bool DaemonLink::Reserve(uint64_t total) {
  // Claimed first: when a quota arrives, the daemon sets the flag and then reads this.
  status_.memory_bytes = total;
  wire::FromWorker request;
  request.set_reserve(total);
  const bool granted = !status_.memory_limited || Ask(request, wire::ToWorker::kGranted).granted();
  if (granted || total < memory_bytes_) memory_bytes_ = total;
  if (!granted) status_.memory_bytes = memory_bytes_;
  const uint64_t in_use = memory_bytes_ - std::min<uint64_t>(memory_bytes_, status_.spare_bytes);
  if (in_use > status_.peak_memory_bytes) status_.peak_memory_bytes = in_use;
  return granted;
}

uint64_t DaemonLink::QuotaLeft() {
  if (!status_.memory_limited) return UINT64_MAX;
  wire::FromWorker request;
  request.set_ask_quota_left(true);
  return Ask(request, wire::ToWorker::kQuotaLeft).quota_left();
}

wire::ToWorker DaemonLink::Ask(const wire::FromWorker& request, wire::ToWorker::BodyCase answer) {
  Send(request);
  while (true) {
    absl::StatusOr<FromDaemon> received = Receive(kForever);
    if (!received.ok()) return {};
    if (received->message.body_case() == answer) return received->message;
    postponed_.push_back(*std::move(received));
    status_.control_pending = true;
  }
}

absl::StatusOr<Charge> DaemonLink::ChargeMemory(uint64_t bytes) {
  if (bytes > UINT64_MAX - memory_bytes_ || !Reserve(memory_bytes_ + bytes)) {
    return gpu::ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE,
                        absl::StrCat(bytes, " more bytes would exceed the tenant's memory quota"));
  }
  return Charge(nullptr, [this, bytes](void*) { Reserve(memory_bytes_ - bytes); });
}

}  // namespace clutch::worker
