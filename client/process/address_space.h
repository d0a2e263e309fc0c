// This process's pages, as the kernel describes them.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "proto/protocol.h"

namespace clutch::client {

inline char* End(std::span<char> range) { return range.data() + range.size(); }
inline char* PageDown(const char* at) {
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(at) & ~(kPageBytes - 1));
}
inline char* PageUp(const char* at) { return PageDown(at + kPageBytes - 1); }
// The whole pages inside a range of at least a page, and those that hold any of a range.
inline std::span<char> Interior(std::span<char> range) {
  return {PageUp(range.data()), PageDown(End(range))};
}
inline std::span<char> Cover(std::span<char> range) {
  return {PageDown(range.data()), PageUp(End(range))};
}
inline std::span<char> Overlap(std::span<char> a, std::span<char> b) {
  char* start = std::max(a.data(), b.data());
  return {start, std::max(start, std::min(End(a), End(b)))};
}

// A line of /proc/self/maps.
struct Area {
  std::span<char> pages;
  int protection;
  bool shared;
  ino_t inode;
  std::string_view name;
};

// Visits the areas that overlap `pages`, cut to it. False if they cannot be read. It takes no
// memory, and after its first success no descriptor, so it works when the process is out of both.
bool ForEachArea(std::span<char> pages, absl::FunctionRef<void(const Area&)> visit);
// Whether the kernel finds an area by its address. Before Linux 6.11, all below it must be read.
bool CanLookUpAreas();
// In a forked child, whose descriptor describes its parent.
void ForgetAreas();

}  // namespace clutch::client
