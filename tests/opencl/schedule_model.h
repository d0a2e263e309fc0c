// What a program may expect of its commands: which gates each waits for, and how each ends.
//
// It holds the rule that whatever follows a failed command fails, until the program has been told.
#pragma once

#include <random>
#include <set>
#include <thread>

#include "tests/opencl/fixture.h"

namespace clutch::test {

// Cancelled is behind a user event that the program itself has failed.
enum class Fate { kSucceeds, kCancelled, kFails };

struct Modelled {
  size_t queue = 0;
  Fate fate = Fate::kSucceeds;
  std::set<size_t> gates;
  std::vector<cl::Event> waits;
  // Null if the program did not ask for one.
  cl::Event event;
  bool told = false;
  // The command that its queue put it behind.
  std::shared_ptr<Modelled> barrier;
};

using Planned = std::shared_ptr<Modelled>;

class ScheduleModel {
 public:
  ScheduleModel(const Gpu& gpu, std::mt19937& random);
  // Checks the status of the events that it has kept.
  ~ScheduleModel();

  size_t queue_count() const { return queues_.size(); }
  const cl::CommandQueue& QueueOf(const Planned& command) const {
    return queues_[command->queue].handle;
  }

  // The next command of the queue, with a wait list that puts it behind `after`.
  Planned Plan(size_t queue, const std::vector<Planned>& after, Fate own = Fate::kSucceeds,
               const cl::UserEvent* gate = nullptr);
  // Calls `enqueue` with the place for an event, which is sometimes null, and checks its result.
  // Returns whether the call succeeded.
  bool Enqueue(const Planned& command, bool blocking,
               const std::function<void(cl::Event*)>& enqueue, bool needs_event = false);
  // A marker or a barrier that covers the whole queue.
  Planned Mark(size_t queue, bool barrier = false);

  // Each opens only the gates that it must.
  void Await(const Planned& command);
  void Finish(size_t queue);
  void FinishAll();

  // A user event that stays shut until a blocking call needs it.
  const cl::UserEvent& NewGate();

 private:
  struct QueueModel {
    cl::CommandQueue handle;
    bool in_order;
    Planned barrier;
    // Those since the last command that covers all earlier ones.
    std::vector<Planned> uncovered;
    // Its latest command has failed, and the program has only polled that.
    bool polled = false;
  };

  size_t Below(size_t limit) { return random_() % limit; }
  static void Follow(Modelled& command, const Modelled& earlier, bool by_event);
  static void Cover(QueueModel& queue, const Planned& command);
  static void Tell(Modelled& command);
  // From this thread, from another, or from a callback.
  void Open(const std::set<size_t>& gates);

  const Gpu& gpu_;
  std::mt19937& random_;
  std::vector<QueueModel> queues_;
  cl::CommandQueue callback_queue_;
  // Null once opened.
  std::vector<cl::UserEvent> gates_;
  std::vector<std::pair<cl::Event, Fate>> kept_;
  std::vector<std::jthread> openers_;
};

}  // namespace clutch::test
