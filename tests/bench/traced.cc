// Habits that follow the calls of one program in its steady state.
#include <atomic>
#include <memory>

#include "tests/bench/film.h"
#include "tests/support/wait.h"

namespace clutch::test {
namespace {

// OpenCV, per operation on a UMat: a new result and a new kernel object, which a callback releases
// on the driver's thread once the launch is over.
double ReleaseInCallback(const Gpu& gpu) {
  constexpr cl_uint kOperations = 4;
  // A gray frame has a byte for each pixel.
  constexpr size_t kWords = kFrameWords / kWord;
  // A callback may come after a failed row has returned.
  static std::atomic<int> pending;
  Film film(gpu);
  const cl::Program program = gpu.Build(kFilters);
  const Step step = [&] {
    cl::Buffer array(gpu.context, 0, kWords * kWord);
    gpu.queue.enqueueWriteBuffer(array, CL_TRUE, 0, kWords * kWord, film.Next());
    for (cl_uint i = 0; i < kOperations; ++i) {
      cl::Buffer result(gpu.context, 0, kWords * kWord);
      auto kernel = std::make_unique<cl::Kernel>(program, "brighten");
      kernel->setArg(0, array);
      kernel->setArg(1, result);
      kernel->setArg(2, film.number());
      cl::Event event;
      gpu.queue.enqueueNDRangeKernel(*kernel, cl::NullRange, kWords, kGroup, nullptr, &event);
      const auto release = [](cl_event, cl_int, void* finished) {
        delete static_cast<cl::Kernel*>(finished);
        --pending;
      };
      ++pending;
      event.setCallback(CL_COMPLETE, release, kernel.release());
      array = std::move(result);
    }
    film.ReadAndVerify(array, kOperations, kWords);
  };
  const double time = Median(step);
  Check(Eventually([] { return pending == 0; }));
  return time / kOperations;
}

// pyopencl, per operation on an array: the launch waits for the event of its input, and so does
// the host when it drops an array that it wrote.
double ArrayEvents(const Gpu& gpu) {
  constexpr cl_uint kOperations = 4;
  constexpr size_t kWords = 400 * kGroup;
  Film film(gpu);
  Words host(kWords);
  const Step step = [&] {
    cl::Buffer array(gpu.context, 0, kWords * kWord);
    std::vector<cl::Event> written(1);
    gpu.queue.enqueueWriteBuffer(array, CL_TRUE, 0, kWords * kWord, film.Next(), nullptr,
                                 written.data());
    for (cl_uint i = 0; i < kOperations; ++i) {
      cl::Buffer result(gpu.context, 0, kWords * kWord);
      cl::Event event;
      gpu.queue.enqueueNDRangeKernel(film.Bind(array, result), cl::NullRange, kWords, kGroup,
                                     &written, &event);
      if (i == 0) written[0].wait();
      written[0] = std::move(event);
      array = std::move(result);
    }
    cl::Event read;
    gpu.queue.enqueueReadBuffer(array, CL_TRUE, 0, kWords * kWord, host.data(), &written, &read);
    read.wait();
    film.Verify(host.data(), kOperations, kWords);
  };
  return Median(step) / kOperations;
}

// ffmpeg, per frame: three planes in pooled images, with a wait after the writes, after the filter
// and after the reads. The transfers have a queue of their own.
double Planes(const Gpu& gpu) {
  struct Plane {
    Region size;
    size_t first_word;
    cl::Image2D in, out;
  };
  Film film(gpu, "brighten_image");
  std::vector<Plane> planes;
  for (size_t word = 0; const Region& size : {Region{960, 360, 1}, {480, 180, 1}, {480, 180, 1}}) {
    planes.push_back({size, word, film.NewImage(size), film.NewImage(size)});
    word += size[0] * size[1] * 4;
  }
  const cl::CommandQueue transfers(gpu.context, gpu.device);
  Words result(kFrameWords);
  return Median([&] {
    const cl_uint* frame = film.Next();
    std::vector<cl::Event> events;
    for (const Plane& plane : planes) {
      transfers.enqueueWriteImage(plane.in, CL_FALSE, {}, plane.size, 0, 0,
                                  frame + plane.first_word, nullptr, &events.emplace_back());
    }
    cl::WaitForEvents(events);
    events.clear();
    for (const Plane& plane : planes) film.FilterImage(plane.in, plane.out);
    gpu.queue.finish();
    for (const Plane& plane : planes) {
      transfers.enqueueReadImage(plane.out, CL_FALSE, {}, plane.size, 0, 0,
                                 &result[plane.first_word], nullptr, &events.emplace_back());
    }
    cl::WaitForEvents(events);
    film.Verify(result.data());
  });
}

// darktable, per module: its matrices and curves are new buffers and images, copied from the host
// and released before the launch ends. It finishes, and asks for each event's status. The picture
// is small here, since habit_new_images has its cost.
double LookupTables(const Gpu& gpu) {
  constexpr size_t kSide = 256;
  constexpr size_t kMatrixWords = 9;
  constexpr size_t kTables = 3;
  cl::Kernel grade(gpu.Build(R"(
kernel void grade(global uint* a, constant uint* m0, read_only image2d_t c0, constant uint* m1,
                  read_only image2d_t c1, constant uint* m2, read_only image2d_t c2) {
  const int2 at = (int2)(get_global_id(0), 255);
  a[at.x] += m0[8] + m1[8] + m2[8] + read_imageui(c0, at).x + read_imageui(c1, at).x +
             read_imageui(c2, at).x;
})"),
                   "grade");
  const cl::Buffer picture = gpu.Upload(Words(kSide));
  grade.setArg(0, picture);
  Words noise = Noise(2 * kSide * kSide);
  size_t tables = 0;
  cl_uint expected = 0;
  const double time = Median([&] {
    constexpr cl_mem_flags kCopied = CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR;
    std::vector<cl::Memory> arguments;
    for (size_t i = 0; i < kTables; ++i) {
      cl_uint* table = &noise[++tables % (kSide * kSide)];
      arguments.push_back(cl::Buffer(gpu.context, kCopied, kMatrixWords * kWord, table));
      arguments.push_back(
          cl::Image2D(gpu.context, kCopied, {CL_R, CL_UNSIGNED_INT32}, kSide, kSide, 0, table));
      expected += table[kMatrixWords - 1] + table[kSide * kSide - 1];
    }
    for (cl_uint i = 0; i < arguments.size(); ++i) grade.setArg(i + 1, arguments[i]);
    cl::Event event;
    gpu.queue.enqueueNDRangeKernel(grade, cl::NullRange, kSide, kGroup, nullptr, &event);
    arguments.clear();
    gpu.queue.finish();
    event.wait();
    Check(StatusOf(event) == CL_COMPLETE);
  });
  Check(gpu.Download(picture).back() == expected);
  return time;
}

// hashcat, per batch: a launch that makes candidates, a small copy and a small write; a launch
// whose two dozen arguments are all set again, with a wait and its profile; and a read of a word.
double SearchBatch(const Gpu& gpu) {
  constexpr cl_uint kArguments = 24;
  std::string source = "kernel void search(global uint* found, global uint* base, global uint* by";
  for (cl_uint i = 3; i < kArguments; ++i) source += ", global uint* unused" + std::to_string(i);
  cl::Kernel search(gpu.Build(source + ") { *found = *base + *by; }"), "search");
  std::vector<cl::Buffer> buffers;
  while (buffers.size() < kArguments) buffers.push_back(gpu.Upload(Words(16)));
  Counter candidates(gpu, CL_QUEUE_PROFILING_ENABLE);
  const cl::CommandQueue& queue = candidates.queue;
  Words parameters(16);
  return Median([&] {
    candidates.Add(1);
    queue.enqueueCopyBuffer(candidates.word, buffers[1], 0, 0, kWord);
    for (cl_uint i = 0; i < kArguments; ++i) search.setArg(i, buffers[i]);
    parameters[0] += 3;
    queue.enqueueWriteBuffer(buffers[2], CL_FALSE, 0, parameters.size() * kWord, parameters.data());
    cl::Event event;
    queue.enqueueNDRangeKernel(search, cl::NullRange, 1, 1, nullptr, &event);
    event.wait();
    Check(event.getProfilingInfo<CL_PROFILING_COMMAND_START>() <=
          event.getProfilingInfo<CL_PROFILING_COMMAND_END>());
    cl_uint found = 0;
    queue.enqueueReadBuffer(buffers[0], CL_TRUE, 0, kWord, &found);
    Check(found == candidates.expected + parameters[0]);
  });
}

}  // namespace

void AddTracedHabits(const Gpu& gpu, Rows& rows) {
  rows.Add("habit_array_events", [&] { return ArrayEvents(gpu); });
  rows.Add("habit_planes", [&] { return Planes(gpu); });
  rows.Add("habit_lookup_tables", [&] { return LookupTables(gpu); });
  rows.Add("habit_search_batch", [&] { return SearchBatch(gpu); });
  // Last, since PoCL-Remote can crash here, and would take the later rows with it.
  rows.Add("habit_release_in_callback", [&] { return ReleaseInCallback(gpu); });
}

}  // namespace clutch::test
