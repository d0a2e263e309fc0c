#include "client/session/session.h"

#include <fcntl.h>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "client/process/refusal.h"
#include "client/process/threads.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

using namespace std::chrono_literals;

// Past this, replies wait for whoever reads standard output.
constexpr size_t kMaxUnwrittenBytes = size_t{16} << 20;

constexpr auto kRejoinPeriod = 100ms;

TaskThread output_thread("clutch-output");

}  // namespace

Session::Session(OpenedJob opened)
    : name_(std::move(opened.name)),
      has_shared_memory_(opened.has_shared_memory),
      memory_limited_(opened.memory_limited),
      channel_(std::move(opened.channel)),
      connection_(std::move(opened.connection)),
      rejoin_(std::move(opened.rejoin)),
      next_id_(kFirstClientId) {}

Session& Session::Start(OpenedJob opened) {
  std::unique_ptr<Session> session(new Session(std::move(opened)));
  session->reactor_.Start();
  return *session.release();
}

void Session::AfterForkInChild() {
  state_ = State::kInherited;
  reactor_.Abandon();
  connection_ = Fd();
  if (!channel_) return;
  channel_->in().Abandon();
  channel_->out().Abandon();
}

void Session::Leave() {
  if (lost()) return;
  Pump();
  reactor_.Wait([this] { return !has_unwritten_output(); });
  if (lost()) return;
  // The kernel ends clutch-link with the first process of a container, so it gets a moment to say
  // goodbye.
  const Fd link(has_shared_memory_ ? -1 : dup(connection_.get()));
  Lose("");
  const Unlocked unlocked;
  if (link) AwaitReadable(link.get(), 500ms);
}

void Session::RequireAlive() const { Require(!lost(), CL_OUT_OF_RESOURCES); }

void Session::Send(const wire::Request& request, size_t payload_bytes,
                   Channel::PayloadWriter write_payload) {
  if (lost()) return;
  const bool had_backlog = channel_->backlog_bytes() != 0;
  channel_->Send(request, payload_bytes, write_payload);
  if (!had_backlog && channel_->backlog_bytes() != 0) reactor_.WakeWaiters();
  reactor_.NoteSent();
}

void Session::Send(const wire::Command& command, uint64_t number, size_t payload_bytes,
                   Channel::PayloadWriter write_payload) {
  wire::Request request;
  request.set_number(number);
  // Lent, which saves a copy.
  request.unsafe_arena_set_allocated_command(const_cast<wire::Command*>(&command));
  const absl::Cleanup take_back = [&] { request.unsafe_arena_release_command(); };
  Send(request, payload_bytes, write_payload);
}

void Session::Send(const wire::Call& call, uint64_t number) {
  wire::Request request;
  request.set_number(number);
  request.unsafe_arena_set_allocated_call(const_cast<wire::Call*>(&call));
  const absl::Cleanup take_back = [&] { request.unsafe_arena_release_call(); };
  Send(request, 0, [](char*) {});
}

void Session::SendRelease(uint64_t id) {
  wire::Call call;
  call.set_release(id);
  Send(call);
}

void Session::SendDescriptor(uint64_t key, int fd) {
  // The socket fills up only if the worker is far behind.
  absl::Status sent;
  while (!lost() && absl::IsUnavailable(sent = channel_->out().SendDescriptor(key, fd))) Ping();
  Require(sent.ok(), CL_OUT_OF_RESOURCES);
}

wire::Answer Session::TryCall(const wire::Call& call) {
  const uint64_t number = NewNumber();
  Send(call, number);
  return Await(number);
}

wire::Answer Session::Call(const wire::Call& call) {
  wire::Answer answer = TryCall(call);
  Require(answer.error() == CL_SUCCESS, answer.error());
  return answer;
}

wire::Answer Session::Await(uint64_t number) {
  reactor_.Wait([&] { return lost() || answers_.contains(number); });
  if (auto answer = answers_.extract(number)) return std::move(answer.mapped());
  wire::Answer failure;
  failure.set_error(CL_OUT_OF_RESOURCES);
  return failure;
}

void Session::Ping() {
  wire::Call call;
  call.mutable_ping();
  TryCall(call);
}

void Session::NotifyOfRoom() {
  listener_awaits_room_ = true;
  reactor_.WakeWaiters();
}

bool Session::Pump() {
  if (lost()) return false;
  const size_t backlog = channel_->backlog_bytes();
  channel_->Flush();
  bool any = channel_->backlog_bytes() != backlog;
  if (listener_awaits_room_ && channel_->HasRoom(kMaxPayloadBytes)) {
    listener_awaits_room_ = false;
    listener_->OnRoom();
    any = true;
  }
  // Bounded, so that a long download does not keep the lock from other threads.
  if (unwritten_bytes_ < kMaxUnwrittenBytes) any |= Receive(2 * kMaxPayloadBytes);
  if (any) {
    listener_->OnPumped();
    reactor_.WakeWaiters();
  }
  return any;
}

bool Session::Receive(size_t max_bytes) {
  constexpr size_t kReplyBytes = 64;
  size_t bytes = 0;
  while (!lost() && bytes < max_bytes) {
    const absl::StatusOr<bool> received = channel_->Receive(reply_);
    if (!received.ok()) Lose(Message(received.status()));
    if (!received.value_or(false)) break;
    bytes += channel_->payload().size() + kReplyBytes;
    Handle(reply_);
  }
  return bytes != 0;
}

void Session::Handle(wire::Reply& reply) {
  const std::span<const char> payload = channel_->payload();
  if (reply.has_progress()) {
    if (!listener_->OnProgress(reply.progress(), payload))
      Lose("its worker reported a command that it was not given");
  } else if (reply.has_answer()) {
    const uint64_t number = reply.answer().number();
    if (number >= next_number_) return Lose("its worker answered a call that was not made");
    answers_[number] = std::move(*reply.mutable_answer());
  } else if (reply.has_output()) {
    Print({payload.begin(), payload.end()});
  }
}

void Session::Print(std::string text) try {
  const size_t bytes = text.size();
  output_thread.Post([text = std::move(text)] { WriteAll(STDOUT_FILENO, text).IgnoreError(); },
                     [this, bytes] {
                       const bool was_full = unwritten_bytes_ >= kMaxUnwrittenBytes;
                       unwritten_bytes_ -= bytes;
                       while (was_full && Pump()) {
                       }
                       reactor_.WakeWaiters();
                       reactor_.WakeBackgroundIfNeeded();
                     });
  unwritten_bytes_ += bytes;
} catch (const std::system_error&) {
  Lose("no thread could be started to write what its kernels print");
}

void Session::AfterOutput(std::function<void()> then) { output_thread.Post({}, std::move(then)); }

void Session::OnConnectionNews() {
  char news[sizeof kAwayNotice] = {};
  recv(connection_.get(), news, sizeof news - 1, MSG_PEEK | MSG_DONTWAIT);
  // Otherwise the job has ended, and the channel hangs up too.
  if (std::string_view(news) != kAwayNotice) return void(rejoin_ = nullptr);
  ReceivePacket(connection_.get()).IgnoreError();
  while (!lost()) {
    const absl::StatusOr<Fd> connection = rejoin_(Duplicate(connection_.get()));
    if (lost()) return;
    if (connection.ok()) return void(dup3(connection->get(), connection_.get(), O_CLOEXEC));
    if (!absl::IsUnavailable(connection.status())) return Lose(Message(connection.status()));
    const Unlocked unlocked;
    std::this_thread::sleep_for(kRejoinPeriod);
  }
}

void Session::OnHangUp() {
  // What the worker said before it went still counts.
  if (Receive(SIZE_MAX)) listener_->OnPumped();
  if (lost()) return;
  absl::StatusOr<Packet> cause;
  {
    const Unlocked unlocked;
    cause = AwaitPacket(connection_.get(), 800ms);
  }
  Lose(cause.ok()                                 ? cause->bytes
       : absl::IsDeadlineExceeded(cause.status()) ? "its worker stopped"
       : has_shared_memory_                       ? "the daemon stopped"
                                                  : "clutch-link stopped");
}

void Session::Lose(const std::string& cause) {
  if (lost()) return;
  state_ = State::kLost;
  if (!cause.empty()) {
    const std::string line = absl::StrCat(name_, " ended: ", cause);
    PrintLine("clutch", line);
    for (Observer* observer : observers_) observer->OnEnded(line);
  }
  channel_->in().Shutdown();
  channel_->out().Shutdown();
  shutdown(connection_.get(), SHUT_WR);
  listener_->OnLost();
  listener_->OnPumped();
  reactor_.Close();
}

void Session::OnTick() {
  for (Observer* observer : observers_) observer->OnTick();
  wire::Call call;
  listener_->Describe(*call.mutable_client_state());
  if (std::string bytes = call.client_state().SerializeAsString(); bytes != reported_state_) {
    reported_state_ = std::move(bytes);
    Send(call);
  }
}

void Session::OnIdle() {
  for (Observer* observer : observers_) observer->OnIdle();
  for (Observer* observer : observers_) observer->AfterIdle();
}

void Session::OnStopped() {
  channel_.reset();
  connection_ = Fd();
}

}  // namespace clutch::client
