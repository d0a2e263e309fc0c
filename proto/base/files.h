#pragma once

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "proto/base/status_macros.h"

namespace clutch {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t max_bytes = size_t{16} << 20);

absl::Status WriteAll(int fd, std::string_view content);

// After a crash or a full disk, `path` has either its old content or all of the new.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content,
                                 mode_t mode);
// Fails if anything has that name already, and leaves no file after any other failure.
absl::Status WriteNewFile(const std::filesystem::path& path, std::string_view content, mode_t mode);

// Each moves all the bytes, or fails.
absl::Status WriteAt(int fd, std::span<const char> bytes, uint64_t offset);
absl::Status ReadAt(int fd, std::span<char> bytes, uint64_t offset);
uint64_t SizeOfFile(int fd);

// Opens /dev/null in the place of each that is closed, which a socket could otherwise take.
bool OpenStandardStreams();

// The folder above the running program's `bin`.
std::filesystem::path InstallPrefix();

std::string HostName();

// The folder that an XDG variable names, or else `fallback` under the home folder.
std::filesystem::path UserFolder(const char* variable, const char* fallback);

// A new private folder, removed with all that is in it.
class TemporaryFolder {
 public:
  static absl::StatusOr<TemporaryFolder> Create(const std::filesystem::path& parent = {});
  // Takes over one that is there.
  explicit TemporaryFolder(std::filesystem::path path) : path_(std::move(path)) {}
  TemporaryFolder(TemporaryFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  void Keep() { path_.clear(); }

 private:
  std::filesystem::path path_;
};

}  // namespace clutch
