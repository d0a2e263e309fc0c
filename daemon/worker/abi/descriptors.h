// A job's shared memory, by the keys under which its client sent it, on its way between processes.
#pragma once

#include <map>
#include <ranges>

#include "daemon/worker/abi/control.pb.h"
#include "proto/base/fd.h"

namespace clutch::worker {

// A saved job's files: its objects, and then the stripes of their contents.
inline constexpr size_t kSavedFiles = 9;

using BorrowedDescriptors = std::vector<std::pair<uint64_t, int>>;

inline BorrowedDescriptors Borrow(const KeyedFds& owned) {
  BorrowedDescriptors all;
  for (const auto& [key, fd] : owned) all.emplace_back(key, fd.get());
  return all;
}

// Calls `send` with as many as fit a packet, until it fails.
template <typename Send>
absl::Status SendInBatches(const BorrowedDescriptors& all, Send send) {
  for (const auto batch : all | std::views::chunk(kMaxPacketFds)) {
    wire::KeyedDescriptors message;
    for (const uint64_t key : batch | std::views::keys) message.add_keys(key);
    RETURN_IF_ERROR(send(message, batch | std::views::values | std::ranges::to<std::vector>()));
  }
  return absl::OkStatus();
}

inline void AddBatch(const wire::KeyedDescriptors& message, std::vector<Fd>& fds, KeyedFds& to) {
  for (auto [key, fd] : std::views::zip(message.keys(), fds)) to.emplace(key, std::move(fd));
}

}  // namespace clutch::worker
