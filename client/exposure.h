// Shared pages that the application has pointers into, and must not be able to tell from its own.
// A forked child copies them while its parent waits. All calls need the big lock.
#pragma once

#include <sys/types.h>

#include <list>
#include <span>

namespace clutch::client {

class Exposure {
 public:
  // With an `inode`, the pages are the application's. Only those that still belong to that shared
  // memory count, and they become private again at the end. Refuses if a fork could not be served.
  explicit Exposure(std::span<char> range, ino_t inode = 0);
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();

  static void BeforeFork();
  static void AfterForkInParent();
  static void AfterForkInChild();

  struct Entry {
    std::span<char> pages;
    ino_t inode;
  };

 private:
  std::list<Entry>::iterator entry_;
};

}  // namespace clutch::client
