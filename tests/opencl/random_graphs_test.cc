// Runs seeded, random command graphs against a model of their memory and of how each command ends.
// Each command goes behind the previous one on the same memory, so no result depends on timing.
#include <malloc.h>

#include <list>
#include <span>

#include "tests/opencl/schedule_model.h"

namespace clutch::test {
namespace {

// A multiple of every device's alignment and of the kernel's group size.
constexpr size_t kUnit = 256;
// What a failed command may have left.
constexpr int64_t kUnknown = -1;

// The simulated GPU knows commands by their number of words.
constexpr size_t kRefusedWords = 13;
constexpr size_t kFailedWords = 17;
constexpr size_t kSlowWords = 19;
constexpr char kGraphFaults[] =
    "clEnqueue* size=52 refuse=-5; clEnqueueNDRangeKernel size=13 refuse=-4;"
    "clEnqueue* size=68 fail=-5; clEnqueueNDRangeKernel size=17 fail=-5;"
    "clEnqueue* size=76 delay=2; clEnqueueNDRangeKernel size=19 stall=1";

using Expected = std::vector<int64_t>;

bool Matches(std::span<const cl_uint> seen, std::span<const int64_t> expected) {
  return std::ranges::equal(seen, expected,
                            [](cl_uint a, int64_t b) { return b == kUnknown || a == b; });
}

struct GraphOptions {
  bool in_place = false;
  std::string habits;
  // No other thread uses the context.
  bool alone = true;
};

class RandomGraph {
 public:
  RandomGraph(const Gpu& gpu, unsigned seed, GraphOptions options)
      : gpu_(gpu), options_(std::move(options)), random_(seed), injects_(Below(3) != 0) {
    injects_ &= !options_.habits.empty();
    for (int i = 0; i < 6; ++i) AddMemory();
    image_.model.assign(kUnit * 8, 0);
    image_.image = {gpu.context, CL_MEM_COPY_HOST_PTR,   {CL_RGBA, CL_UNSIGNED_INT8}, kUnit, 8,
                    0,           Words(kUnit * 8).data()};
  }

  void Run(int steps) {
    for (int i = 0; i < steps && !testing::Test::HasFailure(); ++i) Step();
    schedule_.FinishAll();
    for (const Check& check : checks_) ASSERT_TRUE(Matches(check.seen, check.expected));
    for (Tracked& memory : memories_) {
      memory.last.reset();
      Read({memory, 0, memory.model.size()}, 0, true);
      ASSERT_TRUE(Matches(checks_.back().seen, checks_.back().expected));
    }
  }

 private:
  struct Tracked {
    std::unique_ptr<cl_uint[]> storage;
    // Set if the device works on it in place.
    cl_uint* host = nullptr;
    cl::Buffer buffer;
    cl::Image2D image;
    Expected model;
    Planned last;
  };
  struct Range {
    std::span<int64_t> model() const { return std::span(memory.model).subspan(first, count); }

    Tracked& memory;
    size_t first;
    size_t count;
    Fate fate = Fate::kSucceeds;
  };
  struct Check {
    Words seen;
    Expected expected;
  };

  size_t Below(size_t limit) { return random_() % limit; }
  size_t AnyQueue() { return Below(schedule_.queue_count()); }
  Tracked& AnyMemory() { return memories_[Below(memories_.size())]; }

  void AddMemory() {
    const size_t units = Below(2) == 0 ? 1 + Below(8) : Below(2) == 0 ? 65 + Below(20) : 300;
    const Words words = Iota(kUnit * units, random_());
    Tracked& memory = memories_.emplace_back(Tracked{.model = {words.begin(), words.end()}});
    if (Below(3) != 0) {
      memory.buffer = gpu_.Upload(words, Below(2) == 0 ? 0 : CL_MEM_ALLOC_HOST_PTR);
      return;
    }
    memory.storage = std::make_unique<cl_uint[]>(words.size() + 64);
    cl_uint* start = &memory.storage[4 * Below(16)];
    std::ranges::copy(words, start);
    memory.buffer = cl::Buffer(gpu_.context, CL_MEM_USE_HOST_PTR, words.size() * 4, start);
    if (options_.in_place) memory.host = start;
  }

  Range AnyRange(Tracked& memory, bool may_fail = true) {
    const size_t units = memory.model.size() / kUnit;
    const size_t first = Below(3) == 0 ? 0 : Below(units);
    Range range = {memory, kUnit * first,
                   kUnit * (Below(3) == 0 ? units - first : 1 + Below(units - first))};
    if (injects_ && may_fail && memory.buffer() != nullptr && Below(25) == 0) Spoil(range);
    return range;
  }

  void Spoil(Range& range) {
    // After a failure on the device, NVIDIA's context is lost.
    range.count = options_.habits == "nvidia" || Below(2) == 0 ? kRefusedWords : kFailedWords;
    range.fate = Fate::kFails;
  }

  // Transfers in place never reach the driver, so they cannot be made to fail.
  Range TransferRange() {
    Tracked& memory = Below(8) == 0 ? image_ : AnyMemory();
    return AnyRange(memory, memory.host == nullptr);
  }

  Planned Plan(size_t queue, const Range& range, Tracked* other = nullptr,
               const cl::UserEvent* gate = nullptr) {
    if (gate == nullptr && gates_ && Below(8) == 0) gate = &schedule_.NewGate();
    Planned command = schedule_.Plan(
        queue, {range.memory.last, other != nullptr ? other->last : nullptr}, range.fate, gate);
    if (other != nullptr) other->last = command;
    return range.memory.last = command;
  }

  template <typename Values>
  static void Store(const Range& range, const Planned& command, const Values& values) {
    std::copy_n(values.begin(), range.count, range.model().begin());
    if (command->fate != Fate::kSucceeds) std::ranges::fill(range.model(), kUnknown);
  }

  void Transfer(const Range& range, const Planned& command, bool writes, bool blocking,
                cl_uint* words, bool needs_event) {
    const cl::CommandQueue& on = schedule_.QueueOf(command);
    const Tracked& memory = range.memory;
    const std::array<size_t, 3> origin = {0, range.first / kUnit, 0};
    const std::array<size_t, 3> extent = {kUnit, range.count / kUnit, 1};
    const auto enqueue = [&](cl::Event* event) {
      const auto* waits = &command->waits;
      if (memory.image() != nullptr) {
        writes ? on.enqueueWriteImage(memory.image, blocking, origin, extent, 0, 0, words, waits,
                                      event)
               : on.enqueueReadImage(memory.image, blocking, origin, extent, 0, 0, words, waits,
                                     event);
      } else {
        writes ? on.enqueueWriteBuffer(memory.buffer, blocking, range.first * 4, range.count * 4,
                                       words, waits, event)
               : on.enqueueReadBuffer(memory.buffer, blocking, range.first * 4, range.count * 4,
                                      words, waits, event);
      }
    };
    schedule_.Enqueue(command, blocking, enqueue, needs_event);
  }

  void Write(const Range& range, size_t queue, bool blocking) {
    Words& source = sources_.emplace_back(Iota(range.count, random_()));
    const Planned command = Plan(queue, range);
    Store(range, command, source);
    Transfer(range, command, true, blocking, source.data(), range.fate == Fate::kFails);
    if (!blocking) return;
    sources_.pop_back();
    ExpectInPlace(range.memory);
  }

  Check& Read(const Range& range, size_t queue, bool blocking,
              const cl::UserEvent* gate = nullptr) {
    Check& check = checks_.emplace_back(Check{Words(range.count), Expected(range.count, kUnknown)});
    const Planned command = Plan(queue, range, nullptr, gate);
    if (command->fate == Fate::kSucceeds) std::ranges::copy(range.model(), check.expected.begin());
    Transfer(range, command, false, blocking, check.seen.data(), false);
    if (blocking) {
      EXPECT_TRUE(Matches(check.seen, check.expected));
    }
    return check;
  }

  // Passes bytes on through this process, before they have arrived.
  void Relay() {
    const Range from = TransferRange();
    const Range to = {AnyMemory(), 0, from.count};
    if (&to.memory == &from.memory || to.memory.model.size() < from.count ||
        from.fate != Fate::kSucceeds) {
      return;
    }
    Check* relayed = nullptr;
    cl_uint* words = from.memory.host != nullptr ? from.memory.host + from.first : nullptr;
    if (words == nullptr) words = (relayed = &Read(from, AnyQueue(), false))->seen.data();
    const Planned command = Plan(AnyQueue(), to, &from.memory);
    if (to.memory.host != nullptr && from.memory.buffer() != nullptr && Below(2) == 0) {
      // Straight into the memory that the other buffer uses.
      Store(to, command, from.model());
      return Transfer(from, command, false, false, to.memory.host, false);
    }
    Store(to, command, relayed != nullptr ? std::span(relayed->expected) : from.model());
    Transfer(to, command, true, false, words, false);
  }

  void Fill(const Range& range, size_t queue, const cl::UserEvent* gate = nullptr) {
    const Planned command = Plan(queue, range, nullptr, gate);
    const auto value = static_cast<cl_uint>(random_());
    Store(range, command, Words(range.count, value));
    schedule_.Enqueue(command, false, [&](cl::Event* event) {
      schedule_.QueueOf(command).enqueueFillBuffer(range.memory.buffer, value, range.first * 4,
                                                   range.count * 4, &command->waits, event);
    });
  }

  void Copy() {
    const Range from = AnyRange(AnyMemory());
    const Range to = {AnyMemory(), 0, from.count};
    if (&to.memory == &from.memory || to.memory.model.size() < from.count) return;
    const Planned command = Plan(AnyQueue(), from, &to.memory);
    Store(to, command, from.model());
    schedule_.Enqueue(command, false, [&](cl::Event* event) {
      schedule_.QueueOf(command).enqueueCopyBuffer(from.memory.buffer, to.memory.buffer,
                                                   from.first * 4, 0, from.count * 4,
                                                   &command->waits, event);
    });
  }

  // Each launch has a sub-buffer of its own, or changes the arguments of one lasting kernel.
  void Launch(const Range& range, size_t queue, bool first_refused = false) {
    const Planned command = Plan(queue, range);
    const auto value = static_cast<cl_uint>(Below(3));
    Expected sums(range.model().begin(), range.model().end());
    for (int64_t& sum : sums) sum = sum == kUnknown ? sum : static_cast<cl_uint>(sum + value);
    Store(range, command, sums);
    const cl_buffer_region region = {range.first * 4, range.count * 4};
    const cl::Buffer target = range.first == 0 ? range.memory.buffer
                                               : range.memory.buffer.createSubBuffer(
                                                     0, CL_BUFFER_CREATE_TYPE_REGION, &region);
    add_.setArg(0, target);
    add_.setArg(1, value);
    schedule_.Enqueue(command, false, [&](cl::Event* event) {
      const cl::CommandQueue& on = schedule_.QueueOf(command);
      if (first_refused) {
        on.enqueueBarrierWithWaitList(&command->waits);
        command->waits.clear();
        EXPECT_CL_ERROR(CL_INVALID_WORK_GROUP_SIZE,
                        on.enqueueNDRangeKernel(add_, cl::NullRange, 512, 512));
      }
      on.enqueueNDRangeKernel(add_, cl::NullRange, range.count, range.count % 64 == 0 ? 64 : 1,
                              &command->waits, event);
    });
  }

  void Map(bool blocking) {
    Tracked& memory = AnyMemory();
    Range range = AnyRange(memory, memory.host == nullptr);
    const cl_map_flags flags = std::array<cl_map_flags, 3>{
        CL_MAP_READ, CL_MAP_READ | CL_MAP_WRITE,
        CL_MAP_WRITE_INVALIDATE_REGION}[Below(blocking && range.fate == Fate::kSucceeds ? 3 : 2)];
    const Planned map = Plan(AnyQueue(), range);
    cl_uint* mapped = nullptr;
    const auto enqueue = [&](cl::Event* event) {
      mapped = static_cast<cl_uint*>(schedule_.QueueOf(map).enqueueMapBuffer(
          memory.buffer, blocking, flags, range.first * 4, range.count * 4, &map->waits, event));
    };
    if (!schedule_.Enqueue(map, blocking, enqueue)) return;
    if (blocking && (flags & CL_MAP_READ)) {
      EXPECT_TRUE(Matches({mapped, range.count}, range.model()));
    }
    range.fate = Fate::kSucceeds;
    const Planned unmap = Plan(AnyQueue(), range);
    if (blocking && flags != CL_MAP_READ) {
      std::iota(mapped, mapped + range.count, random_());
      Store(range, unmap, std::span(mapped, range.count));
    }
    schedule_.Enqueue(unmap, false, [&](cl::Event* event) {
      schedule_.QueueOf(unmap).enqueueUnmapMemObject(memory.buffer, mapped, &unmap->waits, event);
    });
  }

  static void ExpectInPlace(const Tracked& memory) {
    if (memory.host == nullptr) return;
    EXPECT_TRUE(Matches({memory.host, memory.model.size()}, memory.model));
  }

  // Reads and writes a buffer's host memory with no map.
  void TouchInPlace() {
    const Range range = AnyRange(AnyMemory(), false);
    schedule_.Await(range.memory.last);
    if (range.memory.host == nullptr) return;
    ExpectInPlace(range.memory);
    std::iota(range.memory.host + range.first, range.memory.host + range.first + range.count,
              random_());
    std::copy_n(range.memory.host + range.first, range.count, range.model().begin());
  }

  // The program fails a gate that a command waits for.
  void Cancel() {
    Range range = AnyRange(AnyMemory(), false);
    range.fate = Fate::kCancelled;
    cl::UserEvent gate(gpu_.context);
    Fill(range, AnyQueue(), &gate);
    gate.setStatus(-77);
  }

  // The steps below start from idle queues, which is where Clutch takes shortcuts.
  void Drain() {
    schedule_.FinishAll();
    image_.last.reset();
    for (Tracked& memory : memories_) memory.last.reset();
    gates_ = false;
  }

  // A read that was enqueued first, and that its gate puts behind a blocking write.
  void WriteBeforeOpeningAGate() {
    Tracked& memory = Below(3) == 0 ? image_ : AnyMemory();
    const Range range = AnyRange(memory, false);
    cl::UserEvent gate(gpu_.context);
    Check& check = Read(range, 1, false, &gate);
    const Planned read = std::exchange(memory.last, nullptr);
    Write(range, 0, true);
    std::ranges::copy(range.model(), check.expected.begin());
    gate.setStatus(CL_COMPLETE);
    memory.last = read;
  }

  // Blocking writes that may return early, each seen at once from another queue.
  void WriteBackToBack() {
    Write(AnyRange(image_), 0, true);
    const Range range = AnyRange(AnyMemory(), false);
    Write(range, 0, true);
    Read(range, 1, Below(2) == 0);
  }

  // If a blocking write returns before it fails, whatever comes next must fail, on any queue.
  void FailABlockingWrite() {
    Range range = AnyRange(AnyMemory(), false);
    if (range.memory.host != nullptr) return;
    Spoil(range);
    std::ranges::fill(range.model(), kUnknown);
    cl_uint word = 0;
    const cl::CommandQueue own(gpu_.context, gpu_.device);
    const cl::CommandQueue other(gpu_.context, gpu_.device);
    if (clEnqueueWriteBuffer(own(), range.memory.buffer(), CL_TRUE, range.first * 4,
                             range.count * 4, Words(range.count).data(), 0, nullptr,
                             nullptr) == CL_SUCCESS) {
      // The failure may be back by then, or not.
      std::this_thread::sleep_for(1ms * Below(3));
      EXPECT_NE(Below(2) == 0 ? clFinish(other())
                              : clEnqueueReadBuffer(other(), range.memory.buffer(), CL_TRUE, 0, 4,
                                                    &word, 0, nullptr, nullptr),
                CL_SUCCESS);
      EXPECT_NE(clFinish(own()), CL_SUCCESS);
    }
    EXPECT_EQ(clFinish(own()), CL_SUCCESS);
  }

  // Brief launches with no events, which the worker gets at once, and of which one fails.
  void FailWithinABatch() {
    Range range = AnyRange(AnyMemory(), false);
    Spoil(range);
    std::ranges::fill(range.memory.model, kUnknown);
    const cl::CommandQueue own(gpu_.context, gpu_.device);
    add_.setArg(0, range.memory.buffer);
    add_.setArg(1, 1U);
    for (const size_t failing : {SIZE_MAX, 1 + Below(8)}) {
      own.enqueueNDRangeKernel(add_, cl::NullRange, kSlowWords, 1);
      for (size_t i = 0; i < 12; ++i)
        own.enqueueNDRangeKernel(add_, cl::NullRange, i == failing ? range.count : 1, 1);
      EXPECT_EQ(clFinish(own()) == CL_SUCCESS, failing == SIZE_MAX);
    }
    Fill({range.memory, 0, range.memory.model.size()}, AnyQueue());
  }

  void RetryARefusedLaunch() {
    Tracked& memory = AnyMemory();
    Fill({memory, 0, kSlowWords}, 0);
    Launch({memory, 0, kUnit}, 1, true);
  }

  // Another thread opens and releases the gate of a blocking read.
  void ReleaseDuringABlockingCall() {
    const Tracked& memory = AnyMemory();
    const cl::CommandQueue own(gpu_.context, gpu_.device);
    cl_event gate = clCreateUserEvent(gpu_.context(), nullptr);
    const std::jthread opener([&] {
      // A marker is held once the read is in the queue.
      for (cl::Event marker; marker() == nullptr || StatusOf(marker) != CL_QUEUED;)
        own.enqueueMarkerWithWaitList(nullptr, &marker);
      clSetUserEventStatus(gate, CL_COMPLETE);
      clReleaseEvent(gate);
    });
    cl_uint word = 0;
    EXPECT_EQ(clEnqueueReadBuffer(own(), memory.buffer(), CL_TRUE, 0, 4, &word, 1, &gate, nullptr),
              CL_SUCCESS);
    EXPECT_TRUE(Matches({&word, 1}, {memory.model.data(), 1}));
  }

  void StepFromIdle() {
    Drain();
    const size_t kind = Below(7);
    const bool refuses_large_groups = options_.habits == "generic" || options_.habits == "mesa";
    if (kind == 0) WriteBeforeOpeningAGate();
    if (kind == 1) WriteBackToBack();
    if (kind == 2 && injects_ && options_.alone) FailABlockingWrite();
    if (kind == 3 && refuses_large_groups && options_.alone) RetryARefusedLaunch();
    if (kind == 4) ReleaseDuringABlockingCall();
    if (kind == 5 && injects_) FailWithinABatch();
    gates_ = true;
  }

  void Step() {
    const bool blocking = Below(4) == 0;
    switch (Below(16)) {
      case 0:
      case 1:
        return Write(TransferRange(), AnyQueue(), blocking);
      case 2:
      case 3:
        Read(TransferRange(), AnyQueue(), blocking);
        return;
      case 4:
        return Relay();
      case 5:
      case 6:
        return Fill(AnyRange(AnyMemory()), AnyQueue());
      case 7:
        return Copy();
      case 8:
        return Map(blocking);
      case 9:
        return TouchInPlace();
      case 10:
        if (Below(4) == 0) return Cancel();
        if (Below(2) == 0) return schedule_.Finish(AnyQueue());
        schedule_.Mark(AnyQueue(), Below(2) == 0);
        return;
      case 11:
        return StepFromIdle();
      default:
        // Several in a row, so that the worker gets them as a batch.
        for (size_t queue = AnyQueue(), left = 1 + Below(3); left != 0; --left)
          Launch(AnyRange(AnyMemory()), queue);
    }
  }

  const Gpu& gpu_;
  const GraphOptions options_;
  std::mt19937 random_;
  bool injects_;
  bool gates_ = true;
  cl::Kernel add_{gpu_.program, "add"};
  std::vector<Tracked> memories_;
  Tracked image_;
  std::list<Words> sources_;
  std::list<Check> checks_;
  // Last, so that all commands end before their memory goes.
  ScheduleModel schedule_{gpu_, random_};
};

class RandomGraphs : public OpenCl {
 protected:
  void SetUp() override {
    // Freed memory no longer looks right.
    mallopt(M_PERTURB, 0x55);
    if (!options.habits.empty()) rules_ = BuildRules(*this, kGraphFaults);
  }
  void TearDown() override {
    mallopt(M_PERTURB, 0);
    if (!options.habits.empty()) SetFaults(*this, "");
    OpenCl::TearDown();
  }

  void RunSeeds(unsigned first, unsigned count) const {
    for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      RandomGraph(*this, seed, options).Run(120);
    }
  }

  static unsigned Variable(const char* name, unsigned otherwise) {
    return getenv(name) != nullptr ? std::stoul(getenv(name)) : otherwise;
  }

  GraphOptions options = {UsesHostPointersInPlace(), SimulatedHabits(*this)};

 private:
  cl::Program rules_;
};

TEST_F(RandomGraphs, MatchTheModel) {
  RunSeeds(Variable("CLUTCH_TEST_SEED", 0), Variable("CLUTCH_TEST_GRAPHS", 40));
}

TEST_F(RandomGraphs, MatchTheModelOnThreadsThatShareAContext) {
  options.alone = false;
  std::vector<std::jthread> threads;
  for (const unsigned first : {1000, 2000, 3000, 4000})
    threads.emplace_back([this, first] { RunSeeds(first, 4); });
}

}  // namespace
}  // namespace clutch::test
