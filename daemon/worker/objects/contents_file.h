// The bytes of a saved job's memory objects. They are dealt out over several files, since writers
// of one file wait for each other.
#pragma once

#include <atomic>

#include "proto/base/fd.h"

namespace clutch::worker {

// For any thread.
class ContentsFile {
 public:
  static constexpr size_t kUnitBytes = size_t{4} << 20;

  // `copied_bytes` grows with each unit.
  ContentsFile(std::span<const Fd> stripes, std::atomic<uint64_t>& copied_bytes)
      : stripes_(stripes), copied_bytes_(copied_bytes) {}

  absl::Status Copy(uint64_t offset, std::span<char> bytes, bool to_file);
  // Over all that was copied, in whatever order, provided that each object was cut only at
  // multiples of a unit.
  uint64_t digest() const { return digest_; }

 private:
  const std::span<const Fd> stripes_;
  std::atomic<uint64_t>& copied_bytes_;
  std::atomic<uint64_t> digest_ = 0;
};

}  // namespace clutch::worker
