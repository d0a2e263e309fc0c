#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

class Buffers : public OpenCl {};

TEST_F(Buffers, EveryAllowedCombinationOfFlagsWorks) {
  for (const size_t words : {64, 1 << 16}) {
    for (const cl_mem_flags kernel : {0, CL_MEM_READ_WRITE, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY}) {
      for (const cl_mem_flags host :
           {0, CL_MEM_HOST_READ_ONLY, CL_MEM_HOST_WRITE_ONLY, CL_MEM_HOST_NO_ACCESS}) {
        for (const cl_mem_flags pointer :
             {0, CL_MEM_USE_HOST_PTR, CL_MEM_COPY_HOST_PTR, CL_MEM_ALLOC_HOST_PTR,
              CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR}) {
          SCOPED_TRACE(kernel | host | pointer);
          Words initial = Iota(words);
          const size_t bytes = words * 4;
          const bool given = pointer & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR);
          const cl::Buffer buffer(context, kernel | host | pointer, bytes,
                                  given ? initial.data() : nullptr);
          const cl::Buffer plain = Upload(given ? Words(words) : initial);
          if (!given) queue.enqueueCopyBuffer(plain, buffer, 0, 0, bytes);
          queue.enqueueCopyBuffer(buffer, plain, 0, 0, bytes);
          EXPECT_EQ(Download(plain), Iota(words));
          cl_uint word = 0;
          EXPECT_CL_ERROR(host & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)
                              ? CL_INVALID_OPERATION
                              : CL_SUCCESS,
                          queue.enqueueReadBuffer(buffer, CL_TRUE, 0, 4, &word));
          EXPECT_CL_ERROR(host & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS)
                              ? CL_INVALID_OPERATION
                              : CL_SUCCESS,
                          queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, 4, &word));
          queue.finish();
        }
      }
    }
  }
}

TEST_F(Buffers, TransfersOfEverySizeKeepTheirBytes) {
  for (const size_t bytes : {1, 4095, 65536, 65537, 262145, 5'000'001, 40'000'003}) {
    for (const cl_bool blocking : {CL_TRUE, CL_FALSE}) {
      std::vector<char> in(bytes);
      for (size_t i = 0; i < bytes; ++i) in[i] = static_cast<char>(i % 251);
      std::vector<char> out(bytes);
      const cl::Buffer buffer(context, 0, bytes + 3);
      queue.enqueueWriteBuffer(buffer, blocking, 3, bytes, in.data());
      queue.enqueueReadBuffer(buffer, blocking, 3, bytes, out.data());
      queue.finish();
      EXPECT_TRUE(in == out) << bytes;
    }
  }
}

TEST_F(Buffers, CopyHostPtrIsDoneWhenCreationReturns) {
  Words words = Iota(1 << 20);
  const cl::Buffer buffer(context, CL_MEM_COPY_HOST_PTR, words.size() * 4, words.data());
  std::ranges::fill(words, 0);
  EXPECT_EQ(Download(buffer), Iota(1 << 20));
}

TEST_F(Buffers, ABlockingWriteIsSeenOnEveryQueue) {
  const cl::CommandQueue other(context, device);
  const cl::Buffer buffer = Upload(Words(1 << 16));
  for (cl_uint round = 0; round < 20; ++round) {
    const Words words = Iota(1 << 16, round);
    queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, words.size() * 4, words.data());
    Words seen(words.size());
    other.enqueueReadBuffer(buffer, CL_TRUE, 0, seen.size() * 4, seen.data());
    ASSERT_EQ(seen, words);
  }
}

TEST_F(Buffers, AWriteTakesWhatAnEarlierReadProduces) {
  for (const size_t words : {64, 1 << 18}) {
    const cl::Buffer from = Upload(Iota(words));
    const cl::Buffer to = Upload(Words(words));
    Words relay(words);
    Launch("add", from, 5);
    queue.enqueueReadBuffer(from, CL_FALSE, 0, words * 4, relay.data());
    queue.enqueueWriteBuffer(to, CL_FALSE, 0, words * 4, relay.data());
    EXPECT_EQ(Download(to), Iota(words, 5));
  }
}

TEST_F(Buffers, RectangularTransfersLeaveTheGapsAlone) {
  for (const size_t width : {5, 3001}) {
    const size_t height = 40, depth = 4, row = width + 3, slice = row * (height + 2),
                 host_row = width + 9, host_slice = host_row * (height + 1);
    std::vector<char> in(host_slice * depth);
    for (size_t i = 0; i < in.size(); ++i) in[i] = static_cast<char>(1 + i % 100);
    const cl::Buffer first(context, 0, slice * (depth + 1));
    const cl::Buffer second(context, 0, width * height * depth);
    queue.enqueueWriteBufferRect(first, CL_FALSE, {2, 1, 1}, {4, 1, 0}, {width, height, depth}, row,
                                 slice, host_row, host_slice, in.data());
    queue.enqueueCopyBufferRect(first, second, {2, 1, 1}, {0, 0, 0}, {width, height, depth}, row,
                                slice, 0, 0);
    std::vector<char> out(in.size());
    queue.enqueueReadBufferRect(second, CL_TRUE, {0, 0, 0}, {4, 1, 0}, {width, height, depth}, 0, 0,
                                host_row, host_slice, out.data());
    for (size_t i = 0; i < in.size(); ++i) {
      const bool inside =
          i % host_row >= 4 && i % host_row < 4 + width && i % host_slice >= host_row;
      ASSERT_EQ(out[i], inside ? in[i] : 0) << i;
    }
  }
}

TEST_F(Buffers, FillAndPartialCopy) {
  const cl::Buffer buffer = Upload(Iota(8));
  queue.enqueueFillBuffer(buffer, cl_uint{9}, 4, 8);
  queue.enqueueCopyBuffer(buffer, buffer, 0, 20, 8);
  EXPECT_EQ(Download(buffer), (Words{0, 9, 9, 3, 4, 0, 9, 7}));
}

TEST_F(Buffers, SubBuffersShareTheirParentsBytesAndFlags) {
  Words words = Iota(4096);
  const size_t origin = device.getInfo<CL_DEVICE_MEM_BASE_ADDR_ALIGN>() / 8;
  cl::Buffer parent(context, CL_MEM_USE_HOST_PTR | CL_MEM_READ_WRITE, words.size() * 4,
                    words.data());
  cl_buffer_region range = {origin, 256};
  cl::Buffer part = parent.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range);
  EXPECT_EQ(part.getInfo<CL_MEM_FLAGS>(), parent.getInfo<CL_MEM_FLAGS>());
  EXPECT_EQ(part.getInfo<CL_MEM_HOST_PTR>(), &words[origin / 4]);
  EXPECT_CL_ERROR(CL_INVALID_MEM_OBJECT,
                  part.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range));
  range.origin = 1;
  EXPECT_CL_ERROR(CL_MISALIGNED_SUB_BUFFER_OFFSET,
                  parent.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range));
  parent = cl::Buffer();
  Launch("add", part, 1000);
  void* mapped = queue.enqueueMapBuffer(part, CL_TRUE, CL_MAP_READ, 0, 256);
  EXPECT_EQ(mapped, &words[origin / 4]);
  EXPECT_EQ(words[origin / 4], origin / 4 + 1000);
  queue.enqueueUnmapMemObject(part, mapped);
  queue.finish();
}

TEST_F(Buffers, MapsCarryChangesBothWays) {
  for (const cl_mem_flags flags : {0, CL_MEM_ALLOC_HOST_PTR}) {
    for (const size_t words : {64, 1 << 20}) {
      const cl::Buffer buffer = Upload(Iota(words), flags);
      Launch("add", buffer, 1);
      cl::Event done;
      auto* mapped = static_cast<cl_uint*>(queue.enqueueMapBuffer(
          buffer, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 8, words * 4 - 8, nullptr, &done));
      done.wait();
      EXPECT_EQ(buffer.getInfo<CL_MEM_MAP_COUNT>(), 1U);
      EXPECT_EQ(Words(mapped, mapped + words - 2), Iota(words - 2, 3));
      mapped[1] = 77;
      queue.enqueueUnmapMemObject(buffer, mapped);
      EXPECT_CL_ERROR(CL_INVALID_VALUE, queue.enqueueUnmapMemObject(buffer, mapped));
      Launch("add", buffer, 1);
      Words expected = Iota(words, 2);
      expected[3] = 78;
      EXPECT_EQ(Download(buffer), expected);
    }
  }
}

TEST_F(Buffers, PendingCommandsKeepABufferAndItsCallbacksRunNewestFirst) {
  static std::atomic<intptr_t> order;
  order = 0;
  const cl::Buffer result = Upload(Words(64));
  cl::UserEvent gate(context);
  {
    cl::Buffer doomed = Upload(Iota(64));
    doomed.setDestructorCallback([](cl_mem, void*) { order = order * 10 + 1; });
    doomed.setDestructorCallback([](cl_mem, void*) { order = order * 10 + 2; });
    const std::vector<cl::Event> waits = {gate};
    queue.enqueueCopyBuffer(doomed, result, 0, 0, 256, &waits);
  }
  EXPECT_EQ(order, 0);
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(Download(result), Iota(64));
  EXPECT_TRUE(Eventually([] { return order == 21; }));
}

TEST_F(Buffers, MigrationKeepsTheContents) {
  const cl::Buffer buffer = Upload(Iota(256));
  queue.enqueueMigrateMemObjects({buffer}, CL_MIGRATE_MEM_OBJECT_HOST);
  queue.enqueueMigrateMemObjects({buffer}, 0);
  EXPECT_EQ(Download(buffer), Iota(256));
}

TEST_F(Buffers, BadCallsGetTheirErrorAndTheJobLivesOn) {
  const cl::Buffer buffer = Upload(Iota(64));
  cl_uint word = 0;
  EXPECT_CL_ERROR(CL_INVALID_BUFFER_SIZE, cl::Buffer(context, 0, size_t{0}));
  EXPECT_CL_ERROR(CL_INVALID_BUFFER_SIZE, cl::Buffer(context, 0, SIZE_MAX));
  EXPECT_CL_ERROR(CL_INVALID_HOST_PTR, cl::Buffer(context, CL_MEM_USE_HOST_PTR, 4));
  EXPECT_CL_ERROR(CL_INVALID_VALUE, cl::Buffer(context, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4));
  EXPECT_CL_ERROR(CL_INVALID_VALUE,
                  queue.enqueueReadBuffer(buffer, CL_TRUE, SIZE_MAX - 1, 4, &word));
  EXPECT_CL_ERROR(CL_MEM_COPY_OVERLAP, queue.enqueueCopyBuffer(buffer, buffer, 0, 4, 8));
  EXPECT_CL_ERROR(CL_INVALID_VALUE,
                  queue.enqueueReadBufferRect(buffer, CL_TRUE, {0, 0, 0}, {0, 0, 0}, {1, 3, 1},
                                              SIZE_MAX / 2 + 1, 0, 0, 0, &word));
  EXPECT_EQ(clEnqueueReadBuffer(queue(), reinterpret_cast<cl_mem>(program()), CL_TRUE, 0, 4, &word,
                                0, nullptr, nullptr),
            CL_INVALID_MEM_OBJECT);
  EXPECT_EQ(clFinish(reinterpret_cast<cl_command_queue>(buffer())), CL_INVALID_COMMAND_QUEUE);
  const cl::Context other(device);
  EXPECT_CL_ERROR(CL_INVALID_CONTEXT, Download(cl::Buffer(other, 0, 4)));
  EXPECT_EQ(Download(buffer), Iota(64));
}

}  // namespace
}  // namespace clutch::test
