// The bytes of a saved job's memory objects. They are dealt out over several files, since writers
// of one file wait for each other.
#pragma once

#include <atomic>

#include "daemon/worker/abi/status_page.h"
#include "proto/base/fd.h"

namespace clutch::worker {

// For any thread.
class ContentsFile {
 public:
  static constexpr size_t kUnitBytes = size_t{4} << 20;

  // The page shows the progress, and calls the copying off when its errand ends.
  ContentsFile(std::span<const Fd> stripes, StatusPage& page) : stripes_(stripes), page_(page) {}

  absl::Status Copy(uint64_t offset, std::span<char> bytes, bool to_file);
  // Further copies are then of no use.
  bool failed() const { return failed_; }
  // Over all that was copied, in whatever order, provided that it was cut at the same places.
  uint64_t digest() const { return digest_; }

 private:
  const std::span<const Fd> stripes_;
  StatusPage& page_;
  const uint64_t errand_ = page_.errand;
  std::atomic<bool> failed_ = false;
  std::atomic<uint64_t> digest_ = 0;
};

}  // namespace clutch::worker
