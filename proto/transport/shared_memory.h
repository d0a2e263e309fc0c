// Memory that two processes map, neither trusting the other.
#pragma once

#include <cstddef>
#include <utility>

#include "absl/functional/function_ref.h"
#include "proto/base/fd.h"

namespace clutch {

// Shared memory is a row of files in memory. RLIMIT_FSIZE holds for those too, so under that limit
// there may be several.
size_t LargestFileBytes();

// Makes a zeroed file whose size can no longer change.
absl::StatusOr<Fd> CreateSharedFile(const char* name, size_t size);
// Makes a row, and passes on each file with its place in it.
absl::Status CreateSharedFiles(
    const char* name, size_t size,
    absl::FunctionRef<absl::Status(Fd, size_t offset, size_t size)> take);

// The size of a peer's row. Refuses a file that could shrink under a mapping.
absl::StatusOr<size_t> SealedSize(std::span<const Fd> files);

class Mapping {
 public:
  Mapping() = default;
  // Takes over what the caller mapped.
  Mapping(void* data, size_t size) : data_(static_cast<char*>(data)), size_(size) {}
  Mapping(Mapping&& other) noexcept : size_(other.size_) { data_ = other.Release(); }
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  static absl::StatusOr<Mapping> Shared(std::span<const Fd> files, size_t size);
  // With `at`, fails if anything is mapped there already.
  static absl::StatusOr<Mapping> Private(size_t size, void* at = nullptr);
  // Addresses alone, for MapOver().
  static absl::StatusOr<Mapping> Reserve(size_t size);

  char* data() const { return data_; }
  size_t size() const { return size_; }
  char* Release() { return std::exchange(data_, nullptr); }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Replaces the pages at `at` with a part of the row.
absl::Status MapOver(char* at, size_t size, std::span<const Fd> files, size_t offset = 0);

}  // namespace clutch
