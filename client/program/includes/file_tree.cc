#include "client/program/includes/file_tree.h"

#include <span>

#include "proto/base/files.h"

namespace clutch::client {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 10'000;
constexpr size_t kMaxBytes = size_t{256} << 20;
constexpr int kMaxLinks = 40;

std::string StepsUp(const fs::path& folder) {
  std::string steps;
  for ([[maybe_unused]] const fs::path& part : folder.relative_path()) steps += "../";
  return steps;
}

absl::Status TooMuch() {
  return absl::ResourceExhaustedError("a build can include 10,000 files and 256 MiB at most");
}

}  // namespace

FileTree::FileTree() {
  std::error_code removed;
  working_folder_ = fs::current_path(removed);
  if (removed) working_folder_ = "/clutch_removed_folder";
  for (fs::path folder = working_folder_; folder.has_relative_path(); folder = folder.parent_path())
    passed_[folder];
}

absl::StatusOr<fs::path> FileTree::Walk(fs::path at, const fs::path& path, int links) {
  for (const fs::path& part : path) {
    if (part == "..") {
      steps_of_walk_ += !at.has_relative_path();
      at = at.parent_path();
    } else if (part == "/") {
      at = part;
    } else if (part != "." && !part.empty()) {
      const fs::path next = at / part;
      std::error_code error;
      const fs::file_status kind = fs::symlink_status(next, error);
      const fs::path target = fs::is_symlink(kind) ? fs::read_symlink(next, error) : "";
      if (error || links > kMaxLinks)
        return absl::FailedPreconditionError("cannot follow the path of a header: " +
                                             next.string());
      if (fs::is_directory(kind) || !target.empty()) passed_[next] = target;
      if (target.empty()) {
        at = next;
      } else {
        ASSIGN_OR_RETURN(at, Walk(at, target, links + 1));
      }
    }
  }
  return at;
}

absl::StatusOr<std::optional<FileTree::Header>> FileTree::Add(const fs::path& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP ||
        errno == ENAMETOOLONG) {
      return std::nullopt;
    }
    return SystemError(path.string());
  }
  if (!S_ISREG(file.st_mode) && path != "/dev/null") return std::nullopt;
  steps_of_walk_ = 0;
  ASSIGN_OR_RETURN(const fs::path folder, Walk("/", path.parent_path()));
  ASSIGN_OR_RETURN(const fs::path real, Walk(folder, path.filename()));
  steps_above_root_ = std::max(steps_above_root_, steps_of_walk_);

  Content& content = contents_[{file.st_dev, file.st_ino}];
  if (content.paths.empty()) {
    absl::StatusOr<std::string> bytes = ReadFile(path, kMaxBytes);
    // The compiler must not go on to another file of that name.
    if (absl::IsPermissionDenied(bytes.status()))
      bytes = "#error file not found, or not readable\n";
    RETURN_IF_ERROR(bytes.status());
    if ((bytes_ += bytes->size()) > kMaxBytes) return TooMuch();
    content = {*std::move(bytes), file.st_mtime};
  }
  if (!std::ranges::contains(content.paths, real)) {
    content.paths.push_back(real);
    if (++files_ > kMaxFiles) return TooMuch();
  }
  return Header{&content.bytes, folder};
}

std::string FileTree::PathAboveRoot() const { return StepsUp(working_folder_) + ".."; }

void FileTree::Describe(wire::Build& build) && {
  const auto add = [&](const fs::path& path) {
    wire::File* file = build.add_files();
    file->set_path(path);
    return file;
  };
  // Each folder above the root has links to the root's entries.
  std::vector<fs::path> above_root;
  fs::path root;
  for (size_t step = 0; step < steps_above_root_; ++step)
    add(above_root.emplace_back(root /= "clutch_above"));
  add(root /= kClientRoot);
  const auto add_entry = [&](const fs::path& real) {
    for (const fs::path& folder : above_root) {
      const fs::path target = root.lexically_relative(folder) / real.filename();
      if (real.parent_path() == "/") add(folder / real.filename())->set_link_to(target);
    }
    return add(root / real.relative_path());
  };

  for (const auto& [path, target] : passed_) {
    wire::File* entry = add_entry(path);
    if (target.empty()) continue;
    entry->set_link_to(target.is_absolute() ? StepsUp(path.parent_path()) + "." + target.string()
                                            : target.string());
  }
  // In the order of their paths, so that equal builds have equal requests.
  std::map<fs::path, Content*> by_path;
  for (auto& [identity, content] : contents_) by_path[content.paths.front()] = &content;
  for (const auto& [path, content] : by_path) {
    wire::File& first = *add_entry(path);
    first.set_content(std::move(content->bytes));
    first.set_modified(content->modified);
    for (const fs::path& other : std::span(content->paths).subspan(1))
      add_entry(other)->set_same_as(first.path());
  }
  build.set_working_folder(root / working_folder_.relative_path());
}

}  // namespace clutch::client
