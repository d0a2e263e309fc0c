// Memory that two processes map, neither trusting the other.
#pragma once

#include <cstddef>
#include <utility>

#include "proto/fd.h"

namespace clutch {

// Makes zeroed memory whose size can no longer change.
absl::StatusOr<Fd> CreateSharedMemory(const char* name, size_t size);

// The size of a peer's memory. Refuses memory that could shrink under a mapping.
absl::StatusOr<size_t> SealedSize(int fd);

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

  // With `at`, both fail if anything is mapped there already.
  static absl::StatusOr<Mapping> Shared(int fd, size_t size, void* at = nullptr);
  static absl::StatusOr<Mapping> Private(size_t size, void* at = nullptr);

  char* data() const { return data_; }
  size_t size() const { return size_; }
  char* Release() { return std::exchange(data_, nullptr); }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Replaces the pages at `at` with a part of the shared memory.
absl::Status MapOver(void* at, size_t size, int fd, size_t offset);

}  // namespace clutch
