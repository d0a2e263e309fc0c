#include "client/memory/copy_on_fork.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "client/process/address_space.h"
#include "client/process/fork.h"
#include "client/process/parallel_copy.h"
#include "client/process/refusal.h"
#include "client/process/threads.h"
#include "proto/base/files.h"

namespace clutch::client {
namespace {

using Entry = CopyOnFork::Entry;

// It runs where an allocation may fail.
void WriteToStandardError(std::string_view line) { WriteAll(STDERR_FILENO, line).IgnoreError(); }

// A child that only calls exec needs no copy, so this is no reason to end it.
void Withdraw(std::span<char> pages) {
  WriteToStandardError(
      "clutch: out of memory: a forked child has no copy of a buffer, and cannot use it\n");
  if (mprotect(pages.data(), pages.size(), PROT_NONE) != 0) std::abort();
}

// Leaves none if it fails.
void UpdateSnapshot(Entry& entry) {
  const std::span<char> pages = entry.range.pages;
  if (pages.empty() || entry.parts.empty() || !entry.range.IsIntact())
    return void(entry.snapshot = Mapping());
  const bool fresh = entry.snapshot.data() == nullptr;
  if (fresh) {
    void* snapshot =
        mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (snapshot == MAP_FAILED) return;
    entry.snapshot = Mapping(snapshot, pages.size());
  }
  for (const auto& [start, size] : entry.parts) {
    char* copy = entry.snapshot.data() + (start - pages.data());
    const std::span<char> cover = Cover({copy, size});
    if (fresh && size > kPageBytes) madvise(cover.data(), cover.size(), MADV_POPULATE_WRITE);
    (fresh ? ParallelCopy : ParallelUpdate)(copy, start, size);
  }
}

bool HasChildren() {
  siginfo_t ignored = {};
  return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

class Copies final : ForkObserver {
 public:
  static Copies& All() {
    static Copies& copies = *new Copies;
    return copies;
  }

  std::list<Entry>::iterator Add(SharedRange range) {
    ReturnOverdue();
    Require(OpenPipe(), CL_OUT_OF_HOST_MEMORY);
    std::ranges::sort(range.inodes);
    return current_.insert(current_.end(), {std::move(range)});
  }

  void Remove(std::list<Entry>::iterator entry) {
    if (entry->range.inodes.empty()) return void(current_.erase(entry));
    entry->snapshot = Mapping();
    overdue_.splice(overdue_.end(), current_, entry);
    ReturnOverdue();
    if (!overdue_.empty())
      WriteToStandardError(
          "clutch: out of memory: a released buffer's pages stay shared until there is more\n");
  }

 private:
  // The pipe is made ahead, since a fork cannot be refused for lack of descriptors.
  bool OpenPipe() {
    int ends[2];
    if (!(copied_ && awaited_) && pipe2(ends, O_CLOEXEC) == 0) {
      awaited_ = Fd::AboveStandardStreams(ends[0]);
      copied_ = Fd::AboveStandardStreams(ends[1]);
    }
    return copied_ && awaited_;
  }

  void ReturnOverdue() {
    overdue_.remove_if([](const Entry& entry) {
      bool returned = true;
      entry.range.MakePrivate([&](std::span<char>) { returned = false; });
      return returned;
    });
  }

  void BeforeFork() override {
    ReturnOverdue();
    child_copies_ = !overdue_.empty();
    for (Entry& entry : current_) {
      UpdateSnapshot(entry);
      child_copies_ |=
          !entry.range.pages.empty() && !entry.parts.empty() && entry.snapshot.data() == nullptr;
    }
    if (child_copies_) OpenPipe();
  }

  void AfterForkInParent() override {
    if (child_copies_) {
      // The pipe also ends if there is no child.
      copied_ = Fd();
      char done = 0;
      TEMP_FAILURE_RETRY(read(awaited_.get(), &done, 1));
      awaited_ = Fd();
      OpenPipe();
    }
    if (std::ranges::any_of(current_,
                            [](const Entry& entry) { return entry.snapshot.data() != nullptr; }))
      DropSnapshotsAfterChildren();
  }

  void DropSnapshotsAfterChildren() {
    if (std::exchange(watches_children_, true)) return;
    try {
      watcher_.Post(
          [] {
            do std::this_thread::sleep_for(std::chrono::seconds(1));
            while (HasChildren());
          },
          [this] {
            watches_children_ = false;
            // A fork may have come while this waited for the lock.
            HasChildren() ? DropSnapshotsAfterChildren() : DropSnapshots();
          });
    } catch (const std::exception&) {
      watches_children_ = false;
      DropSnapshots();
    }
  }

  void DropSnapshots() {
    for (Entry& entry : current_) entry.snapshot = Mapping();
  }

  void AfterForkInChild() override {
    const Fd copied = std::move(copied_);
    const Fd awaited = std::move(awaited_);
    watches_children_ = false;
    for (auto* entries : {&current_, &overdue_}) {
      for (Entry& entry : *entries) {
        const std::span<char> pages = entry.range.pages;
        if (char* snapshot = entry.snapshot.Release()) {
          if (mremap(snapshot, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                     pages.data()) == MAP_FAILED)
            Withdraw(pages);
        } else if (!entry.parts.empty()) {
          copied ? entry.range.MakePrivate(Withdraw) : Withdraw(pages);
        }
        entry = {};
      }
    }
    if (child_copies_) WriteAll(copied.get(), "x").IgnoreError();
    overdue_.clear();
  }

  std::list<Entry> current_;
  // Those that could not be made private at their end.
  std::list<Entry> overdue_;
  // For the fork that is under way.
  bool child_copies_ = false;
  // The next child that copies says here that it is done.
  Fd copied_;
  Fd awaited_;
  bool watches_children_ = false;
  TaskThread watcher_{"clutch-fork"};
};

}  // namespace

CopyOnFork::CopyOnFork(SharedRange range) : entry_(Copies::All().Add(std::move(range))) {}

CopyOnFork::~CopyOnFork() { Copies::All().Remove(entry_); }

}  // namespace clutch::client
