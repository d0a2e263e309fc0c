// What programs do again and again. The kernels are fast, so that the runtime's cost shows.
#include "tests/bench/film.h"

namespace clutch::test {
namespace {

// OpenCV's Mat::getUMat wraps the caller's arrays for one launch.
double WrapOnce(const Gpu& gpu) {
  Film film(gpu);
  Words result(kFrameWords);
  return Median([&] {
    const cl::Buffer in = film.NewBuffer(CL_MEM_USE_HOST_PTR, film.Next());
    const cl::Buffer out = film.NewBuffer(CL_MEM_USE_HOST_PTR, result.data());
    film.Filter(in, out);
    film.MapAndVerify(out);
  });
}

// Two lasting buffers, which the host fills and reads through maps.
double MapLasting(const Gpu& gpu, cl_mem_flags flags) {
  Film film(gpu);
  const size_t words = flags == CL_MEM_USE_HOST_PTR ? kFrameWords : 0;
  Words host[] = {Words(words), Words(words)};
  const cl::Buffer in = film.NewBuffer(flags, words == 0 ? nullptr : host[0].data());
  const cl::Buffer out = film.NewBuffer(flags, words == 0 ? nullptr : host[1].data());
  return Median([&] {
    film.MapAndFill(in);
    film.Filter(in, out);
    film.MapAndVerify(out);
  });
}

double NewAllocHost(const Gpu& gpu) {
  Film film(gpu);
  return Median([&] {
    const cl::Buffer frame = film.NewBuffer(CL_MEM_ALLOC_HOST_PTR);
    film.MapAndFill(frame);
    film.Filter(frame, frame);
    film.MapAndVerify(frame);
  });
}

double NewCopyHost(const Gpu& gpu) {
  Film film(gpu);
  const cl::Buffer out = film.NewBuffer();
  return Median([&] {
    film.Filter(film.NewBuffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, film.Next()), out);
    film.ReadAndVerify(out);
  });
}

double NewImages(const Gpu& gpu) {
  Film film(gpu, "brighten_image");
  Words result(kFrameWords);
  return Median([&] {
    const cl::Image2D in = film.NewImage(kPixels);
    const cl::Image2D out = film.NewImage(kPixels);
    gpu.queue.enqueueWriteImage(in, CL_FALSE, {}, kPixels, 0, 0, film.Next());
    film.FilterImage(in, out);
    gpu.queue.enqueueReadImage(out, CL_TRUE, {}, kPixels, 0, 0, result.data());
    film.Verify(result.data());
  });
}

// Per operation of an array library, which puts each result in a new buffer and drops the last.
double Temporaries(const Gpu& gpu, size_t most_words, bool sizes_vary = false) {
  constexpr cl_uint kOperations = 8;
  Film film(gpu);
  const cl::Buffer input = film.NewBuffer(CL_MEM_COPY_HOST_PTR, film.Next());
  const Words dice = Noise(4096);
  size_t throws = 0;
  const Step step = [&] {
    film.Again();
    std::array<size_t, kOperations> sizes;
    for (size_t& words : sizes) {
      const size_t groups = most_words / kGroup;
      words = sizes_vary ? (1 + dice[throws++ % dice.size()] % groups) * kGroup : most_words;
    }
    // No operation may read more than the one before it wrote.
    std::ranges::sort(sizes, std::greater());
    cl::Buffer array = input;
    for (const size_t words : sizes) {
      cl::Buffer result(gpu.context, 0, words * kWord);
      film.Filter(array, result, words);
      array = std::move(result);
    }
    film.ReadAndVerify(array, kOperations, kGroup);
  };
  return Median(step) / kOperations;
}

// Per small task of all the threads: a write, a launch and a blocking read.
double EightThreads(const Gpu& gpu) {
  constexpr size_t kThreads = 8;
  constexpr cl_uint kTasks = 100;
  std::vector<Counter> counters;
  while (counters.size() < kThreads) counters.emplace_back(gpu);
  const auto work = [&](size_t thread) {
    Counter& counter = counters[thread];
    for (cl_uint task = 0; task < kTasks; ++task) {
      const cl_uint input = counter.expected += 2;
      counter.queue.enqueueWriteBuffer(counter.word, CL_FALSE, 0, kWord, &input);
      counter.Add(1);
      counter.Verify();
    }
  };
  return Median([&] { InParallel(kThreads, work); }) / (kThreads * kTasks);
}

// Per frame, when one frame's transfers may overlap the other's launch.
double DoubleBuffering(const Gpu& gpu) {
  constexpr cl_uint kFrames = 8;
  struct Lane {
    cl::CommandQueue queue;
    cl::Buffer in, out;
    Words result = Words(kFrameWords);
    cl::Event read;
  };
  Film film(gpu);
  const auto new_lane = [&] {
    return Lane{{gpu.context, gpu.device}, film.NewBuffer(), film.NewBuffer()};
  };
  Lane lanes[] = {new_lane(), new_lane()};
  const auto collect = [&](const Lane& lane, cl_uint frames_ago) {
    lane.read.wait();
    film.Verify(lane.result.data(), 1, kFrameWords, frames_ago);
  };
  const Step step = [&] {
    for (cl_uint frame = 0; frame < kFrames; ++frame) {
      Lane& lane = lanes[frame % 2];
      if (frame >= 2) collect(lane, 1);
      lane.queue.enqueueWriteBuffer(lane.in, CL_FALSE, 0, kFrameBytes, film.Next());
      lane.queue.enqueueNDRangeKernel(film.Bind(lane.in, lane.out), cl::NullRange, kFrameWords,
                                      kGroup);
      lane.queue.enqueueReadBuffer(lane.out, CL_FALSE, 0, kFrameBytes, lane.result.data(), nullptr,
                                   &lane.read);
      lane.queue.flush();
    }
    collect(lanes[0], 1);
    collect(lanes[1], 0);
  };
  return Median(step) / kFrames;
}

// A solver reads partial sums back after each step, to know whether to go on.
double Reduction(const Gpu& gpu) {
  constexpr size_t kTerms = 64 * kGroup;
  Film film(gpu, "sum");
  cl_uint* terms = film.Next();
  const cl_uint total = std::accumulate(terms, terms + kTerms, 0U);
  const cl::Buffer in = film.NewBuffer(CL_MEM_COPY_HOST_PTR, terms);
  const cl::Buffer out(gpu.context, 0, kGroup * kWord);
  Words sums(kGroup);
  return Median([&] {
    film.Again();
    film.Filter(in, out, kGroup);
    gpu.queue.enqueueReadBuffer(out, CL_TRUE, 0, kGroup * kWord, sums.data());
    Check(std::accumulate(sums.begin(), sums.end(), 0U) == total + cl_uint{kGroup} * film.number());
  });
}

// Per launch, with a finish after every ten.
double NewKernels(const Gpu& gpu) {
  constexpr int kLaunches = 10;
  Counter counter(gpu);
  const Step step = [&] {
    for (int i = 0; i < kLaunches; ++i) {
      counter.kernel = cl::Kernel(gpu.program, "add");
      counter.kernel.setArg(0, counter.word);
      counter.kernel.setArg(1, 1U);
      counter.Add(1);
    }
    counter.queue.finish();
  };
  return Median(counter, step) / kLaunches;
}

double Profiling(const Gpu& gpu) {
  Counter counter(gpu, CL_QUEUE_PROFILING_ENABLE);
  return Median(counter, [&] {
    cl::Event event;
    counter.Add(1, nullptr, &event);
    event.wait();
    Check(event.getProfilingInfo<CL_PROFILING_COMMAND_START>() <=
          event.getProfilingInfo<CL_PROFILING_COMMAND_END>());
  });
}

double Polling(const Gpu& gpu) {
  Counter counter(gpu);
  return Median(counter, [&] {
    cl::Event event;
    counter.Add(1, nullptr, &event);
    counter.queue.flush();
    while (StatusOf(event) > CL_COMPLETE) std::this_thread::yield();
    Check(StatusOf(event) == CL_COMPLETE);
  });
}

double QueuePerTask(const Gpu& gpu) {
  Counter counter(gpu);
  return Median([&] {
    counter.queue = cl::CommandQueue(gpu.context, gpu.device);
    counter.Add(1);
    counter.Verify();
  });
}

// Per frame, filtered in tiles that are each a new pair of sub-buffers.
double Tiles(const Gpu& gpu) {
  // A tile is a whole number of pages, which suits every device's alignment.
  constexpr size_t kTileBytes = kFrameBytes / 15;
  Film film(gpu);
  cl::Buffer in = film.NewBuffer(CL_MEM_COPY_HOST_PTR, film.Next());
  cl::Buffer out = film.NewBuffer();
  const double time = Median([&] {
    film.Again();
    for (cl_buffer_region tile = {0, kTileBytes}; tile.origin < kFrameBytes;
         tile.origin += kTileBytes) {
      film.Filter(in.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &tile),
                  out.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &tile), kTileBytes / kWord);
    }
    gpu.queue.finish();
  });
  film.ReadAndVerify(out);
  return time;
}

}  // namespace

void AddHabits(const Gpu& gpu, Rows& rows) {
  rows.Add("habit_wrap_once", [&] { return WrapOnce(gpu); });
  rows.Add("habit_map_use_host", [&] { return MapLasting(gpu, CL_MEM_USE_HOST_PTR); });
  rows.Add("habit_map_ordinary", [&] { return MapLasting(gpu, 0); });
  rows.Add("habit_new_alloc_host", [&] { return NewAllocHost(gpu); });
  rows.Add("habit_new_copy_host", [&] { return NewCopyHost(gpu); });
  rows.Add("habit_new_images", [&] { return NewImages(gpu); });
  rows.Add("habit_temporary_large", [&] { return Temporaries(gpu, kFrameWords); });
  rows.Add("habit_temporary_small", [&] { return Temporaries(gpu, 4 * kGroup); });
  rows.Add("habit_temporary_varied", [&] { return Temporaries(gpu, kFrameWords, true); });
  rows.Add("habit_eight_threads", [&] { return EightThreads(gpu); });
  rows.Add("habit_double_buffering", [&] { return DoubleBuffering(gpu); });
  rows.Add("habit_reduction", [&] { return Reduction(gpu); });
  rows.Add("habit_new_kernel", [&] { return NewKernels(gpu); });
  rows.Add("habit_profiling", [&] { return Profiling(gpu); });
  rows.Add("habit_polling", [&] { return Polling(gpu); });
  rows.Add("habit_queue_per_task", [&] { return QueuePerTask(gpu); });
  rows.Add("habit_tiles", [&] { return Tiles(gpu); });
}

}  // namespace clutch::test
