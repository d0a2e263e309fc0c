// Runs seeded, random command graphs against a model. Each command waits for the previous one on
// the same memory, and for random others, so the result does not depend on the schedule.
#include <list>
#include <random>
#include <span>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

// A multiple of every device's alignment and of the kernel's group size.
constexpr size_t kUnit = 256;

class RandomGraphs : public OpenCl, public testing::WithParamInterface<int> {
 protected:
  struct Tracked {
    std::unique_ptr<cl_uint[]> host;
    cl::Buffer buffer;
    Words model;
    cl::Event last;
  };
  struct Check {
    Words seen;
    Words expected;
  };

  size_t Below(size_t limit) { return random() % limit; }

  void AddMemory() {
    const size_t words = kUnit * (Below(2) == 0 ? 1 + Below(8) : 100 + Below(400));
    Tracked& memory = memories.emplace_back(Tracked{.model = Iota(words, random())});
    if (Below(3) != 0) {
      memory.buffer = Upload(memory.model, Below(2) == 0 ? 0 : CL_MEM_ALLOC_HOST_PTR);
      return;
    }
    memory.host = std::make_unique<cl_uint[]>(words + 64);
    cl_uint* start = &memory.host[4 * Below(16)];
    std::ranges::copy(memory.model, start);
    memory.buffer = cl::Buffer(context, CL_MEM_USE_HOST_PTR, words * 4, start);
  }

  void OpenGates() {
    std::ranges::shuffle(gates, random);
    for (cl::UserEvent& gate : gates) gate.setStatus(CL_COMPLETE);
    gates.clear();
  }

  void Step() {
    Tracked& memory = memories[Below(memories.size())];
    Tracked& other = memories[Below(memories.size())];
    const cl::CommandQueue& on = queues[Below(queues.size())];
    const size_t units = memory.model.size() / kUnit;
    const size_t first = kUnit * Below(units);
    const size_t count = kUnit * (1 + Below(units - first / kUnit));
    const auto model = std::span(memory.model).subspan(first, count);
    const auto value = static_cast<cl_uint>(random());
    const bool blocking = Below(4) == 0;
    std::vector<cl::Event> waits;
    if (memory.last() != nullptr) waits.push_back(memory.last);
    if (other.last() != nullptr) waits.push_back(other.last);
    if (Below(6) == 0) waits.push_back(gates.emplace_back(context));
    if (blocking) OpenGates();

    switch (Below(7)) {
      case 0: {
        const Words& source = sources.emplace_back(Iota(count, value));
        std::ranges::copy(source, model.begin());
        on.enqueueWriteBuffer(memory.buffer, blocking, first * 4, count * 4, source.data(), &waits,
                              blocking ? nullptr : &memory.last);
        break;
      }
      case 1: {
        Check& check = checks.emplace_back(Check{Words(count), {model.begin(), model.end()}});
        on.enqueueReadBuffer(memory.buffer, blocking, first * 4, count * 4, check.seen.data(),
                             &waits, &memory.last);
        if (&other == &memory || other.model.size() < count) break;
        // Passes the bytes on through this process, before they have arrived.
        waits.push_back(memory.last);
        std::ranges::copy(model, other.model.begin());
        queues[Below(queues.size())].enqueueWriteBuffer(other.buffer, CL_FALSE, 0, count * 4,
                                                        check.seen.data(), &waits, &other.last);
        break;
      }
      case 2:
        std::ranges::fill(model, value);
        on.enqueueFillBuffer(memory.buffer, value, first * 4, count * 4, &waits, &memory.last);
        break;
      case 3:
        if (&other == &memory || other.model.size() < count) break;
        std::ranges::copy(model, other.model.begin());
        on.enqueueCopyBuffer(memory.buffer, other.buffer, first * 4, 0, count * 4, &waits,
                             &memory.last);
        other.last = memory.last;
        break;
      case 4:
        Map(on, memory, first, model, blocking, waits);
        break;
      default: {
        const cl_buffer_region range = {first * 4, count * 4};
        for (cl_uint& word : model) word += value;
        memory.last =
            Launch("add", memory.buffer.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range),
                   value, &on, waits);
      }
    }
  }

  void Map(const cl::CommandQueue& on, Tracked& memory, size_t first, std::span<cl_uint> model,
           bool blocking, const std::vector<cl::Event>& waits) {
    const cl_map_flags flags =
        std::array<cl_map_flags, 3>{CL_MAP_READ, CL_MAP_READ | CL_MAP_WRITE,
                                    CL_MAP_WRITE_INVALIDATE_REGION}[Below(blocking ? 3 : 2)];
    auto* mapped = static_cast<cl_uint*>(on.enqueueMapBuffer(
        memory.buffer, blocking, flags, first * 4, model.size_bytes(), &waits, &memory.last));
    if (blocking && (flags & CL_MAP_READ))
      checks.push_back({{mapped, mapped + model.size()}, {model.begin(), model.end()}});
    if (blocking && flags != CL_MAP_READ) {
      std::iota(model.begin(), model.end(), random());
      std::ranges::copy(model, mapped);
    }
    const std::vector<cl::Event> after = {memory.last};
    on.enqueueUnmapMemObject(memory.buffer, mapped, &after, &memory.last);
  }

  std::mt19937 random{static_cast<unsigned>(GetParam())};
  std::vector<cl::CommandQueue> queues;
  std::vector<Tracked> memories;
  std::vector<cl::UserEvent> gates;
  std::list<Words> sources;
  std::list<Check> checks;
};

TEST_P(RandomGraphs, MatchTheModel) {
  const cl_command_queue_properties offered = device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>();
  for (const cl_command_queue_properties wanted :
       {0, 0, CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}) {
    queues.emplace_back(context, device, wanted & offered);
  }
  for (int i = 0; i < 6; ++i) AddMemory();
  for (int i = 0; i < 300; ++i) Step();
  OpenGates();
  for (const cl::CommandQueue& each : queues) each.finish();
  for (const Check& check : checks) ASSERT_TRUE(check.seen == check.expected);
  for (const Tracked& memory : memories) ASSERT_TRUE(Download(memory.buffer) == memory.model);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraphs, testing::Range(0, 25));

}  // namespace
}  // namespace clutch::test
