#include "daemon/worker/session.h"

#include <google/protobuf/arena.h>

#include "daemon/worker/commands.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kShallowBacklog = 8;
constexpr int kRequestsPerTurn = 256;
constexpr uint64_t kMaxOutstanding = uint64_t{1} << 18;
constexpr size_t kMaxBacklogBytes = kMaxMessageBytes + (size_t{64} << 20);

template <typename Request>
absl::Status Add(const Request& request, Scope& scope) {
  RETURN_IF_ERROR(scope.objects.Claim(request.id()));
  auto object = Create(request, scope);
  if (object.ok()) {
    scope.objects.Put(request.id(), *std::move(object));
    return absl::OkStatus();
  }
  scope.objects.PutFailure(request.id(), object.status());
  return object.status();
}

}  // namespace

Session::Session(std::vector<Device> devices, Channel channel, DaemonLink& daemon)
    : channel_(std::move(channel)),
      daemon_(daemon),
      lanes_(objects_, channel_, accounts_, daemon.status()),
      builder_(daemon.status()) {
  for (Device& device : devices) {
    has_gpu_ |= !gpu::IsCpu(device.handle);
    const uint64_t id = device.id;
    objects_.Claim(id).IgnoreError();
    objects_.Put(id, std::make_shared<Device>(std::move(device)));
  }
}

absl::Status Session::Run() {
  while (true) {
    const Channel::Snapshot seen = channel_.Observe();
    ASSIGN_OR_RETURN(const bool served, ServeRequests());
    if (!channel_.more_received() || MustPause()) RETURN_IF_ERROR(lanes_.Flush());
    ASSIGN_OR_RETURN(const bool others, ServeOthers());
    if (served || others) {
      nap_ = {};
      daemon_.status().progress.store(++progress_, std::memory_order_relaxed);
    } else {
      RETURN_IF_ERROR(lanes_.Flush());
      if (!Wait(seen)) return absl::OkStatus();
    }
  }
}

bool Session::MustPause() const {
  const StatusPage& status = daemon_.status();
  if (status.held.load(std::memory_order_relaxed)) return true;
  if (lanes_.running() + lanes_.unreported() >= kMaxOutstanding) return true;
  // What the driver has cannot be taken back, so under contention it gets a little at a time.
  constexpr uint64_t kContendedBacklogNs = 5'000'000;
  return status.contended.load(std::memory_order_relaxed) && lanes_.running() >= 2 &&
         lanes_.BacklogExceeds(kContendedBacklogNs);
}

absl::StatusOr<bool> Session::ServeRequests() {
  alignas(16) char block[4096];
  google::protobuf::Arena arena(block, sizeof block);
  int served = 0;
  for (; served < kRequestsPerTurn && !(paused_ = MustPause()); ++served, arena.Reset()) {
    auto& request = *google::protobuf::Arena::CreateMessage<wire::Request>(&arena);
    ASSIGN_OR_RETURN(const bool received, channel_.Receive(request));
    if (!received) break;
    RETURN_IF_ERROR(Dispatch(request));
    if (lanes_.overdue()) return true;
  }
  return served != 0;
}

absl::StatusOr<bool> Session::ServeOthers() {
  channel_.Flush();
  if (channel_.backlog_bytes() > kMaxBacklogBytes) {
    return absl::ResourceExhaustedError("the client does not read its answers");
  }
  bool served = std::exchange(moved_, false);
  if (!served || lanes_.overdue()) served |= lanes_.Poll();
  while (builder_.has_finished()) {
    const std::unique_ptr<Builder::Task> task = builder_.TakeFinished(accounts_);
    if (!task) break;
    RETURN_IF_ERROR(Answer(task->request.call(), task->status, task->answer));
    served = true;
  }
  if (daemon_.status().control_pending.load(std::memory_order_relaxed)) {
    RETURN_IF_ERROR(
        daemon_.AnswerQuestions([this](const auto& question) { AnswerDaemon(question); }));
  }
  return served;
}

bool Session::Wait(Channel::Snapshot seen) {
  const bool needs_room = lanes_.needs_room() || channel_.backlog_bytes() != 0;
  if (!needs_room) seen.consumed.reset();
  const auto moved = [&](bool report_all) { return moved_ = lanes_.Poll(report_all); };
  // A CPU device with a backlog needs the core more than a poll does.
  const bool polls = has_gpu_ || lanes_.running() <= kShallowBacklog;
  if (polls && nap_ == 0us &&
      spinner_.Spin([&] { return channel_.ChangedSince(seen) || moved(false); })) {
    return true;
  }
  const int wakers[] = {lanes_.ArmWaker(), builder_.waker(), daemon_.socket()};
  if (moved(true) || lanes_.needs_room() > needs_room) return true;

  // Callbacks wake the worker, but some drivers make them late, or not at all after a failure. So
  // it also looks now and then: less often the longer a command has run.
  nap_ = std::clamp<std::chrono::microseconds>(nap_ + nap_ / 8, has_gpu_ ? 50us : 1ms,
                                               paused_    ? 1ms
                                               : has_gpu_ ? 10ms
                                                          : 100ms);
  const bool watching = lanes_.running() != 0 || paused_;
  const absl::StatusOr<unsigned> woken = channel_.Sleep(seen, wakers, watching ? nap_ : -1us);
  if (!woken.ok()) return false;
  if (*woken & 1) Lanes::ClearWaker();
  if (*woken & 4) daemon_.status().control_pending = true;
  return true;
}

absl::Status Session::Submit(const wire::Request& request) {
  const auto submit = [&](Tally& tally, const auto& command) {
    return lanes_.Submit(request, tally,
                         [&](Submission& to) { return Enqueue(command, objects_, to); });
  };
  switch (request.body_case()) {
    case wire::Request::kLaunch: {
      const auto kernel = objects_.Get<Kernel>(request.launch().kernel());
      return lanes_.Submit(request, kernel.ok() ? *(*kernel)->tally : accounts_.marker,
                           [&](Submission& to) {
                             return kernel.ok() ? Enqueue(request.launch(), **kernel, objects_, to)
                                                : kernel.status();
                           });
    }
    case wire::Request::kTransfer:
      return lanes_.Submit(request, request.transfer().upload() ? accounts_.write : accounts_.read,
                           [&](Submission& to) {
                             return Enqueue(request.transfer(), channel_.payload(), objects_,
                                            accounts_, to);
                           });
    case wire::Request::kCopy:
      return submit(accounts_.copy, request.copy());
    case wire::Request::kFill:
      return submit(accounts_.fill, request.fill());
    case wire::Request::kMigrate:
      return submit(accounts_.migrate, request.migrate());
    case wire::Request::kMarker:
      return lanes_.Submit(request, accounts_.marker, &EnqueueMarker);
    default:
      return absl::InvalidArgumentError("a request for a lane is not a command");
  }
}

absl::Status Session::Dispatch(const wire::Request& request) {
  if (request.lane() != 0 && request.call() == 0) return Submit(request);
  wire::Answer answer;
  Scope scope = {objects_, accounts_, daemon_, channel_.in(), answer, request.call() != 0};
  const absl::Status result = request.lane() != 0
                                  ? Submit(request)
                                  : lanes_.CallDriver([&] { return Perform(request, scope); });
  const bool builder_answers = result.ok() && (request.has_build() || request.has_get_binaries());
  return builder_answers ? result : Answer(request.call(), result, answer);
}

absl::Status Session::Perform(const wire::Request& request, Scope& scope) {
  switch (request.body_case()) {
    case wire::Request::kRelease:
      return objects_.Release(request.release());
    case wire::Request::kPing:
      return absl::OkStatus();
    case wire::Request::kCreateContext:
      return Add(request.create_context(), scope);
    case wire::Request::kCreateLane:
      return Add(request.create_lane(), scope);
    case wire::Request::kCreateRegion:
      return Add(request.create_region(), scope);
    case wire::Request::kCreateBuffer:
      return Add(request.create_buffer(), scope);
    case wire::Request::kCreateSvm:
      return Add(request.create_svm(), scope);
    case wire::Request::kCreateImage:
      return Add(request.create_image(), scope);
    case wire::Request::kCreatePipe:
      return Add(request.create_pipe(), scope);
    case wire::Request::kCreateSampler:
      return Add(request.create_sampler(), scope);
    case wire::Request::kCreateProgram:
      return Add(request.create_program(), scope);
    case wire::Request::kCreateKernel:
      return Add(request.create_kernel(), scope);
    case wire::Request::kListImageFormats:
      return Handle(request.list_image_formats(), scope);
    case wire::Request::kPartitionDevice:
      return Handle(request.partition_device(), scope);
    case wire::Request::kQuerySubGroups:
      return Handle(request.query_sub_groups(), scope);
    case wire::Request::kSpecialize:
      return Handle(request.specialize(), scope);
    case wire::Request::kBuild:
    case wire::Request::kGetBinaries:
      return builder_.Start(request, objects_);
    case wire::Request::kClientState: {
      accounts_.client = request.client_state();
      uint64_t held = 0;
      for (const auto& queue : accounts_.client.queues()) held += queue.commands();
      daemon_.status().held_by_client = held;
      return absl::OkStatus();
    }
    default:
      return absl::InvalidArgumentError("a request is of an unknown kind");
  }
}

absl::Status Session::Answer(uint64_t call, const absl::Status& result, wire::Answer& answer) {
  if (!result.ok()) {
    const std::optional<cl_int> code = gpu::ClCode(result);
    if (!code) return result;
    answer.set_error(*code);
    answer.set_cause(Message(result));
  }
  if (call == 0) return absl::OkStatus();
  answer.set_call(call);
  wire::Reply reply;
  *reply.mutable_answer() = std::move(answer);
  channel_.Send(reply);
  return absl::OkStatus();
}

void Session::AnswerDaemon(const wire::ToWorker& question) {
  wire::FromWorker answer;
  if (question.has_inspect()) {
    lanes_.Describe(*answer.mutable_detail());
    accounts_.Describe(objects_, *answer.mutable_detail());
  } else if (question.has_trace()) {
    *answer.mutable_spans() = accounts_.TakeSpans(question.trace());
  } else {
    return;
  }
  daemon_.Send(answer);
}

}  // namespace clutch::worker
