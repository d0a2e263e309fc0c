#include <future>
#include <mutex>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

class Events : public OpenCl {
 protected:
  // Records the statuses that an event's three callbacks are given.
  void Watch(cl::Event& event) {
    for (const cl_int trigger : {CL_COMPLETE, CL_SUBMITTED, CL_RUNNING}) {
      event.setCallback(
          trigger,
          [](cl_event, cl_int status, void* self) {
            const std::lock_guard lock(static_cast<Events*>(self)->mutex_);
            static_cast<Events*>(self)->seen_.push_back(status);
          },
          this);
    }
  }
  std::vector<cl_int> Seen() {
    const auto copy = [this] {
      const std::lock_guard lock(mutex_);
      return seen_;
    };
    Eventually([&] { return copy().size() == 3; });
    return copy();
  }

  cl::UserEvent gate{context};
  const cl::Buffer buffer = Upload(Words(64));

 private:
  std::mutex mutex_;
  std::vector<cl_int> seen_;
};

TEST_F(Events, PassThroughAllFourStates) {
  const cl::Buffer word = Upload({0});
  Download(word);
  const cl::Event slow = Launch("churn", word, 1000, nullptr, {gate});
  cl::Event next = Launch("add", buffer, 1);
  Watch(next);
  EXPECT_EQ(StatusOf(gate), CL_SUBMITTED);
  EXPECT_EQ(StatusOf(next), CL_QUEUED);
  gate.setStatus(CL_COMPLETE);
  queue.flush();
  EXPECT_LE(StatusOf(slow), CL_RUNNING);
  EXPECT_LE(StatusOf(next), CL_SUBMITTED);
  queue.finish();
  EXPECT_EQ(StatusOf(slow), CL_COMPLETE);
  EXPECT_EQ(Seen(), (std::vector<cl_int>{CL_SUBMITTED, CL_RUNNING, CL_COMPLETE}));
}

TEST_F(Events, CallbacksFireWhileTheApplicationCallsNothing) {
  {
    cl::Event event = Launch("add", buffer, 1, nullptr, {gate});
    Watch(event);
  }
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(Seen().back(), CL_COMPLETE);
}

TEST_F(Events, AFailedUserEventEndsItsDependants) {
  cl::Event event = Launch("add", buffer, 1, nullptr, {gate});
  Watch(event);
  gate.setStatus(-5);
  EXPECT_CL_ERROR(CL_INVALID_OPERATION, gate.setStatus(CL_COMPLETE));
  EXPECT_CL_ERROR(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, event.wait());
  EXPECT_THAT(Seen(), testing::Each(testing::Lt(0)));
  cl_uint word = 0;
  const std::vector<cl::Event> waits = {event};
  EXPECT_CL_ERROR(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
                  queue.enqueueReadBuffer(buffer, CL_TRUE, 0, 4, &word, &waits));
  EXPECT_EQ(Download(buffer), Words(64));
}

TEST_F(Events, WhatTheProgramItselfCancelsFailsNoFinish) {
  const cl::Event cancelled = Launch("add", buffer, 1, nullptr, {gate});
  const cl::Event behind = Launch("add", buffer, 2);
  gate.setStatus(-5);
  Launch("add", buffer, 4);
  EXPECT_EQ(clFinish(queue()), CL_SUCCESS);
  EXPECT_LT(std::max(StatusOf(cancelled), StatusOf(behind)), 0);
  EXPECT_EQ(Download(buffer), Words(64, 4));
}

TEST_F(Events, UnmappingAFailedMapLeavesTheBufferAlone) {
  const cl::Buffer filled = Upload(Iota(64));
  const std::vector<cl::Event> waits = {gate};
  void* mapped = queue.enqueueMapBuffer(filled, CL_FALSE, CL_MAP_WRITE, 0, 256, &waits);
  gate.setStatus(-5);
  queue.enqueueUnmapMemObject(filled, mapped);
  EXPECT_EQ(Download(filled), Iota(64));
}

TEST_F(Events, AMarkerDoesNotWaitForTheLongKernelBehindIt) {
  const cl::Buffer word = Upload({0});
  cl::Kernel churn(program, "churn");
  churn.setArg(0, word);
  const auto launch = [&](cl_uint rounds, cl::Event* event = nullptr) {
    churn.setArg(1, rounds);
    queue.enqueueTask(churn, nullptr, event);
  };
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 100; ++i) {
      launch(1);
      queue.finish();
    }
    // The worker sleeps, and then finds all of these at once.
    std::this_thread::sleep_for(20ms);
    cl::Event marker;
    cl::Event slow;
    for (int i = 0; i < 20; ++i) launch(1);
    queue.enqueueMarkerWithWaitList(nullptr, &marker);
    launch(150'000'000, &slow);
    marker.wait();
    EXPECT_GT(StatusOf(slow), CL_COMPLETE);
    queue.finish();
  }
}

TEST_F(Events, ABufferMayBeReleasedDuringItsBlockingMap) {
  cl_mem mapped = clCreateBuffer(context(), 0, 4, nullptr, nullptr);
  const std::jthread opener([&] {
    for (cl::Event marker; marker() == nullptr || StatusOf(marker) != CL_QUEUED;)
      queue.enqueueMarkerWithWaitList(nullptr, &marker);
    clReleaseMemObject(mapped);
    gate.setStatus(CL_COMPLETE);
  });
  cl_int error = CL_INVALID_VALUE;
  clEnqueueMapBuffer(queue(), mapped, CL_TRUE, CL_MAP_READ, 0, 4, 1, &gate(), nullptr, &error);
  EXPECT_EQ(error, CL_SUCCESS);
}

TEST_F(Events, ACallbackMayEnqueue) {
  std::function<void()> enqueue = [&] {
    Launch("add", buffer, 2);
    gate.setStatus(CL_COMPLETE);
  };
  Launch("add", buffer, 1)
      .setCallback(
          CL_COMPLETE,
          [](cl_event, cl_int, void* call) {
            std::function<void()> (*static_cast<std::function<void()>*>(call))();
          },
          &enqueue);
  gate.wait();
  EXPECT_EQ(Download(buffer), Words(64, 3));
}

TEST_F(Events, OneThreadsWaitDoesNotStallAnother) {
  Launch("add", buffer, 1, nullptr, {gate});
  auto waiter = std::async(std::launch::async, [&] { return Download(buffer); });
  EXPECT_EQ(waiter.wait_for(50ms), std::future_status::timeout);
  const cl::CommandQueue other(context, device);
  Launch("add", Upload(Words(64)), 1, &other).wait();
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(waiter.get(), Words(64, 1));
}

TEST_F(Events, AWriteTakesItsBytesOnlyAfterItsWaitList) {
  Words words(64);
  const std::vector<cl::Event> waits = {gate};
  queue.enqueueWriteBuffer(buffer, CL_FALSE, 0, 256, words.data(), &waits);
  std::ranges::fill(words, 8);
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(Download(buffer), words);
}

TEST_F(Events, AnOutOfOrderQueueRunsPastABlockedCommandButNotABarrier) {
  if (!(device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE))
    GTEST_SKIP();
  const cl::CommandQueue loose(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  const cl::Buffer other = Upload(Words(64));
  Launch("add", buffer, 1, &loose, {gate});
  Launch("add", other, 1, &loose).wait();
  loose.enqueueBarrierWithWaitList();
  const cl::Event behind = Launch("add", buffer, 1, &loose);
  EXPECT_EQ(StatusOf(behind), CL_QUEUED);
  gate.setStatus(CL_COMPLETE);
  loose.finish();
  EXPECT_EQ(Download(buffer), Words(64, 2));
}

TEST_F(Events, TheDeprecatedCallsKeepOrder) {
  ASSERT_EQ(clEnqueueWaitForEvents(queue(), 1, &gate()), CL_SUCCESS);
  ASSERT_EQ(clEnqueueBarrier(queue()), CL_SUCCESS);
  cl::Event marker;
  ASSERT_EQ(clEnqueueMarker(queue(), &marker()), CL_SUCCESS);
  EXPECT_GT(StatusOf(marker), CL_COMPLETE);
  gate.setStatus(CL_COMPLETE);
  marker.wait();
  EXPECT_EQ(marker.getInfo<CL_EVENT_COMMAND_TYPE>(), static_cast<cl_uint>(CL_COMMAND_MARKER));
}

TEST_F(Events, ProfilingTimesAreInOrderOnOneClock) {
  const cl::CommandQueue timed(context, device, CL_QUEUE_PROFILING_ENABLE);
  Words words(1 << 18);
  const cl::Buffer large = Upload(words);
  std::vector<cl::Event> events(3);
  timed.enqueueWriteBuffer(large, CL_FALSE, 0, words.size() * 4, words.data(), nullptr,
                           events.data());
  events[1] = Launch("add", buffer, 1, &timed);
  timed.enqueueReadBuffer(buffer, CL_TRUE, 0, 4, words.data(), nullptr, &events[2]);
  cl_ulong previous_end = 1;
  for (const cl::Event& event : events) {
    EXPECT_LE(event.getProfilingInfo<CL_PROFILING_COMMAND_QUEUED>(),
              event.getProfilingInfo<CL_PROFILING_COMMAND_SUBMIT>());
    EXPECT_LE(previous_end, event.getProfilingInfo<CL_PROFILING_COMMAND_START>());
    previous_end = event.getProfilingInfo<CL_PROFILING_COMMAND_END>();
    EXPECT_LE(event.getProfilingInfo<CL_PROFILING_COMMAND_START>(), previous_end);
  }
  const cl::Event untimed = Launch("add", buffer, 1);
  untimed.wait();
  EXPECT_CL_ERROR(CL_PROFILING_INFO_NOT_AVAILABLE,
                  untimed.getProfilingInfo<CL_PROFILING_COMMAND_END>());
}

TEST_F(Events, ALongHeldChainRunsAndIsFreed) {
  constexpr cl_uint kLinks = 50'000;
  cl::Event last = gate;
  for (cl_uint i = 0; i < kLinks; ++i) {
    const std::vector<cl::Event> waits = {last};
    queue.enqueueMarkerWithWaitList(&waits, &last);
  }
  gate.setStatus(CL_COMPLETE);
  last.wait();
  EXPECT_EQ(StatusOf(last), CL_COMPLETE);
}

TEST_F(Events, ManyThreadsShareOneContext) {
  std::vector<std::future<Words>> results;
  results.reserve(8);
  for (cl_uint thread = 0; thread < 8; ++thread) {
    results.push_back(std::async(std::launch::async, [this] {
      const cl::CommandQueue own(context, device);
      Words words(1 << 15);
      const cl::Buffer mine(context, 0, words.size() * 4);
      for (int round = 0; round < 50; ++round) {
        own.enqueueWriteBuffer(mine, CL_TRUE, 0, words.size() * 4, words.data());
        Launch("add", mine, 1, &own);
        own.enqueueReadBuffer(mine, CL_TRUE, 0, words.size() * 4, words.data());
      }
      return words;
    }));
  }
  for (auto& result : results) EXPECT_EQ(result.get(), Words(1 << 15, 50));
}

TEST_F(Events, QueuedIsTheTimeOfTheEnqueue) {
  const cl::CommandQueue timed(context, device, CL_QUEUE_PROFILING_ENABLE);
  const cl::Buffer buffer = Upload(Iota(64));
  Words words(64);
  cl::UserEvent gate(context);
  std::vector<cl::Event> events = {Launch("add", buffer, 1, &timed, {gate})};
  timed.enqueueReadBuffer(buffer, CL_FALSE, 0, 256, words.data(), nullptr, &events.emplace_back());
  for (int i = 0; i < 50; ++i) events.push_back(Launch("add", buffer, 1, &timed));
  timed.enqueueMarkerWithWaitList(nullptr, &events.emplace_back());
  std::this_thread::sleep_for(100ms);
  gate.setStatus(CL_COMPLETE);
  timed.finish();
  cl_ulong previous = 0;
  for (const cl::Event& event : events) {
    const cl_ulong queued = event.getProfilingInfo<CL_PROFILING_COMMAND_QUEUED>();
    EXPECT_GE(queued, std::exchange(previous, queued));
    EXPECT_GE(event.getProfilingInfo<CL_PROFILING_COMMAND_START>(), queued + 100'000'000);
  }
}

TEST_F(Events, CallbacksHaveRunWhenAFinishReturns) {
  const cl::Buffer buffer = Upload(Iota(64));
  std::atomic<int> ran = 0;
  cl::UserEvent gate(context);
  for (int i = 0; i < 3; ++i) {
    Launch("add", buffer, 1, nullptr, {gate})
        .setCallback(
            CL_COMPLETE,
            [](cl_event event, cl_int, void* count) {
              std::this_thread::sleep_for(30ms);
              // It would be waiting for itself.
              cl::Event(event, true).getInfo<CL_EVENT_COMMAND_QUEUE>().finish();
              ++*static_cast<std::atomic<int>*>(count);
            },
            &ran);
  }
  gate.setStatus(CL_COMPLETE);
  queue.finish();
  EXPECT_EQ(ran, 3);
  Eventually([&] { return ran == 3; });
}

TEST_F(Events, AFinishReturnsThoughACallbackWaitsForItsCaller) {
  const cl::Buffer buffer = Upload(Iota(64));
  // Only the first round is delayed, or this would outlast the test's time.
  for (int round = 0; round < 200; ++round) {
    cl::UserEvent gate(context);
    cl::Event event = Launch("add", buffer, 1, nullptr, {gate});
    std::atomic<int> step = 0;
    event.setCallback(
        CL_COMPLETE,
        [](cl_event, cl_int, void* shared) {
          while (*static_cast<std::atomic<int>*>(shared) != 1) std::this_thread::sleep_for(100us);
          *static_cast<std::atomic<int>*>(shared) = 2;
        },
        &step);
    gate.setStatus(CL_COMPLETE);
    queue.finish();
    EXPECT_EQ(step++, 0);
    while (step != 2) std::this_thread::sleep_for(100us);
  }
}

}  // namespace
}  // namespace clutch::test
