// A job's rings, and its client's way to them: a connection on which they were handed over, or one
// stream after another through a bridge. It outlasts the job's workers.
#pragma once

#include <condition_variable>

#include "daemon/config/handover.h"
#include "proto/transport/bridge.h"

namespace clutch::daemon {

inline constexpr char kProgramExited[] = "its program exited";

// What a client is told of a job that has ended for this reason. One that is left to the next
// daemon has not ended for its client.
inline absl::Status StatusOfEnd(const std::string& reason) {
  return reason == kAwayNotice ? absl::UnavailableError(reason) : absl::AbortedError(reason);
}

class ClientLink {
 public:
  using Clock = std::chrono::steady_clock;

  struct Stream {
    // Until it ends or a side says goodbye. An error means that one side broke the protocol.
    std::function<absl::Status(Bridge&)> carry;
    std::function<void()> cancel;
  };

  // `waker` is woken when Watched() may have changed.
  ClientLink(bool shared_memory, std::chrono::milliseconds grace, const Waker& waker)
      : shared_memory_(shared_memory), grace_(grace), waker_(waker) {}

  // One of these three comes first.
  absl::Status Open(size_t staging_bytes, const wire::SavedChannel& saved = {},
                    const Fd& saved_bytes = {});
  absl::Status Inherit(const wire::Handover::Link& from, pid_t client);
  // For a job that an earlier daemon has left on disk. One that has a bridge also needs Open().
  void ExpectBack(pid_t client);

  // Empty while the client has them.
  std::vector<int> WorkerEnd() const;

  // Sends the reply and the client's end on this connection, with whose end the job ends.
  absl::Status HandOver(const Fd& connection, const wire::OpenReply& job);
  // Carries the rings over a stream, in place of any earlier one, and gives its final status.
  // `end_job` must lead to Close().
  absl::Status Attach(const Stream& stream, const std::function<void(const std::string&)>& end_job);

  // Cuts the stream, and answers others with the notice until Undivert(). Meanwhile the client is
  // given all the time it takes.
  void Divert(const std::string& notice);
  void Undivert();
  // Each of these two after Divert().
  absl::StatusOr<wire::SavedChannel> SaveChannel(const Fd& bytes);
  void Bequeath(wire::Handover::Link& to);
  void AwaitNoticeHeard(Clock::time_point deadline);

  // With shared memory, the client keeps the job's descriptors while there is no daemon: they wait
  // in its connection, which it then brings to the next one.
  absl::Status Deposit(const KeyedFds& shared);
  absl::Status Rejoin(const Fd& connection, const Fd& old_connection, KeyedFds& restored);

  // The client learns now, even if a stuck device keeps the worker from dying.
  void Close(const std::string& reason);
  // Gives an attached stream a moment to deliver the reason, and then cuts it.
  void Finish();

  struct Watch {
    // Readable once the client has gone.
    int fd = -1;
    bool has_deadline = false;
  };
  Watch Watched() const;
  bool client_gone() const;
  // Why the job must end, if its client has taken too long.
  std::optional<std::string> Overdue() const;
  // Null while it is attached.
  const char* Absence() const;

 private:
  absl::Status MakeBridge(std::vector<Fd> sockets, uint64_t parcels_received) REQUIRES_LOCK(mutex_);
  absl::Status TakeConnection(const Fd& connection) REQUIRES_LOCK(mutex_);
  void AwaitDetached(MutexLock& lock) REQUIRES_LOCK(mutex_);

  const bool shared_memory_;
  const std::chrono::milliseconds grace_;
  const Waker& waker_;
  // Set before anything else is called.
  std::unique_ptr<Bridge> bridge_;
  Fd client_process_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::optional<ChannelHandle> worker_end_ ABSL_GUARDED_BY(mutex_);
  std::optional<ChannelHandle> client_end_ ABSL_GUARDED_BY(mutex_);
  Fd connection_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> closed_ ABSL_GUARDED_BY(mutex_);
  // Set while a stream is attached.
  std::function<void()> cancel_stream_ ABSL_GUARDED_BY(mutex_);
  uint64_t attachments_ ABSL_GUARDED_BY(mutex_) = 0;
  // Set while no client is attached.
  std::optional<Clock::time_point> deadline_ ABSL_GUARDED_BY(mutex_) =
      Clock::now() + kOpeningTimeout;
  bool expected_back_ ABSL_GUARDED_BY(mutex_) = false;
  std::string notice_ ABSL_GUARDED_BY(mutex_);
  bool notice_heard_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace clutch::daemon
