#include "daemon/worker/objects/daemon_link.h"

namespace clutch::worker {

void DaemonLink::Send(const wire::FromWorker& message) const {
  SendPacket(socket_, message.SerializeAsString()).IgnoreError();
}

void DaemonLink::Wake() const {
  wire::FromWorker message;
  message.set_wake(true);
  Send(message);
}

absl::StatusOr<wire::ToWorker> DaemonLink::Receive(std::chrono::milliseconds timeout,
                                                   std::vector<Fd>* fds) const {
  ASSIGN_OR_RETURN(Packet packet, AwaitPacket(socket_, timeout));
  wire::ToWorker message;
  if (!message.ParseFromString(packet.bytes)) return absl::DataLossError("bad control message");
  if (fds != nullptr) *fds = std::move(packet.fds);
  return message;
}

absl::Status DaemonLink::AnswerQuestions(absl::FunctionRef<void(const wire::ToWorker&)> answer) {
  status_.control_pending = false;
  for (const wire::ToWorker& question : std::exchange(postponed_, {})) answer(question);
  while (true) {
    const absl::StatusOr<wire::ToWorker> question = Receive({});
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
    const absl::StatusOr<wire::ToWorker> message = Receive(std::chrono::milliseconds(-1));
    if (!message.ok() || message->body_case() == answer) return message.value_or(wire::ToWorker());
    postponed_.push_back(*message);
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
