#include "daemon/jobs/client_link.h"

#include <sys/socket.h>

#include "daemon/jobs/channel_memory.h"
#include "daemon/worker/abi/descriptors.h"
#include "proto/base/units.h"
#include "proto/transport/packets.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWorkerExit = 10s;
// For a client whose stream the daemon has cut, and for one that has waited for a daemon.
constexpr std::chrono::milliseconds kLeastTimeToReattach = 5s;
constexpr auto kTimeToComeBack = 1h;
// No client sends descriptors under it.
constexpr uint64_t kWorkerEndKey = 0;

RingHandle OtherSideOf(const RingHandle& ring, Fd socket) {
  RingHandle other = {{}, std::move(socket)};
  for (const Fd& file : ring.memory) other.memory.push_back(Duplicate(file.get()));
  return other;
}

}  // namespace

absl::Status ClientLink::MakeBridge(std::vector<Fd> sockets, uint64_t parcels_received) {
  std::optional<StagingArea> area;
  if (worker_end_->staging) {
    ASSIGN_OR_RETURN(area, StagingArea::Open(worker_end_->staging));
  }
  ASSIGN_OR_RETURN(bridge_,
                   Bridge::Create({OtherSideOf(worker_end_->in, std::move(sockets.at(0))),
                                   OtherSideOf(worker_end_->out, std::move(sockets.at(1)))},
                                  std::move(area), parcels_received));
  return absl::OkStatus();
}

absl::Status ClientLink::Open(size_t staging_bytes, const wire::SavedChannel& saved,
                              const Fd& saved_bytes) {
  ASSIGN_OR_RETURN(auto ends, CreateChannel(shared_memory_ ? kLocalRingBytes : kStreamRingBytes));
  if (staging_bytes != 0) {
    ASSIGN_OR_RETURN(ends.second.staging, StagingArea::CreateFile(staging_bytes));
  }
  RETURN_IF_ERROR(LoadMemory(saved, saved_bytes, ends.second));
  const MutexLock lock(mutex_);
  worker_end_ = std::move(ends.second);
  if (shared_memory_) {
    client_end_ = std::move(ends.first);
    return absl::OkStatus();
  }
  std::vector<Fd> sockets;
  for (RingHandle* ring : {&ends.first.out, &ends.first.in})
    sockets.push_back(std::move(ring->socket));
  return MakeBridge(std::move(sockets), saved.parcels_received());
}

void ClientLink::ExpectBack(pid_t client) {
  if (client != 0) client_process_ = OpenProcess(client);
  const MutexLock lock(mutex_);
  expected_back_ = true;
  attachments_ = 1;
  deadline_ = Clock::now() + (client != 0 && !client_process_ ? 0h : kTimeToComeBack);
}

absl::Status ClientLink::Inherit(const wire::Handover::Link& from, pid_t client) {
  if (from.is_expected_back()) ExpectBack(client);
  const MutexLock lock(mutex_);
  attachments_ = from.has_attached() ? 1 : 0;
  if (from.has_connection()) {
    connection_ = daemon::Inherit(from.connection());
    deadline_.reset();
  } else if (from.has_attached() && !expected_back_) {
    deadline_ = Clock::now() + std::max(grace_, kLeastTimeToReattach);
  }
  if (from.worker_end().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(worker_end_, ChannelHandle::FromDescriptors(InheritAll(from.worker_end())));
  return shared_memory_ ? absl::OkStatus()
                        : MakeBridge(InheritAll(from.bridge_sockets()), from.parcels_received());
}

void ClientLink::AwaitDetached(MutexLock& lock) {
  changed_.wait(lock, [this]() REQUIRES_LOCK(mutex_) { return !cancel_stream_; });
}

void ClientLink::Bequeath(wire::Handover::Link& to) {
  MutexLock lock(mutex_);
  AwaitDetached(lock);
  if (worker_end_) BequeathAll(worker_end_->Descriptors(), *to.mutable_worker_end());
  if (connection_) to.set_connection(daemon::Bequeath(connection_.get()));
  to.set_has_attached(attachments_ != 0);
  to.set_is_expected_back(expected_back_);
  if (!bridge_) return;
  BequeathAll(bridge_->sockets(), *to.mutable_bridge_sockets());
  to.set_parcels_received(bridge_->received().parcels);
}

absl::StatusOr<wire::SavedChannel> ClientLink::SaveChannel(const Fd& bytes) {
  wire::SavedChannel saved;
  if (!bridge_) return saved;
  MutexLock lock(mutex_);
  AwaitDetached(lock);
  saved.set_parcels_received(bridge_->received().parcels);
  // The worker's end of a bridge never changes.
  const ChannelHandle& end = *worker_end_;
  lock.Unlock();
  RETURN_IF_ERROR(SaveMemory(end, saved, bytes));
  return saved;
}

std::vector<int> ClientLink::WorkerEnd() const {
  const MutexLock lock(mutex_);
  return worker_end_ ? worker_end_->Descriptors() : std::vector<int>();
}

absl::Status ClientLink::TakeConnection(const Fd& connection) {
  if (closed_) return StatusOfEnd(*closed_);
  connection_ = Duplicate(connection.get());
  if (!connection_) return SystemError("dup");
  deadline_.reset();
  expected_back_ = false;
  waker_.Wake();
  return absl::OkStatus();
}

absl::Status ClientLink::HandOver(const Fd& connection, const wire::OpenReply& job) {
  wire::OpeningReply reply;
  *reply.mutable_job() = job;
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(TakeConnection(connection));
  // If the client has gone, the job ends with its connection.
  SendMessage(connection.get(), reply, client_end_->Descriptors(), {}).IgnoreError();
  client_end_.reset();
  return absl::OkStatus();
}

absl::Status ClientLink::Attach(const Stream& stream,
                                const std::function<void(const std::string&)>& end_job) {
  if (!bridge_) return absl::InvalidArgumentError("this job uses shared memory");
  MutexLock lock(mutex_);
  // The earlier stream may be on a connection whose end the daemon has not seen yet.
  const uint64_t attachment = ++attachments_;
  if (cancel_stream_) cancel_stream_();
  changed_.notify_all();
  changed_.wait(
      lock, [&]() REQUIRES_LOCK(mutex_) { return !cancel_stream_ || attachments_ != attachment; });
  if (attachments_ != attachment) return absl::UnavailableError("a later stream took over");
  if (closed_) return StatusOfEnd(*closed_);
  if (!notice_.empty()) {
    notice_heard_ = true;
    changed_.notify_all();
    return absl::UnavailableError(notice_);
  }
  cancel_stream_ = stream.cancel;
  deadline_.reset();
  expected_back_ = false;
  lock.Unlock();

  const absl::Status carried = stream.carry(*bridge_);
  if (!carried.ok()) end_job(Message(carried));
  if (bridge_->far_owner_gone) end_job(kProgramExited);

  // A worker that has closed its rings is on its way out, and its end gives the cause.
  if (bridge_->owner_gone()) {
    lock.Lock();
    changed_.wait_for(lock, kLongestWorkerExit,
                      [this]() REQUIRES_LOCK(mutex_) { return closed_ || !notice_.empty(); });
    lock.Unlock();
    end_job("its worker stopped");
  }

  lock.Lock();
  cancel_stream_ = nullptr;
  deadline_ = Clock::now() + grace_;
  changed_.notify_all();
  waker_.Wake();
  return closed_ ? StatusOfEnd(*closed_) : absl::UnavailableError("the stream was interrupted");
}

void ClientLink::Divert(const std::string& notice) {
  const MutexLock lock(mutex_);
  notice_ = notice;
  notice_heard_ = false;
  if (cancel_stream_) cancel_stream_();
  changed_.notify_all();
}

void ClientLink::Undivert() {
  MutexLock lock(mutex_);
  AwaitDetached(lock);
  notice_.clear();
  if (deadline_)
    deadline_ = Clock::now() +
                (attachments_ == 0 ? kOpeningTimeout : std::max(grace_, kLeastTimeToReattach));
}

void ClientLink::AwaitNoticeHeard(Clock::time_point deadline) {
  MutexLock lock(mutex_);
  changed_.wait_until(lock, deadline, [this]() REQUIRES_LOCK(mutex_) {
    return !bridge_ || notice_heard_ || expected_back_;
  });
}

absl::Status ClientLink::Deposit(const KeyedFds& shared) {
  const MutexLock lock(mutex_);
  // It may still have them from the last daemon.
  if (!connection_) return absl::OkStatus();
  worker::BorrowedDescriptors all = worker::Borrow(shared);
  for (const int fd : worker_end_->Descriptors()) all.emplace_back(kWorkerEndKey, fd);
  RETURN_IF_ERROR(SendPacket(connection_.get(), kAwayNotice));
  RETURN_IF_ERROR(worker::SendInBatches(
      all, [to = connection_.get()](const wire::KeyedDescriptors& batch, std::span<const int> fds) {
        return SendPacket(to, batch.SerializeAsString(), fds);
      }));
  worker_end_.reset();
  shutdown(connection_.get(), SHUT_WR);
  return absl::OkStatus();
}

absl::Status ClientLink::Rejoin(const Fd& connection, const Fd& old_connection,
                                KeyedFds& restored) {
  const MutexLock lock(mutex_);
  if (!shared_memory_ || !expected_back_ || !notice_.empty())
    return absl::UnavailableError("the job is not waiting for its program");
  KeyedFds shared;
  wire::KeyedDescriptors batch;
  for (absl::StatusOr<Packet> packet; (packet = ReceivePacket(old_connection.get())).ok();) {
    if (packet->fds.empty() || !batch.ParseFromString(packet->bytes) ||
        batch.keys_size() != std::ssize(packet->fds))
      break;
    if (!HasDescriptorsToSpare(packet->fds.back()))
      return absl::ResourceExhaustedError("the daemon has too many open files");
    worker::AddBatch(batch, packet->fds, shared);
  }
  std::vector<Fd> end;
  while (shared.contains(kWorkerEndKey))
    end.push_back(std::move(shared.extract(shared.begin()).mapped()));
  ASSIGN_OR_RETURN(worker_end_, ChannelHandle::FromDescriptors(std::move(end)));
  restored = std::move(shared);
  RETURN_IF_ERROR(TakeConnection(connection));
  return SendMessage(connection.get(), wire::OpeningReply(), {}, {});
}

void ClientLink::Close(const std::string& reason) {
  const MutexLock lock(mutex_);
  closed_ = reason;
  if (connection_) SendPacket(connection_.get(), reason).IgnoreError();
  if (bridge_) {
    bridge_->Close();
  } else if (worker_end_) {
    for (const RingHandle* ring : {&worker_end_->in, &worker_end_->out})
      shutdown(ring->socket.get(), SHUT_RDWR);
  }
  changed_.notify_all();
}

void ClientLink::Finish() {
  MutexLock lock(mutex_);
  if (!changed_.wait_for(lock, 1s, [this]() REQUIRES_LOCK(mutex_) { return !cancel_stream_; }))
    cancel_stream_();
}

ClientLink::Watch ClientLink::Watched() const {
  const MutexLock lock(mutex_);
  return {expected_back_ ? client_process_.get() : connection_.get(), deadline_.has_value()};
}

bool ClientLink::client_gone() const {
  const int fd = Watched().fd;
  return fd >= 0 && AwaitReadable(fd, {});
}

std::optional<std::string> ClientLink::Overdue() const {
  const MutexLock lock(mutex_);
  if (!deadline_ || Clock::now() < *deadline_ || !notice_.empty()) return std::nullopt;
  return expected_back_      ? "its program did not come back after the daemon's start"
         : attachments_ == 0 ? "its client never attached"
         : grace_ == 0ms
             ? "its connection closed"
             : "its connection was lost, and not resumed within " + FormatSeconds(Seconds(grace_));
}

const char* ClientLink::Absence() const {
  const MutexLock lock(mutex_);
  return !deadline_ ? nullptr : attachments_ != 0 ? "disconnected" : "starting";
}

}  // namespace clutch::daemon
