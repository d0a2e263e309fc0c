#include "daemon/worker/session/session.h"

#include <google/protobuf/arena.h>

#include "daemon/worker/abi/descriptors.h"
#include "daemon/worker/execution/commands.h"
#include "daemon/worker/objects/saved_objects.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kShallowBacklog = 8;
constexpr int kRequestsPerTurn = 256;
constexpr uint64_t kMaxOutstanding = uint64_t{1} << 18;
constexpr size_t kMaxBacklogBytes = kMaxMessageBytes + (size_t{64} << 20);

absl::Status Unsupported() {
  return gpu::ClError(CL_INVALID_OPERATION, "the daemon's version of Clutch does not support this");
}

bool IsForBuilder(const wire::Call& call) { return call.has_build() || call.has_get_binaries(); }

// Drivers give any of these when a device is full.
bool LacksMemory(const absl::Status& status) {
  const cl_int code = gpu::ClCode(status).value_or(CL_SUCCESS);
  return code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
         code == CL_OUT_OF_HOST_MEMORY;
}

// The driver keeps a released buffer for as long as it is being cleared.
bool FinishClearing(const Context& context) {
  bool any = false;
  for (const auto& [device, queue] : context.upkeep_queues)
    any |= queue && queue.api().clFinish(queue.get()) == CL_SUCCESS;
  return any;
}

// Returns whether that may have freed any of a device's memory.
bool FreeWhatIsReleased(Scope& scope) {
  bool freed = scope.spares.DropAll();
  if (!scope.claim || !scope.claim->allowed) return freed;
  scope.objects.ForEach<Context>(
      [&](uint64_t, const Context& context) { freed |= FinishClearing(context); });
  return freed;
}

template <typename Request>
absl::Status Add(const Request& request, Scope& scope) {
  if (!scope.repeated) RETURN_IF_ERROR(scope.objects.Claim(request.id()));
  auto object = Create(request, scope);
  if (gpu::ClCode(object.status()) == CL_MEM_OBJECT_ALLOCATION_FAILURE && FreeWhatIsReleased(scope))
    object = Create(request, scope);
  if (object.ok()) {
    scope.objects.Put(request.id(), *std::move(object));
    return absl::OkStatus();
  }
  const absl::Status failure = scope.refusal.ok() ? object.status() : scope.refusal;
  scope.objects.PutFailure(request.id(), failure);
  return failure;
}

}  // namespace

Session::Session(std::vector<Device> devices, Channel channel, DaemonLink& daemon)
    : channel_(std::move(channel)),
      daemon_(daemon),
      lanes_(objects_, channel_, accounts_, daemon.status()),
      builder_(daemon.status()) {
  for (Device& device : devices) {
    const uint64_t id = device.id;
    objects_.Claim(id).IgnoreError();
    if (device.handle == nullptr) {
      objects_.PutFailure(id, gpu::ClError(CL_DEVICE_NOT_AVAILABLE, "the job may not use it"));
      continue;
    }
    has_gpu_ |= !gpu::IsCpu(device.handle);
    objects_.Put(id, std::make_shared<Device>(std::move(device)));
  }
}

absl::Status Session::Run() {
  absl::StatusOr<bool> open = true;
  while (open.value_or(false)) {
    if (errands_.empty()) {
      open = Step(true);
      continue;
    }
    if (absl::Status saved = Save(errands_.front()); !saved.ok()) open = std::move(saved);
    errands_.pop_front();
  }
  return absl::IsCancelled(open.status()) ? absl::OkStatus() : open.status();
}

absl::Status Session::Await(absl::FunctionRef<bool()> done) {
  while (!done()) {
    ASSIGN_OR_RETURN(const bool open, Step(false));
    if (!open) return absl::CancelledError("the client has left");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Session::Step(bool reads_requests) {
  const Channel::Snapshot seen = channel_.Observe();
  const bool swapped = swap_.active() && ServeSwap();
  ASSIGN_OR_RETURN(const bool released, pacer_.Release(std::bind_front(&Session::Execute, this)));
  ASSIGN_OR_RETURN(const bool served, reads_requests ? ServeRequests() : false);
  if (released || !channel_.more_received() || MustPause()) RETURN_IF_ERROR(lanes_.Flush());
  pacer_.Publish();
  ASSIGN_OR_RETURN(const bool others, ServeOthers());
  if (swapped && !released && !served && !others) return true;
  if (released || served || others) {
    nap_ = {};
    daemon_.status().progress.store(++progress_, std::memory_order_relaxed);
    return true;
  }
  RETURN_IF_ERROR(lanes_.Flush());
  if (std::exchange(heard_daemon_, false)) return true;
  if (!Wait(seen)) return false;
  if (!has_gpu_) driver_threads_.NoteWait(spinner_.machine_is_busy());
  return true;
}

bool Session::ServeSwap() {
  const uint64_t needed = pacer_.AwaitedDevices(false);
  bool moved = false;
  lanes_
      .CallDriver([&] {
        moved = swap_.Step(needed);
        return absl::OkStatus();
      })
      .IgnoreError();
  return moved;
}

bool Session::MustPause() const {
  return pacer_.full() || lanes_.running() + lanes_.unreported() >= kMaxOutstanding;
}

absl::StatusOr<bool> Session::ServeRequests() {
  alignas(16) char block[4096];
  google::protobuf::Arena arena(block, sizeof block);
  int served = 0;
  for (; served < kRequestsPerTurn && !MustPause(); ++served, arena.Reset()) {
    auto& request = *google::protobuf::Arena::CreateMessage<wire::Request>(&arena);
    ASSIGN_OR_RETURN(const bool received, channel_.Receive(request));
    if (!received) break;
    RETURN_IF_ERROR(Dispatch(request, channel_.payload()));
    if (lanes_.overdue()) return true;
  }
  return served != 0;
}

absl::StatusOr<bool> Session::ServeOthers() {
  channel_.Flush();
  if (channel_.backlog_bytes() > kMaxBacklogBytes) {
    return absl::ResourceExhaustedError("the client does not read its answers");
  }
  // NVIDIA's driver frees memory only once running kernels have ended, and the worker would wait.
  if (lanes_.running() == 0) spares_.DropExpired();
  bool served = std::exchange(moved_, false);
  if (!served || lanes_.overdue()) served |= lanes_.Poll();
  while (builder_.has_finished()) {
    const std::unique_ptr<Builder::Task> task = builder_.TakeFinished(accounts_);
    last_build_ = task->status;
    if (!last_build_.ok()) journal_.NoteFailedBuild(task->request.build().program());
    RETURN_IF_ERROR(Answer(task->number, task->status, task->answer));
    served = true;
  }
  if (daemon_.status().control_pending.load(std::memory_order_relaxed)) {
    RETURN_IF_ERROR(daemon_.AnswerQuestions(std::bind_front(&Session::AnswerDaemon, this)));
    heard_daemon_ = true;
  }
  return served;
}

bool Session::Wait(Channel::Snapshot seen) {
  const bool needs_room = lanes_.needs_room() || channel_.backlog_bytes() != 0;
  if (!needs_room) seen.consumed.reset();
  const auto moved = [&](bool report_all) { return moved_ = lanes_.Poll(report_all); };
  // A CPU device with a backlog needs the core more than a poll does.
  const bool polls = has_gpu_ || lanes_.running() <= kShallowBacklog;
  const auto has_news = [&] {
    pacer_.Publish();
    return channel_.ChangedSince(seen) || moved(false) || pacer_.CanRelease() ||
           daemon_.status().control_pending;
  };
  if (polls && nap_ == 0us && spinner_.Spin(has_news)) return true;
  Channel::Watch driver = {lanes_.ArmWaker()};
  Channel::Watch builder = {builder_.waker().fd()};
  Channel::Watch daemon = {daemon_.socket()};
  if (moved(true) || lanes_.needs_room() > needs_room || pacer_.CanRelease()) return true;
  if (!channel_.Sleep(seen, {&driver, &builder, &daemon}, NextNap()).ok()) return false;
  if (driver.readable) Lanes::ClearWaker();
  if (builder.readable) builder_.waker().Clear();
  if (daemon.readable) daemon_.status().control_pending = true;
  return true;
}

// Callbacks wake the worker, but some drivers make them late, or not at all after a failure. So it
// also looks now and then: less often the longer a command has run, unless it is due to end or more
// is waiting for it.
std::chrono::microseconds Session::NextNap() {
  const bool running = lanes_.running() != 0;
  const bool yielding = has_gpu_ && running && daemon_.status().held_devices != 0;
  nap_ = std::clamp<std::chrono::microseconds>(nap_ + nap_ / 8, has_gpu_ ? 50us : 1ms,
                                               yielding                     ? 250us
                                               : running && !pacer_.empty() ? 1ms
                                               : has_gpu_                   ? 10ms
                                                                            : 100ms);
  if (pacer_.lingering()) return 100us;
  if (running && has_gpu_)
    return std::clamp(duration_cast<std::chrono::microseconds>(lanes_.DistanceToAnEnd() / 4), 20us,
                      nap_);
  if (running) return nap_;
  return spares_.empty() && pacer_.empty() && daemon_.status().ask.number == 0 ? -1us : 100ms;
}

absl::Status Session::Submit(const wire::Command& request, std::span<const char> payload,
                             bool answered) {
  const auto submit = [&](CommandStats& stats, const auto& command) {
    return lanes_.Submit(request, answered, stats,
                         [&](Submission& to) { return Enqueue(command, objects_, to); });
  };
  switch (request.body_case()) {
    case wire::Command::kLaunch: {
      const auto kernel = objects_.Get<Kernel>(request.launch().kernel());
      return lanes_.Submit(request, answered, kernel.ok() ? *(*kernel)->stats : accounts_.marker,
                           [&](Submission& to) {
                             return kernel.ok() ? Enqueue(request.launch(), **kernel, objects_, to)
                                                : kernel.status();
                           });
    }
    case wire::Command::kTransfer:
      return lanes_.Submit(request, answered,
                           request.transfer().upload() ? accounts_.write : accounts_.read,
                           [&](Submission& to) {
                             return Enqueue(request.transfer(), payload, objects_, accounts_, to);
                           });
    case wire::Command::kCopy:
      return submit(accounts_.copy, request.copy());
    case wire::Command::kFill:
      return submit(accounts_.fill, request.fill());
    case wire::Command::kMigrate:
      return submit(accounts_.migrate, request.migrate());
    case wire::Command::kMarker:
      return lanes_.Submit(request, answered, accounts_.marker, &EnqueueMarker);
    default:
      return lanes_.Submit(request, answered, accounts_.marker,
                           [](Submission&) { return Unsupported(); });
  }
}

absl::Status Session::Dispatch(const wire::Request& request, std::span<const char> payload) {
  if (!request.call().has_release() && !request.call().has_client_state())
    daemon_.status().uses.store(++uses_, std::memory_order_relaxed);
  if (pacer_.Hold(request, payload)) return absl::OkStatus();
  if (const wire::Call& call = request.call(); call.has_try_argument()) {
    // It changes the kernel's argument, which an earlier launch must not see.
    const auto is_free = [&] { return !pacer_.Holds(call.try_argument().kernel()); };
    if (!is_free()) pacer_.Hurry();
    RETURN_IF_ERROR(Await(is_free));
  }
  return Execute(request, payload);
}

absl::Status Session::Execute(const wire::Request& request, std::span<const char> payload) {
  const uint64_t number = request.number();
  if (request.has_command() && number == 0) return Submit(request.command(), payload, false);
  wire::Answer answer;
  const absl::Status result = request.has_command() ? Submit(request.command(), payload, true)
                                                    : Call(request.call(), number, answer);
  return IsForBuilder(request.call()) && result.ok() ? result : Answer(number, result, answer);
}

absl::Status Session::Call(const wire::Call& request, uint64_t number, wire::Answer& answer) {
  Scope scope = {objects_, accounts_, daemon_, spares_, channel_, answer, number != 0};
  RETURN_IF_ERROR(IsForBuilder(request) ? builder_.Start(request, number, objects_)
                                        : PerformWithRoom(request, scope));
  journal_.Record(request, answer, std::move(scope.files));
  return absl::OkStatus();
}

absl::Status Session::PerformWithRoom(const wire::Call& request, Scope& scope) {
  constexpr int kMaxDriverRefusals = 3;
  for (int driver_refusals = 0;; scope.repeated = true) {
    absl::Status result = lanes_.CallDriver([&] { return Perform(request, scope); });
    if (scope.repeated) swap_.EndWant();
    const std::optional<Claim> claim = std::exchange(scope.claim, std::nullopt);
    if (result.ok() || !claim || !scope.refusal.ok() || !daemon_.status().rationed) return result;
    if (claim->allowed && (!LacksMemory(result) || ++driver_refusals > kMaxDriverRefusals ||
                           StatusOf(daemon_.status(), claim->device).allowance_bytes == UINT64_MAX))
      return result;
    swap_.Want(*claim);
    RETURN_IF_ERROR(Await([this] { return swap_.verdict().has_value(); }));
    scope.refusal = swap_.verdict().value_or(absl::OkStatus());
  }
}

absl::Status Session::Perform(const wire::Call& request, Scope& scope) {
  switch (request.body_case()) {
    case wire::Call::kRelease:
      return Release(request.release());
    case wire::Call::kPing:
      // The client may be waiting for room to send more descriptors. None has the key zero.
      return channel_.in().TakeDescriptors(0).status();
    case wire::Call::kCreateContext:
      return Add(request.create_context(), scope);
    case wire::Call::kCreateLane:
      return Add(request.create_lane(), scope);
    case wire::Call::kCreateRegion:
      return Add(request.create_region(), scope);
    case wire::Call::kCreateBuffer:
      return Add(request.create_buffer(), scope);
    case wire::Call::kCreateSvm:
      return Add(request.create_svm(), scope);
    case wire::Call::kCreateImage:
      return Add(request.create_image(), scope);
    case wire::Call::kCreatePipe:
      return Add(request.create_pipe(), scope);
    case wire::Call::kCreateSampler:
      return Add(request.create_sampler(), scope);
    case wire::Call::kCreateProgram:
      return Add(request.create_program(), scope);
    case wire::Call::kCreateKernel:
      return Add(request.create_kernel(), scope);
    case wire::Call::kListImageFormats:
      return Handle(request.list_image_formats(), scope);
    case wire::Call::kPartitionDevice:
      return Handle(request.partition_device(), scope);
    case wire::Call::kQuerySubGroups:
      return Handle(request.query_sub_groups(), scope);
    case wire::Call::kSpecialize:
      return Handle(request.specialize(), scope);
    case wire::Call::kTryFlags:
      return Handle(request.try_flags(), scope);
    case wire::Call::kTryArgument:
      return Handle(request.try_argument(), scope);
    case wire::Call::kQueryFreeMemory:
      return QueryFreeMemory(request.query_free_memory(), scope);
    case wire::Call::kDescribeKernels:
      return Handle(request.describe_kernels(), scope);
    case wire::Call::kClientState: {
      accounts_.client = request.client_state();
      uint64_t unsent = 0;
      for (const auto& queue : accounts_.client.queues()) unsent += queue.commands();
      daemon_.status().unsent_commands = unsent;
      return absl::OkStatus();
    }
    default:
      return Unsupported();
  }
}

// The client releases memory and lanes only once their commands have ended.
absl::Status Session::Release(uint64_t id) {
  if (Memory* memory = objects_.Find<Memory>(id); memory != nullptr && objects_.IsOnlyOwner(id))
    spares_.Keep(*memory);
  if (Lane* lane = objects_.Find<Lane>(id); lane != nullptr && objects_.IsOnlyOwner(id))
    KeepQueue(*lane);
  if (const Context* context = objects_.Find<Context>(id)) {
    spares_.DropOf(*context);
    FinishClearing(*context);
  }
  return objects_.Release(id);
}

absl::Status Session::Answer(uint64_t number, const absl::Status& result, wire::Answer& answer) {
  if (!result.ok()) {
    const std::optional<cl_int> code = gpu::ClCode(result);
    if (!code) return result;
    answer.set_error(*code);
    answer.set_cause(Message(result));
  }
  if (number == 0) return absl::OkStatus();
  answer.set_number(number);
  wire::Reply reply;
  *reply.mutable_answer() = std::move(answer);
  channel_.Send(reply);
  return absl::OkStatus();
}

void Session::AnswerDaemon(FromDaemon& received) {
  const wire::ToWorker& question = received.message;
  wire::FromWorker answer;
  switch (question.body_case()) {
    case wire::ToWorker::kInspect:
      lanes_.Describe(*answer.mutable_detail());
      accounts_.Describe(objects_, *answer.mutable_detail());
      if (const absl::Status savable = CheckSavable(objects_, journal_); !savable.ok())
        answer.mutable_detail()->set_cannot_move(Message(savable));
      return daemon_.Send(answer);
    case wire::ToWorker::kTrace:
      *answer.mutable_spans() = accounts_.TakeSpans(question.trace());
      return daemon_.Send(answer);
    case wire::ToWorker::kRefusal:
      return swap_.OnRefusal(question.refusal());
    case wire::ToWorker::kDropSpares:
      spares_.DropAll();
      return;
    case wire::ToWorker::kSave:
    case wire::ToWorker::kRestore:
      errands_.push_back(
          {question.has_save() ? question.save() : question.restore(), std::move(received.fds)});
      return;
    case wire::ToWorker::kDescriptors:
      return AddBatch(question.descriptors(), received.fds, channel_.in().descriptors());
    default:
      return;
  }
}

}  // namespace clutch::worker
