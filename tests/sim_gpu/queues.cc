#include "tests/sim_gpu/queues.h"

#include <condition_variable>
#include <deque>
#include <random>
#include <thread>

#include "tests/sim_gpu/entries.h"

namespace clutch::sim {
namespace {

// Guards all queues and events.
constinit std::mutex schedule_mutex;

std::condition_variable& ScheduleChanged() {
  static auto& changed = *new std::condition_variable;
  return changed;
}

struct Event : Object<Event, cl_event> {
  // Lets go of the lock for the callbacks.
  void End(cl_int result, std::unique_lock<std::mutex>& lock) {
    status = result;
    const auto due = std::exchange(callbacks, {});
    ScheduleChanged().notify_all();
    lock.unlock();
    for (const auto& callback : due) callback(result);
    lock.lock();
  }
  void Stamp(cl_profiling_info name) {
    // The clock starts anew in each process.
    static const auto start = std::chrono::steady_clock::now() - std::chrono::milliseconds(1);
    times.at(name - CL_PROFILING_COMMAND_QUEUED) =
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  }

  // As on many GPUs, it is never seen to be CL_RUNNING.
  cl_int status = CL_SUBMITTED;
  bool timed = false;
  std::array<cl_ulong, 4> times = {};
  std::vector<std::function<void(cl_int)>> callbacks;
  // Flushes its queue.
  std::function<void()> flush = [] {};
};

struct Command {
  std::shared_ptr<Event> event = std::make_shared<Event>();
  std::vector<std::shared_ptr<Event>> waits;
  std::vector<std::shared_ptr<void>> kept;
  Enqueue::Work work;
  cl_int failure = CL_SUCCESS;
  std::chrono::microseconds delay = {};
};

struct Queue : Object<Queue, cl_command_queue> {
  void Flush() {
    if (std::exchange(flushed, commands.size()) != flushed) ScheduleChanged().notify_all();
  }
  void Run();
  cl_int Execute(const Command& command, cl_int awaited_failure);
  std::chrono::microseconds DrawDelay();

  std::shared_ptr<Context> context;
  Device* device = nullptr;
  gpu::Queue inner;
  cl_bitfield flags = 0;
  std::optional<Counted> counted{ThePlatform().queues};
  std::mt19937 random;
  std::deque<Command> commands;
  size_t flushed = 0;
  std::shared_ptr<Event> last;
};

std::chrono::microseconds Queue::DrawDelay() {
  const bool writes =
      current_call.starts_with("clEnqueueWrite") || current_call.starts_with("clEnqueueFill");
  const bool late = random() % (writes ? 2 : 8) == 0;
  return std::chrono::microseconds(late ? random() % 400 : 0);
}

cl_int Queue::Execute(const Command& command, cl_int awaited_failure) try {
  const Habits::Failures failures = TheSettings().habits.failures;
  command.event->Stamp(CL_PROFILING_COMMAND_START);
  std::this_thread::sleep_for(command.delay);
  if (awaited_failure != CL_SUCCESS && failures != Habits::Failures::kIsolated)
    Try(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  if (command.failure != CL_SUCCESS && failures == Habits::Failures::kSticky)
    context->sticky_failure = command.failure;
  Try(context->sticky_failure);
  Try(command.failure);
  command.work(inner.get());
  return Pocl().clFinish(inner.get());
} catch (const Refused& refused) {
  return refused.code;
}

void Queue::Run() {
  const auto ended = [](const auto& event) { return event->status <= CL_COMPLETE; };
  std::unique_lock lock(schedule_mutex);
  while (true) {
    ScheduleChanged().wait(lock, [&] {
      return flushed != 0 ? std::ranges::all_of(commands.front().waits, ended) : !counted;
    });
    if (flushed == 0) return;
    Command command = std::move(commands.front());
    commands.pop_front();
    --flushed;
    cl_int result = CL_SUCCESS;
    for (const auto& awaited : command.waits) result = std::min(result, awaited->status);
    const std::shared_ptr<Event> event = command.event;
    lock.unlock();
    result = Execute(command, result);
    // Its memory can be free by the time that its end is seen.
    command = {};
    event->Stamp(CL_PROFILING_COMMAND_END);
    lock.lock();
    event->End(result, lock);
  }
}

cl_int Await(const std::shared_ptr<Event>& event, std::unique_lock<std::mutex>& lock) {
  event->flush();
  ScheduleChanged().wait(lock, [&] { return event->status <= CL_COMPLETE; });
  return event->status;
}

cl_command_queue CreateQueue(cl_context context, cl_device_id device, cl_bitfield flags) {
  static std::atomic<uint32_t> created = 0;
  const Habits& habits = TheSettings().habits;
  if ((flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) && !habits.reports_out_of_order) {
    if (habits.refuses_unreported_queues) Try(CL_INVALID_QUEUE_PROPERTIES);
    flags &= ~CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
  }
  const auto queue = std::make_shared<Queue>();
  queue->context = Context::From(context).self;
  queue->device = &Device::From(device);
  queue->flags = flags;
  std::seed_seq seed = {TheSettings().seed, created++};
  queue->random.seed(seed);
  queue->inner = gpu::Queue(
      Make(Pocl().clCreateCommandQueue, queue->context->inner.get(), ThePlatform().cpu, 0));
  std::thread([queue] { queue->Run(); }).detach();
  return Queue::Publish(queue);
}

void ReleaseQueue(cl_command_queue handle) {
  const std::shared_ptr<Queue> queue = Queue::From(handle).self;
  const std::lock_guard lock(schedule_mutex);
  queue->Flush();
  if (queue->references == 1) queue->counted.reset();
  Queue::Release(handle);
  ScheduleChanged().notify_all();
}

void GetQueueInfo(cl_command_queue queue, cl_uint name, size_t capacity, void* value,
                  size_t* size) {
  if (name != CL_QUEUE_PROPERTIES) Try(CL_INVALID_VALUE);
  Result{capacity, value, size}.Value<cl_bitfield>(Queue::From(queue).flags);
}

void Flush(cl_command_queue queue) {
  const std::lock_guard lock(schedule_mutex);
  Queue::From(queue).Flush();
  Try(Queue::From(queue).context->sticky_failure);
}

void Finish(cl_command_queue handle) {
  std::unique_lock lock(schedule_mutex);
  const Queue& queue = Queue::From(handle);
  if (const std::shared_ptr<Event> last = queue.last) Await(last, lock);
  Try(queue.context->sticky_failure);
}

void WaitForEvents(cl_uint count, const cl_event* events) {
  std::unique_lock lock(schedule_mutex);
  bool failed = false;
  for (cl_event event : std::span(events, count))
    failed |= Await(std::shared_ptr(Event::From(event).self), lock) < 0;
  if (failed) Try(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

void GetEventInfo(cl_event event, cl_uint name, size_t capacity, void* value, size_t* size) {
  if (name != CL_EVENT_COMMAND_EXECUTION_STATUS) Try(CL_INVALID_VALUE);
  const std::lock_guard lock(schedule_mutex);
  const cl_int status = Event::From(event).status;
  if (status < 0 && TheSettings().habits.failures == Habits::Failures::kSticky) Try(status);
  Result{capacity, value, size}.Value<cl_int>(status);
}

void GetTime(cl_event handle, cl_uint name, size_t capacity, void* value, size_t* size) {
  const std::lock_guard lock(schedule_mutex);
  const Event& event = Event::From(handle);
  if (!event.timed || event.status != CL_COMPLETE) Try(CL_PROFILING_INFO_NOT_AVAILABLE);
  const size_t index = name - CL_PROFILING_COMMAND_QUEUED;
  if (index >= event.times.size()) Try(CL_INVALID_VALUE);
  Result{capacity, value, size}.Value<cl_ulong>(event.times.at(index));
}

void SetCallback(cl_event handle, cl_int, void (*function)(cl_event, cl_int, void*), void* data) {
  std::unique_lock lock(schedule_mutex);
  const std::shared_ptr<Event> event = Event::From(handle).self;
  event->callbacks.emplace_back([=](cl_int status) { function(handle, status, data); });
  if (event->status <= CL_COMPLETE) event->End(event->status, lock);
}

cl_event CreateUserEvent(cl_context) { return Event::Publish(std::make_shared<Event>()); }

void SetUserEvent(cl_event handle, cl_int status) {
  std::unique_lock lock(schedule_mutex);
  std::shared_ptr(Event::From(handle).self)->End(status, lock);
}

}  // namespace

Memory& Enqueue::Use(cl_mem handle) {
  Memory& memory = Memory::From(handle);
  memory.allocation->Reside(*Queue::From(queue).device);
  kept.push_back(memory.self);
  return memory;
}

void Enqueue::Submit(size_t size, Work work, bool blocking) {
  const Fault fault = Inject(current_call, size);
  Try(fault.refusal);
  Queue& own = Queue::From(queue);
  std::unique_lock lock(schedule_mutex);
  Command& command = own.commands.emplace_back(Command{.kept = std::move(kept),
                                                       .work = std::move(work),
                                                       .failure = fault.failure,
                                                       .delay = fault.duration + own.DrawDelay()});
  for (cl_event awaited : std::span(waits, wait_count))
    command.waits.push_back(Event::From(awaited).self);
  const std::shared_ptr<Event> made = own.last = command.event;
  made->timed = own.flags & CL_QUEUE_PROFILING_ENABLE;
  made->flush = [weak = std::weak_ptr(own.self)] {
    if (const auto alive = weak.lock()) alive->Flush();
  };
  made->Stamp(CL_PROFILING_COMMAND_QUEUED);
  made->Stamp(CL_PROFILING_COMMAND_SUBMIT);
  if (blocking) Try(Await(made, lock));
  if (event != nullptr) *event = Event::Publish(made);
}

void AddQueueEntries(cl_icd_dispatch& table) {
  SIM_ENTRY(clCreateCommandQueue, CreateQueue);
  SIM_ENTRY(clRetainCommandQueue, Queue::Retain);
  SIM_ENTRY(clReleaseCommandQueue, ReleaseQueue);
  SIM_ENTRY(clGetCommandQueueInfo, GetQueueInfo);
  SIM_ENTRY(clFlush, Flush);
  SIM_ENTRY(clFinish, Finish);
  SIM_ENTRY(clWaitForEvents, WaitForEvents);
  SIM_ENTRY(clGetEventInfo, GetEventInfo);
  SIM_ENTRY(clGetEventProfilingInfo, GetTime);
  SIM_ENTRY(clSetEventCallback, SetCallback);
  SIM_ENTRY(clCreateUserEvent, CreateUserEvent);
  SIM_ENTRY(clSetUserEventStatus, SetUserEvent);
  SIM_ENTRY(clRetainEvent, Event::Retain);
  SIM_ENTRY(clReleaseEvent, Event::Release);
}

}  // namespace clutch::sim
