// The part of this process's file system that a build reaches, for the worker to lay out again:
// files, and the folders and links on the way to them.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/commands.pb.h"

namespace clutch::client {

// In the worker, the folder that stands for this process's root.
inline constexpr char kClientRoot[] = "clutch_client";

class FileTree {
 public:
  struct Header {
    // It stays in place, and may be changed before Describe().
    std::string* content;
    // Where its own #include lines look first. No link leads there.
    std::filesystem::path folder;
  };

  FileTree();

  const std::filesystem::path& working_folder() const { return working_folder_; }
  // Adds the file at an absolute path, if there is one.
  absl::StatusOr<std::optional<Header>> Add(const std::filesystem::path& path);
  // From the worker's working folder to the one that holds kClientRoot.
  std::string PathAboveRoot() const;
  void Describe(wire::Build& build) &&;

 private:
  struct Content {
    std::string bytes;
    int64_t modified = 0;
    std::vector<std::filesystem::path> paths;
  };

  // Follows `path` as the kernel does, and returns where it leads.
  absl::StatusOr<std::filesystem::path> Walk(std::filesystem::path at,
                                             const std::filesystem::path& path, int links = 0);

  std::filesystem::path working_folder_;
  // By their real paths: folders, with an empty value, and links with their targets.
  std::map<std::filesystem::path, std::filesystem::path> passed_;
  std::map<std::pair<dev_t, ino_t>, Content> contents_;
  size_t files_ = 0;
  size_t bytes_ = 0;
  // The root is its own parent here, but not in the worker. This many steps go above it at most.
  size_t steps_above_root_ = 0;
  size_t steps_of_walk_ = 0;
};

}  // namespace clutch::client
