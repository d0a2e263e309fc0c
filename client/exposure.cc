#include "client/exposure.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "client/address_space.h"
#include "client/object.h"
#include "proto/files.h"
#include "proto/shared_memory.h"

namespace clutch::client {
namespace {

struct Exposures {
  // The pipe is made ahead, since a fork cannot be refused for lack of descriptors.
  bool OpenPipe() {
    int ends[2];
    if (!(copied && awaited) && pipe2(ends, O_CLOEXEC) == 0) {
      awaited = Fd::AboveStandardStreams(ends[0]);
      copied = Fd::AboveStandardStreams(ends[1]);
    }
    return copied && awaited;
  }
  bool any() const { return !current.empty() || !overdue.empty(); }

  std::list<Exposure::Entry> current;
  // Those that could not be made private at their end.
  std::list<Exposure::Entry> overdue;
  // The next child says here that it has its copies.
  Fd copied;
  Fd awaited;
};

Exposures& AllExposures() {
  static Exposures& exposures = *new Exposures;
  return exposures;
}

// It runs where an allocation may fail.
void Complain(std::string_view line) { WriteAll(STDERR_FILENO, line).IgnoreError(); }

// Replaces pages with a private copy, in pieces as large as there are addresses for. What is left
// after a failure stays in `pages`.
bool MakePrivate(std::span<char>& pages, int protection) {
  if (!(protection & PROT_READ) && mprotect(pages.data(), pages.size(), PROT_READ) != 0)
    return false;
  for (size_t piece = pages.size(); !pages.empty();) {
    piece = std::min(piece, pages.size());
    void* copy = mmap(nullptr, piece, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (copy == MAP_FAILED) {
      piece = piece / 2 / kPageBytes * kPageBytes;
      if (piece == 0) return false;
      continue;
    }
    Mapping owned(copy, piece);
    std::memcpy(copy, pages.data(), piece);
    if (mprotect(copy, piece, protection) != 0 ||
        mremap(copy, piece, piece, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) == MAP_FAILED) {
      return false;
    }
    owned.Release();
    pages = pages.subspan(piece);
  }
  return true;
}

// Calls `on_failure` with what stays shared.
void MakePrivate(Exposure::Entry entry, absl::FunctionRef<void(std::span<char>)> on_failure) {
  const auto replace = [&](std::span<char> pages, int protection) {
    if (!MakePrivate(pages, protection)) on_failure(pages);
  };
  if (entry.inode == 0) return replace(entry.pages, PROT_READ | PROT_WRITE);
  const bool read = ForEachArea(entry.pages, [&](const Area& area) {
    if (area.inode == entry.inode && area.name.starts_with("/memfd:clutch"))
      replace(area.pages, area.protection);
  });
  if (!read) on_failure(entry.pages);
}

void ReturnOverdue() {
  AllExposures().overdue.remove_if([](const Exposure::Entry& entry) {
    bool returned = true;
    MakePrivate(entry, [&](std::span<char>) { returned = false; });
    return returned;
  });
}

}  // namespace

Exposure::Exposure(std::span<char> range, ino_t inode) {
  Exposures& all = AllExposures();
  ReturnOverdue();
  Require(all.OpenPipe(), CL_OUT_OF_HOST_MEMORY);
  entry_ = all.current.insert(all.current.end(), {Cover(range), inode});
}

Exposure::~Exposure() {
  Exposures& all = AllExposures();
  if (entry_->inode == 0) {
    all.current.erase(entry_);
    return;
  }
  all.overdue.splice(all.overdue.end(), all.current, entry_);
  ReturnOverdue();
  if (!all.overdue.empty())
    Complain("clutch: out of memory: a released buffer's pages stay shared until there is more\n");
}

void Exposure::BeforeFork() {
  ReturnOverdue();
  if (AllExposures().any()) AllExposures().OpenPipe();
}

void Exposure::AfterForkInParent() {
  Exposures& all = AllExposures();
  if (!all.any()) return;
  const int fork_error = errno;
  // The pipe also ends if there is no child.
  all.copied = Fd();
  char done = 0;
  TEMP_FAILURE_RETRY(read(all.awaited.get(), &done, 1));
  all.awaited = Fd();
  all.OpenPipe();
  errno = fork_error;
}

void Exposure::AfterForkInChild() {
  Exposures& all = AllExposures();
  const Fd copied = std::move(all.copied);
  const Fd awaited = std::move(all.awaited);
  ForgetAreas();
  // A child that only calls exec needs no copy, so this is no reason to end it.
  const auto withdraw = [](std::span<char> pages) {
    Complain("clutch: out of memory: a forked child has no copy of a buffer, and cannot use it\n");
    if (mprotect(pages.data(), pages.size(), PROT_NONE) != 0) std::abort();
  };
  for (auto* entries : {&all.current, &all.overdue}) {
    for (Entry& entry : *entries) {
      if (entry.pages.empty()) continue;
      copied ? MakePrivate(entry, withdraw) : withdraw(entry.pages);
      entry = {};
    }
  }
  if (all.any()) WriteAll(copied.get(), "x").IgnoreError();
  all.overdue.clear();
}

}  // namespace clutch::client
