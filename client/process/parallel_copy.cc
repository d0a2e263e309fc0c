#include "client/process/parallel_copy.h"

#include <atomic>
#include <cstring>

#include "client/process/fork.h"
#include "client/process/threads.h"
#include "proto/base/spinner.h"

namespace clutch::client {
namespace {

// With cores to spare, the helpers are polling between the chunks of a transfer.
size_t MinBlockBytes() { return size_t{UsableCores() > 4 ? 32U : 128U} << 10; }
constexpr int kMaxThreads = 8;
constexpr size_t kPieceBytes = 2048;

// For sizes that fit a cache, glibc uses `rep movsb`. On AMD's processors that is several times
// slower when the target lies a few bytes past the source in its page, as a heap's blocks do.
void CopyPart(char* to, const char* from, size_t bytes) {
  constexpr size_t kLargestCachedBytes = size_t{1} << 20;
  const size_t step = bytes > kLargestCachedBytes ? bytes : kPieceBytes;
  for (size_t at = 0; at < bytes; at += step)
    std::memmove(to + at, from + at, std::min(step, bytes - at));
}

// Does one copy at a time. The caller takes blocks too, so a helper that wakes late costs nothing.
class CopyPool {
 public:
  CopyPool() {
    try {
      for (int i = 1; i < threads_; ++i) StartThread("clutch-copy", [this] { Help(); });
    } catch (const std::exception&) {
      // The caller takes the blocks of helpers that could not start.
    }
  }

  bool usable() const { return threads_ > 1 && fork_count_ == ForkCount(); }

  bool TryWork(size_t bytes, const PartOfWork& work) {
    if (!usable() || taken_.exchange(true)) return false;
    work_ = &work;
    bytes_ = bytes;
    block_ = std::max(MinBlockBytes(), bytes / (8 * static_cast<size_t>(threads_))) & ~size_t{63};
    const int blocks = static_cast<int>((bytes + block_ - 1) / block_);
    unfinished_ = blocks;
    untaken_ = blocks;
    untaken_.notify_all();
    TakeBlocks();
    if (!caller_spinner_.Spin([this] { return unfinished_ == 0; })) {
      while (const int left = unfinished_) unfinished_.wait(left);
    }
    taken_ = false;
    return true;
  }

 private:
  void TakeBlocks() {
    for (int left = untaken_; left != 0;) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      const size_t offset = (left - 1) * block_;
      (*work_)(offset, std::min(block_, bytes_ - offset));
      if (--unfinished_ == 0) unfinished_.notify_one();
      left = untaken_;
    }
  }

  void Help() {
    Spinner spinner;
    while (true) {
      if (!spinner.Spin([this] { return untaken_ != 0; })) untaken_.wait(0);
      TakeBlocks();
    }
  }

  const uint64_t fork_count_ = ForkCount();
  const int threads_ = std::min(UsableCores(), kMaxThreads);
  std::atomic<bool> taken_ = false;
  Spinner caller_spinner_;
  const PartOfWork* work_ = nullptr;
  size_t bytes_ = 0;
  size_t block_ = 0;
  std::atomic<int> untaken_ = 0;
  std::atomic<int> unfinished_ = 0;
};

}  // namespace

void InParallel(size_t bytes, PartOfWork work) {
  if (bytes >= 4 * MinBlockBytes()) {
    // No static's guard, which a fork could leave taken for good.
    static std::atomic<bool> wanted = false;
    static std::atomic<CopyPool*> pool = nullptr;
    if (pool == nullptr && !wanted.exchange(true)) pool = new CopyPool;
    if (pool != nullptr && pool.load()->TryWork(bytes, work)) return;
  }
  work(0, bytes);
}

void InPieces(size_t bytes, PartOfWork work) {
  InParallel(bytes, [&](size_t start, size_t part) {
    for (size_t at = start; at < start + part; at += kPieceBytes)
      work(at, std::min(kPieceBytes, start + part - at));
  });
}

void ParallelCopy(char* to, const char* from, size_t bytes) {
  if (to + bytes > from && from + bytes > to) return void(std::memmove(to, from, bytes));
  InParallel(bytes, [&](size_t at, size_t length) { CopyPart(to + at, from + at, length); });
}

void ParallelUpdate(char* to, const char* from, size_t bytes) {
  InPieces(bytes, [&](size_t at, size_t length) {
    if (std::memcmp(to + at, from + at, length) != 0) std::memcpy(to + at, from + at, length);
  });
}

}  // namespace clutch::client
