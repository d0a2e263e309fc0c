// Gives a forked child its own copy of shared pages that the application has pointers into.
//
// The parent keeps a private snapshot while it has children, and brings it up to date before each
// fork. A child moves that in place of the shared pages, so all children share one copy until they
// write to it. If there is no room for a snapshot, the child copies while its parent waits.
#pragma once

#include <list>
#include <map>

#include "client/memory/private_copy.h"
#include "proto/transport/shared_memory.h"

namespace clutch::client {

class CopyOnFork {
 public:
  // With inodes, the pages also become private at the end. Refuses if a fork could not be served.
  explicit CopyOnFork(SharedRange range);
  CopyOnFork(const CopyOnFork&) = delete;
  CopyOnFork& operator=(const CopyOnFork&) = delete;
  ~CopyOnFork();

  // A child gets the bytes of these parts alone.
  void Add(std::span<char> part) { entry_->parts[part.data()] = part.size(); }
  void Remove(std::span<char> part) { entry_->parts.erase(part.data()); }

  struct Entry {
    SharedRange range;
    std::map<char*, size_t> parts;
    Mapping snapshot;
  };

 private:
  std::list<Entry>::iterator entry_;
};

}  // namespace clutch::client
