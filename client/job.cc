#include "client/job.h"

#include <poll.h>

#include "absl/cleanup/cleanup.h"
#include "client/command.h"
#include "proto/files.h"
#include "proto/protocol.h"
#include "proto/text.h"

namespace clutch::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
constexpr size_t kShallowBacklog = 8;
constexpr int kTicksUntilIdle = 20;

std::vector<Job*>& AllJobs() {
  static auto& jobs = *new std::vector<Job*>;
  return jobs;
}

}  // namespace

Job::Job(const Connection& connection, OpenedJob opened)
    : name_(absl::StrCat("job ", opened.id, " on ", connection.address())),
      shares_memory_(connection.shares_memory()),
      memory_limited_(connection.catalog().memory_limited()),
      channel_(std::move(opened.channel)),
      carrier_(std::move(opened.carrier)),
      next_id_(kFirstClientId) {}

Job& Job::Start(const Connection& connection, OpenedJob opened) {
  Job* job = AllJobs().emplace_back(new Job(connection, std::move(opened)));
  // Leaves the daemon at once, if the job cannot work.
  absl::Cleanup leave = [job] { job->Leave(); };
  Require(job->listener_waker_ && job->background_waker_, CL_OUT_OF_HOST_MEMORY);
  StartThread("clutch-job", [job] { job->RunBackground(); });
  std::move(leave).Cancel();
  return *job;
}

void Job::AbandonAllInChild() {
  for (Job* job : AllJobs()) {
    job->state_ = State::kInherited;
    job->channel_.in().Abandon();
    job->channel_.out().Abandon();
    job->carrier_->Abandon();
  }
}

void Job::LeaveAllAtExit() {
  for (Job* job : AllJobs()) job->Leave();
}

void Job::Leave() {
  if (lost()) return;
  Pump();  // For what kernels have printed.
  state_ = State::kLost;
  channel_.in().Shutdown();
  channel_.out().Shutdown();
  carrier_->Leave();
  Lose("");
}

void Job::RequireAlive() const { Require(!lost(), CL_OUT_OF_RESOURCES); }

void Job::Send(const wire::Request& request, size_t payload_bytes,
               Channel::PayloadWriter write_payload) {
  if (lost()) return;
  const bool had_backlog = channel_.backlog_bytes() != 0;
  channel_.Send(request, payload_bytes, write_payload);
  if (!had_backlog && channel_.backlog_bytes() != 0) WakeWaiters();
  active_ = true;
  // The command that is sending still counts as held, so the graph's needs are left to Settle().
  if (AwaitsRoom() || background_ == Background::kParked) WakeBackgroundIfNeeded();
}

void Job::SendDescriptor(int fd) {
  // The socket fills up only if the worker is far behind.
  absl::Status sent;
  while (!lost() && absl::IsUnavailable(sent = channel_.out().SendDescriptor(fd))) Ping();
  Require(sent.ok(), CL_OUT_OF_RESOURCES);
}

void Job::Ping() {
  wire::Request request;
  request.mutable_ping();
  TryCall(request);
}

void Job::SendRelease(uint64_t id) {
  wire::Request request;
  request.set_release(id);
  Send(request);
}

wire::Answer Job::TryCall(wire::Request& request) {
  request.set_call(NewCall());
  Send(request);
  return Await(request.call());
}

wire::Answer Job::Await(uint64_t call) {
  Wait([&] { return lost() || answers_.contains(call); });
  if (auto answer = answers_.extract(call)) return std::move(answer.mapped());
  wire::Answer failure;
  failure.set_error(CL_OUT_OF_RESOURCES);
  return failure;
}

wire::Answer Job::Call(wire::Request& request) {
  wire::Answer answer = TryCall(request);
  Require(answer.error() == CL_SUCCESS, answer.error());
  return answer;
}

bool Job::HasRoomOrWake(size_t payload_bytes, Command& command) {
  if (lost() || channel_.HasRoom(payload_bytes)) return true;
  need_room_.push_back(command.Share());
  WakeWaiters();
  return false;
}

bool Job::Pump() {
  if (lost()) return false;
  const size_t backlog = channel_.backlog_bytes();
  channel_.Flush();
  bool any = channel_.backlog_bytes() != backlog;
  if (!need_room_.empty() && channel_.HasRoom(kMaxPayloadBytes)) {
    for (const auto& node : std::exchange(need_room_, {})) graph.Wake(*node);
    any = true;
  }
  // Bounded, so that a long download does not keep the lock from other threads.
  for (size_t bytes = 0; !lost() && bytes < 2 * kMaxPayloadBytes; any = true) {
    const absl::StatusOr<bool> received = channel_.Receive(reply_);
    if (!received.ok()) Lose(Message(received.status()));
    if (!received.value_or(false)) break;
    bytes += channel_.payload().size() + 64;
    Handle(reply_);
  }
  if (any) {
    graph.Run();
    WakeWaiters();
  }
  return any;
}

void Job::Handle(wire::Reply& reply) {
  const std::span<const char> payload = channel_.payload();
  if (reply.has_progress()) {
    const auto lane = lanes.find(reply.progress().lane());
    if (lane != lanes.end() && !reply.progress().cause().empty())
      lane->second->context->failures.Announce(reply.progress().cause());
    if (lane == lanes.end() || !lane->second->Retire(reply.progress(), payload)) {
      Lose("its worker reported a command that it was not given");
    } else if (!reply.progress().cause().empty()) {
      PrintLine("clutch", absl::StrCat(name_, ": ", reply.progress().cause()));
    }
  } else if (reply.has_answer()) {
    const uint64_t call = reply.answer().call();
    if (call >= next_call_) return Lose("its worker answered a call that was not made");
    answers_[call] = std::move(*reply.mutable_answer());
  } else {
    WriteAll(STDOUT_FILENO, {payload.data(), payload.size()}).IgnoreError();
  }
}

void Job::Settle() {
  if (graph.Run()) WakeWaiters();
  WakeBackgroundIfNeeded();
}

void Job::AddAndWait(std::shared_ptr<Node> node, absl::FunctionRef<bool()> done,
                     const Queue* queue) {
  ++waiters_;
  graph.Add(std::move(node));
  if (graph.Run()) WakeWaiters();
  --waiters_;
  Wait(done, queue);
}

void Job::Wait(absl::FunctionRef<bool()> done, const Queue* queue) {
  Require(!inherited() || done(), CL_OUT_OF_RESOURCES);
  ++waiters_;
  Serve({done, queue}, -1us);
  --waiters_;
  WakeBackgroundIfNeeded();
}

void Job::Serve(Waiter waiter, std::chrono::microseconds timeout) {
  while (!waiter.done()) {
    const Channel::Snapshot seen = channel_.Observe();
    const bool pumped = Pump();
    if (pumped && waiter.done()) break;
    if (DoChore(waiter) || pumped) continue;
    if (waiter.done()) break;
    if (!waiter.background) WakeBackgroundIfNeeded();
    if (listener_ != nullptr || lost()) {
      Sleep(waiter);
    } else {
      Listen(waiter, seen, timeout);
    }
    if (waiter.background) break;
  }
  HandOverListening();
}

void Job::AddChore(Command& command) { chores_.push_back(&command); }

std::deque<Command*>::iterator Job::FindChore(const Waiter& waiter) {
  return std::ranges::find_if(chores_, [&](const Command* command) {
    return waiter.background || lost() || command->queue() == waiter.queue;
  });
}

bool Job::DoChore(const Waiter& waiter) {
  const auto chore = FindChore(waiter);
  if (chore == chores_.end()) return false;
  Command& command = **chore;
  chores_.erase(chore);
  HandOverListening();
  command.RunChore();
  graph.Run();
  WakeWaiters();
  return true;
}

void Job::Sleep(Waiter& waiter) {
  waiter.woken = false;
  sleepers_.push_back(&waiter);
  std::unique_lock lock(BigLock(), std::adopt_lock);
  waiter.wake.wait(lock, [&] { return waiter.woken; });
  lock.release();
  std::erase(sleepers_, &waiter);
}

void Job::Listen(Waiter& waiter, Channel::Snapshot seen, std::chrono::microseconds timeout) {
  listens_for_room_ = AwaitsRoom();
  if (!listens_for_room_) seen.consumed.reset();
  listener_ = &waiter;
  // Behind a deep backlog the answer is far off, and on a small machine the worker needs the core.
  const bool polls = graph.unfinished().size() <= kShallowBacklog || UsableCores() > 4;
  bool closed = false;
  {
    const Unlocked unlocked;
    if (!polls || !spinner_.Spin([&] { return channel_.ChangedSince(seen) || interrupted_; })) {
      const int waker = listener_waker_.fd();
      closed = !channel_.Sleep(seen, {&waker, 1}, timeout).ok();
    }
  }
  listener_ = nullptr;
  if (interrupted_.exchange(false)) listener_waker_.Clear();
  if (closed && !lost()) Lose("");
}

void Job::WakeWaiters() {
  if (inherited()) return;
  const auto has_work = [this](const Waiter& waiter) {
    return waiter.done() || FindChore(waiter) != chores_.end();
  };
  for (Waiter* sleeper : sleepers_) {
    if (!sleeper->woken && has_work(*sleeper)) sleeper->Wake();
  }
  if (listener_ != nullptr &&
      (lost() || AwaitsRoom() > listens_for_room_ || has_work(*listener_)) &&
      !interrupted_.exchange(true)) {
    listener_waker_.Wake();
  }
}

void Job::HandOverListening() {
  if (inherited() || listener_ != nullptr || sleepers_.empty()) return;
  if (std::ranges::none_of(sleepers_, &Waiter::woken)) sleepers_.front()->Wake();
}

bool Job::NeedsBackground() const {
  if (!chores_.empty()) return true;
  return waiters_ == 0 && !lost() &&
         (attention_ > 0 || AwaitsRoom() ||
          (graph.held() != 0 && graph.held() != graph.unfinished().size()));
}

void Job::WakeBackgroundIfNeeded() {
  active_ = true;
  if (background_ == Background::kAwake || inherited()) return;
  if (background_ == Background::kParked || NeedsBackground()) {
    background_ = Background::kAwake;
    background_waker_.Wake();
  }
}

void Job::RunBackground() {
  const std::lock_guard lock(BigLock());
  auto next_tick = std::chrono::steady_clock::now() + kTick;
  int idle_ticks = 0;
  while (!lost() || !chores_.empty()) {
    const bool idle = idle_ticks >= kTicksUntilIdle && !active_;
    if (NeedsBackground()) {
      Serve({.done = [this] { return !NeedsBackground(); }, .background = true}, idle ? 1s : kTick);
    } else {
      Nap(!idle ? kTick : graph.unfinished().empty() ? -1ms : 1s);
      while (listener_ == nullptr && Pump()) {
      }
    }
    if (std::chrono::steady_clock::now() < next_tick) continue;
    next_tick = std::chrono::steady_clock::now() + kTick;
    if (active_ || idle_ticks == 0) ReportState();
    idle_ticks = std::exchange(active_, false) ? 0 : idle_ticks + 1;
    if (idle_ticks == kTicksUntilIdle) {
      for (Trimmable* pool : trimmables) pool->Trim();
      active_ = false;
    }
  }
}

void Job::Nap(std::chrono::milliseconds time) {
  background_ = time == kTick ? Background::kNapping : Background::kParked;
  pollfd watched[] = {{channel_.in().socket(), POLLRDHUP}, {background_waker_.fd(), POLLIN}};
  {
    const Unlocked unlocked;
    poll(watched, std::size(watched), static_cast<int>(time.count()));
  }
  background_ = Background::kAwake;
  background_waker_.Clear();
  if (watched[0].revents != 0 && !lost()) Lose("");
}

void Job::ReportState() {
  wire::Request request;
  wire::ClientState& state = *request.mutable_client_state();
  state.set_bytes_written_in_place(bytes_written_in_place);
  state.set_bytes_read_in_place(bytes_read_in_place);
  if (graph.held() != 0) Command::DescribeHeld(graph, state);
  if (std::string bytes = state.SerializeAsString(); bytes != reported_state_) {
    reported_state_ = std::move(bytes);
    Send(request);
  }
}

void Job::Lose(std::string cause) {
  // What the worker said before it went still counts.
  while (cause.empty() && Pump()) {
  }
  if (!lost()) {
    state_ = State::kLost;
    if (cause.empty()) cause = carrier_->EndCause();
    const std::string line = absl::StrCat(name_, " ended: ", cause);
    PrintLine("clutch", line);
    for (Context* context : contexts) context->failures.Announce(line);
    channel_.in().Shutdown();
    channel_.out().Shutdown();
  }
  need_room_.clear();
  for (const auto& [id, lane] : lanes) lane->FailAll(CL_OUT_OF_RESOURCES);
  for (const auto& node : graph.unfinished()) graph.Fail(*node, CL_OUT_OF_RESOURCES);
  graph.Run();
  WakeWaiters();
}

}  // namespace clutch::client
