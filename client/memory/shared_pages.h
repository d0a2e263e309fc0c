#pragma once

#include <vector>

#include "client/session/session.h"

namespace clutch::client {

// New shared memory, whose files the worker has been sent. It keeps no descriptor.
class SharedPages {
 public:
  // `size` is whole pages.
  static SharedPages Create(Session& session, size_t size) MAY_UNLOCK;

  // Pages that are shared with clutch-link instead.
  explicit SharedPages(Mapping view = {}) : view_(std::move(view)) {}

  // What the worker knows the files by. Zero if there are none.
  uint64_t key() const { return key_; }
  std::span<char> view() const { return {view_.data(), view_.size()}; }
  const std::vector<ino_t>& inodes() const { return inodes_; }

  // Replaces `pages` with a second mapping of those from `offset` on. After a failure, some may
  // have been replaced.
  absl::Status MapAlsoAt(std::span<char> pages, size_t offset) const;

 private:
  uint64_t key_ = 0;
  Mapping view_;
  size_t file_bytes_ = 0;
  std::vector<ino_t> inodes_;
};

}  // namespace clutch::client
