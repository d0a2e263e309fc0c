// The frames that the rows of habits work on.
#pragma once

#include "tests/bench/bench.h"

namespace clutch::test {

inline constexpr size_t kFrameWords = size_t{1920} * 1080;
inline constexpr size_t kFrameBytes = kFrameWords * kWord;
// A frame in pixels of 16 bytes: a CPU driver takes as long for a small one.
using Region = cl::array<size_t, 3>;
inline constexpr Region kPixels = {960, 540, 1};
// Every launch has this group size, so that a CPU driver compiles each kernel once.
inline constexpr size_t kGroup = 256;

inline constexpr char kFilters[] = R"(
kernel void brighten(global const uint* in, global uint* out, uint by) {
  out[get_global_id(0)] = in[get_global_id(0)] + by;
}
kernel void sum(global const uint* in, global uint* sums, uint by) {
  uint total = by;
  for (uint i = 0; i < 64; ++i) total += in[i * get_global_size(0) + get_global_id(0)];
  sums[get_global_id(0)] = total;
}
#ifdef __IMAGE_SUPPORT__
kernel void brighten_image(read_only image2d_t in, write_only image2d_t out, uint by) {
  const int2 at = (int2)(get_global_id(0), get_global_id(1));
  write_imageui(out, at, read_imageui(in, at) + by);
}
#endif
)";

// A stream of frames and a filter for them. From one frame to the next, every word of the input and
// of the result changes, so nothing stale passes for right.
class Film {
 public:
  explicit Film(const Gpu& gpu, const char* filter = "brighten")
      : gpu_(gpu),
        frames_{Noise(kFrameWords, 1), Noise(kFrameWords, 2)},
        kernel_(gpu.Build(kFilters), filter) {}

  cl_uint* Next() { return frames_[++number_ % 2].data(); }
  // For a row whose input stays on the device: only the filter changes.
  void Again() { number_ += 2; }
  cl_uint number() const { return number_; }

  cl::Buffer NewBuffer(cl_mem_flags flags = 0, void* host = nullptr) const {
    return {gpu_.context, flags, kFrameBytes, host};
  }
  cl::Image2D NewImage(const Region& size) const {
    return {gpu_.context, 0, {CL_RGBA, CL_UNSIGNED_INT32}, size[0], size[1]};
  }

  cl::Kernel& Bind(const cl::Memory& in, const cl::Memory& out) {
    kernel_.setArg(0, in);
    kernel_.setArg(1, out);
    kernel_.setArg(2, number_);
    return kernel_;
  }
  void Filter(const cl::Buffer& in, const cl::Buffer& out, size_t words = kFrameWords) {
    gpu_.queue.enqueueNDRangeKernel(Bind(in, out), cl::NullRange, words, kGroup);
  }
  void FilterImage(const cl::Image& in, const cl::Image& out) {
    const cl::NDRange size(out.getImageInfo<CL_IMAGE_WIDTH>(), out.getImageInfo<CL_IMAGE_HEIGHT>());
    gpu_.queue.enqueueNDRangeKernel(Bind(in, out), cl::NullRange, size, {32, 4});
  }

  // Looks at a few words, others each time, since all would take longer than the habit does.
  void Verify(const cl_uint* result, cl_uint passes = 1, size_t words = kFrameWords,
              cl_uint frames_ago = 0) const {
    const cl_uint number = number_ - frames_ago;
    for (size_t i = 0; i < 16; ++i) {
      const size_t at = i == 0 ? words - 1 : (i * words / 15 + size_t{number} * 1031) % words;
      Check(result[at] == frames_[number % 2][at] + passes * number);
    }
  }
  void ReadAndVerify(const cl::Buffer& buffer, cl_uint passes = 1, size_t words = kFrameWords) {
    gpu_.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, words * kWord, result_.data());
    Verify(result_.data(), passes, words);
  }
  // Returns once the buffer is the device's again.
  void MapAndVerify(const cl::Buffer& buffer) const {
    cl_uint* words = Map(gpu_.queue, buffer, CL_MAP_READ, kFrameBytes);
    Verify(words);
    gpu_.queue.enqueueUnmapMemObject(buffer, words);
    gpu_.queue.finish();
  }
  void MapAndFill(const cl::Buffer& buffer) {
    cl_uint* words = Map(gpu_.queue, buffer, CL_MAP_WRITE, kFrameBytes);
    std::copy_n(Next(), kFrameWords, words);
    gpu_.queue.enqueueUnmapMemObject(buffer, words);
  }

 private:
  const Gpu& gpu_;
  Words frames_[2];
  Words result_ = Words(kFrameWords);
  cl::Kernel kernel_;
  cl_uint number_ = 0;
};

}  // namespace clutch::test
