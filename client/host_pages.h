// Shared pages that the application can touch, and must not be able to tell from its own.
#pragma once

#include <sys/types.h>

#include <list>
#include <memory>
#include <span>

#include "proto/shared_memory.h"

namespace clutch::client {

// The application has pointers into these shared pages, so a forked child gets a copy of them.
// Needs the big lock.
class Exposure {
 public:
  // With an `inode`, only pages that still belong to that shared memory count.
  explicit Exposure(std::span<char> range, ino_t inode = 0);
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();

  static void BeforeFork();
  static void AfterFork(bool in_child);

  struct Entry {
    std::span<char> pages;
    ino_t inode;
  };

 private:
  std::list<Entry>::iterator entry_;
};

// Puts shared pages in the place of the whole pages inside a range of the application's memory.
// The partial pages at its ends hold the application's other data, and are never shared.
class Adoption {
 public:
  // Whether the range is large, private, anonymous and writable, and no stack.
  static bool IsPossible(std::span<char> range);
  // The size of the shared memory that stands for the range's pages.
  static size_t SharedBytes(std::span<char> range);

  // `view` maps all of `fd`. The range's bytes are copied there.
  static absl::StatusOr<std::unique_ptr<Adoption>> Create(std::span<char> range, int fd,
                                                          char* view);

  Adoption(std::span<char> range, char* twin, ino_t inode);
  // Makes the pages private again, except those that the application has unmapped or replaced.
  ~Adoption();

  // Where the range's first byte is in the view.
  char* twin() const { return twin_; }
  // Copies the bytes of `part` that lie in the two partial pages.
  void CopyEdges(std::span<char> part, bool to_application) const;

 private:
  std::span<char> range_;
  std::span<char> interior_;
  char* twin_;
  ino_t inode_;
  Exposure exposure_;
};

}  // namespace clutch::client
