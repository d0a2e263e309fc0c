#include "tests/opencl/schedule_model.h"

namespace clutch::test {

ScheduleModel::ScheduleModel(const Gpu& gpu, std::mt19937& random)
    : gpu_(gpu), random_(random), callback_queue_(gpu.context, gpu.device) {
  const cl_command_queue_properties offered = gpu.device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>();
  for (const cl_command_queue_properties wanted :
       {0, 0, CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}) {
    queues_.push_back({cl::CommandQueue(gpu.context, gpu.device, wanted & offered),
                       !(wanted & offered & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)});
  }
}

ScheduleModel::~ScheduleModel() {
  for (const cl::UserEvent& gate : gates_) {
    if (gate() != nullptr) clSetUserEventStatus(gate(), CL_COMPLETE);
  }
  for (const QueueModel& queue : queues_) clFinish(queue.handle());
  for (const auto& [event, fate] : kept_) {
    cl_int status = CL_QUEUED;
    clGetEventInfo(event(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
    EXPECT_TRUE(fate == Fate::kSucceeds ? status == CL_COMPLETE : status < 0) << status;
  }
}

void ScheduleModel::Follow(Modelled& command, const Modelled& earlier, bool by_event) {
  command.gates.insert(earlier.gates.begin(), earlier.gates.end());
  if (by_event || (earlier.fate == Fate::kFails && !earlier.told))
    command.fate = std::max(command.fate, earlier.fate);
}

void ScheduleModel::Cover(QueueModel& queue, const Planned& command) {
  for (const Planned& earlier : queue.uncovered) {
    if (earlier != command) Follow(*command, *earlier, false);
  }
  queue.uncovered = {command};
}

void ScheduleModel::Tell(Modelled& command) {
  command.told = true;
  if (command.barrier && command.fate == Fate::kFails) Tell(*command.barrier);
}

Planned ScheduleModel::Plan(size_t index, const std::vector<Planned>& after, Fate own,
                            const cl::UserEvent* gate) {
  auto command = std::make_shared<Modelled>(Modelled{index});
  QueueModel& queue = queues_[index];
  queue.polled = false;
  if (gate != nullptr) command->waits.push_back(*gate);
  if (gate != nullptr && !gates_.empty() && gate == &gates_.back())
    command->gates.insert(gates_.size() - 1);
  for (Planned earlier : after) {
    if (!earlier) continue;
    const bool implied = earlier->told || (earlier->queue == index && queue.in_order);
    if (implied && (earlier->event() == nullptr || Below(8) != 0)) continue;
    if (earlier->event() == nullptr) earlier = Mark(earlier->queue);
    command->waits.push_back(earlier->event);
    Follow(*command, *earlier, true);
  }
  if ((command->barrier = queue.barrier)) Follow(*command, *queue.barrier, false);
  queue.uncovered.push_back(command);
  if (queue.in_order) Cover(queue, queue.barrier = command);
  // What is cancelled never gets to fail by itself.
  if (command->fate == Fate::kSucceeds) command->fate = own;
  return command;
}

bool ScheduleModel::Enqueue(const Planned& command, bool blocking,
                            const std::function<void(cl::Event*)>& enqueue, bool needs_event) {
  if (blocking) Open(command->gates);
  const cl_int error =
      ErrorOf([&] { enqueue(needs_event || Below(2) == 0 ? &command->event : nullptr); });
  EXPECT_EQ(error == CL_SUCCESS, !blocking || command->fate == Fate::kSucceeds) << error;
  command->waits.clear();
  if (blocking) Tell(*command);
  if (command->event() != nullptr && Below(2) == 0)
    kept_.emplace_back(command->event, command->fate);
  return error == CL_SUCCESS;
}

Planned ScheduleModel::Mark(size_t index, bool barrier) {
  Planned marker = Plan(index, {});
  QueueModel& queue = queues_[index];
  Cover(queue, marker);
  if (barrier) queue.barrier = marker;
  const auto enqueue = [&](cl::Event* event) {
    barrier ? queue.handle.enqueueBarrierWithWaitList(nullptr, event)
            : queue.handle.enqueueMarkerWithWaitList(nullptr, event);
  };
  Enqueue(marker, false, enqueue, true);
  return marker;
}

void ScheduleModel::Await(const Planned& command) {
  if (!command || command->told) return;
  if (command->event() == nullptr) return Await(Mark(command->queue));
  Open(command->gates);
  bool succeeded = false;
  if (Below(4) == 0) {
    QueueOf(command).flush();
    while (StatusOf(command->event) > CL_COMPLETE) std::this_thread::yield();
    succeeded = StatusOf(command->event) == CL_COMPLETE;
    QueueModel& queue = queues_[command->queue];
    queue.polled |= command->fate == Fate::kFails && !queue.uncovered.empty() &&
                    queue.uncovered.back() == command;
  } else {
    succeeded = clWaitForEvents(1, &command->event()) == CL_SUCCESS;
  }
  EXPECT_EQ(succeeded, command->fate == Fate::kSucceeds);
  Tell(*command);
}

void ScheduleModel::Finish(size_t index) {
  QueueModel& queue = queues_[index];
  Modelled all = {.fate = std::exchange(queue.polled, false) ? Fate::kFails : Fate::kSucceeds};
  for (const Planned& command : queue.uncovered) Follow(all, *command, false);
  Open(all.gates);
  const cl_int error = clFinish(queue.handle());
  EXPECT_EQ(error == CL_SUCCESS, all.fate == Fate::kSucceeds) << error;
  for (const Planned& command : std::exchange(queue.uncovered, {})) Tell(*command);
  queue.barrier.reset();
}

void ScheduleModel::FinishAll() {
  for (size_t index = 0; index < queues_.size(); ++index) Finish(index);
}

const cl::UserEvent& ScheduleModel::NewGate() { return gates_.emplace_back(gpu_.context); }

void ScheduleModel::Open(const std::set<size_t>& gates) {
  using Gates = std::vector<cl::UserEvent>;
  auto shut = std::make_unique<Gates>();
  for (const size_t gate : gates) {
    if (gates_[gate]() != nullptr) shut->push_back(std::exchange(gates_[gate], {}));
  }
  if (shut->empty()) return;
  std::ranges::shuffle(*shut, random_);
  const auto open = [](cl_event, cl_int, void* owned) {
    const std::unique_ptr<Gates> all(static_cast<Gates*>(owned));
    for (cl::UserEvent& gate : *all) gate.setStatus(CL_COMPLETE);
  };
  const size_t way = Below(3);
  if (way == 0) {
    open(nullptr, 0, shut.release());
  } else if (way == 1) {
    openers_.emplace_back([open, owned = shut.release(), pause = 1us * Below(300)] {
      std::this_thread::sleep_for(pause);
      open(nullptr, 0, owned);
    });
  } else {
    gpu_.Launch("add", cl::Buffer(gpu_.context, 0, 256), 1, &callback_queue_)
        .setCallback(CL_COMPLETE, open, shut.release());
    callback_queue_.flush();
  }
}

}  // namespace clutch::test
