#include <atomic>
#include <csignal>
#include <random>

#include "tests/support/actor.h"

namespace clutch::test {
namespace {

// Launches on two queues that share a kernel, with arguments that change, until its input closes.
void Interleave(const Arguments&) {
  const Gpu gpu;
  const cl::CommandQueue queues[] = {gpu.queue, {gpu.context, gpu.device}};
  const cl::Buffer words[] = {gpu.Upload({0}), gpu.Upload({0})};
  cl::Kernel add(gpu.program, "add");
  cl_uint sums[2] = {};
  std::mt19937 random(1);
  Say("interleaving");
  while (!InputClosed()) {
    for (int i = 0; i < 20; ++i) {
      const size_t which = random() % 5 == 0;
      const cl_uint amount = random() % 2 + 1;
      add.setArg(0, words[which]);
      add.setArg(1, amount);
      queues[which].enqueueNDRangeKernel(add, cl::NullRange, 1);
      sums[which] += amount;
    }
    for (const size_t which : {0, 1}) {
      cl_uint sum = 0;
      queues[which].enqueueReadBuffer(words[which], CL_TRUE, 0, sizeof sum, &sum);
      Expect(sum == sums[which]);
    }
  }
}

// Says whether one queue gets on while another has a backlog of kernels of 64 work-items.
void Overtake(const Arguments&) {
  const Gpu gpu;
  Gpu second = gpu;
  second.queue = cl::CommandQueue(gpu.context, gpu.device);
  const cl::Buffer slow = gpu.Upload(Words(64));
  const cl::Buffer quick = gpu.Upload({0});
  const cl::Event first = gpu.Launch("churn", slow, 1);
  for (int i = 0; i < 3; ++i) gpu.Launch("churn", slow, 1);
  second.Launch("add", quick, 1);
  Expect(second.Download(quick)[0] == 1 && StatusOf(first) > CL_COMPLETE);
  Say("solved");
}

// Objects of each kind, some of them known only to a kernel's arguments or to a child.
class Workspace {
 public:
  explicit Workspace(size_t mebibytes) {
    for (size_t left = mebibytes << 18; left != 0;) {
      const size_t words = std::min(left, kPieceWords);
      pieces_.push_back(gpu_.Upload(Iota(words, pieces_.size())));
      left -= words;
    }
    const cl_buffer_region range = {4096, 4096};
    part_ = gpu_.Upload(Iota(4096)).createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range);
    view_ = cl::Image1DBuffer(gpu_.context, 0, kFormat, 1024, part_);
    add_.setArg(0, part_);
    add_.setArg(1, 1U);
  }

  void Use() {
    gpu_.queue.enqueueNDRangeKernel(add_, cl::NullRange, 1024, 64);
    for (const cl::Buffer& piece : pieces_) gpu_.Launch("add", piece, 1);
    ++uses_;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const Words words = gpu_.Download(pieces_[i]);
      Expect(words == Iota(words.size(), i + uses_));
    }
    Words pixels(1024);
    gpu_.queue.enqueueReadImage(view_, CL_TRUE, {}, {1024, 1, 1}, 0, 0, pixels.data());
    Expect(pixels == Iota(1024, 1024 + uses_));
    gpu_.queue.enqueueReadImage(image_, CL_TRUE, {}, {16, 8, 8}, 0, 0, pixels.data());
    Expect(pixels == Iota(1024));
    Say("used", uses_);
  }

  void Tidy() {
    unused_ = {};
    Say("tidied");
  }

 private:
  static constexpr size_t kPieceWords = (size_t{5} << 18) + 64;
  static inline const cl::ImageFormat kFormat = {CL_RGBA, CL_UNSIGNED_INT8};

  const Gpu gpu_;
  const cl::Image3D image_{gpu_.context,     CL_MEM_COPY_HOST_PTR, kFormat, 16, 8, 8, 0, 0,
                           Iota(1024).data()};
  std::vector<cl::Buffer> pieces_;
  cl::Buffer part_;
  cl::Sampler unused_{gpu_.context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST};
  cl::Image1DBuffer view_;
  cl::Kernel add_{gpu_.program, "add"};
  cl_uint uses_ = 0;
};

// MIB [restless]: checks and changes that much at each SIGUSR1, or all the time, until its input
// closes. At SIGUSR2 it releases an object.
void Notebook(const Arguments& arguments) {
  static std::atomic<bool> wanted = true;
  std::signal(SIGUSR1, [](int) { wanted = true; });
  static std::atomic<bool> untidy = false;
  std::signal(SIGUSR2, [](int) { untidy = true; });
  Workspace workspace(std::stoul(arguments.at(0)));
  do {
    if (untidy.exchange(false)) workspace.Tidy();
    if (wanted.exchange(false) || arguments.size() > 1) workspace.Use();
  } while (!InputClosed(2));
}

// MIB: holds that much shared virtual memory until its input closes.
void HoldSvm(const Arguments& arguments) {
  const Gpu gpu;
  for (size_t i = 0; i < std::stoul(arguments.at(0)); ++i)
    Expect(clSVMAlloc(gpu.context(), 0, 1 << 20, 0) != nullptr);
  Say("holding");
  InputClosed(-1);
}

// KIB [restless]: takes buffers of that size until one is refused, and holds them until its input
// closes, or lets go and starts again.
void Hog(const Arguments& arguments) {
  const cl::Context context(FirstDevice());
  do {
    std::vector<cl::Buffer> buffers;
    const size_t bytes = std::stoul(arguments.at(0)) << 10;
    while (ErrorOf([&] { buffers.emplace_back(context, 0, bytes); }) == CL_SUCCESS) {
    }
    Say("refused after", buffers.size() * bytes >> 20);
    if (arguments.size() == 1) InputClosed(-1);
  } while (!InputClosed(20));
}

// MIB: takes buffers until one is refused, then that much memory of its own, and fills the buffers.
void Glut(const Arguments& arguments) {
  const Gpu gpu;
  const Words piece = Iota(2 << 20);
  std::vector<cl::Buffer> buffers;
  while (ErrorOf([&] { buffers.emplace_back(gpu.context, 0, piece.size() * 4); }) == CL_SUCCESS) {
  }
  const Words own = Iota(std::stoul(arguments.at(0)) << 18);
  for (const cl::Buffer& buffer : buffers)
    gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, piece.size() * 4, piece.data());
  Say("filled", own.back());
}

}  // namespace

Parts NeighbourParts() {
  return {{"interleave", Interleave}, {"overtake", Overtake}, {"notebook", Notebook},
          {"hold_svm", HoldSvm},      {"hog", Hog},           {"glut", Glut}};
}

}  // namespace clutch::test
