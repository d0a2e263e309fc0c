#include "daemon/worker/build/header_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "gpu-backend/opencl/opencl.h"
#include "proto/base/fd.h"
#include "proto/base/files.h"

namespace clutch::worker {
namespace {

namespace fs = std::filesystem;

constexpr char kFolder[] = "headers";

bool StaysInside(const fs::path& path) {
  return path.is_relative() && !std::ranges::contains(path, "..");
}

absl::Status Store(const fs::path& base, const wire::File& file) {
  const fs::path path = base / file.path();
  switch (file.kind_case()) {
    case wire::File::kContent: {
      const Fd stored(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      const timespec times[] = {{file.modified()}, {file.modified()}};
      if (stored && WriteAll(stored.get(), file.content()).ok() &&
          futimens(stored.get(), times) == 0) {
        return absl::OkStatus();
      }
      break;
    }
    case wire::File::kSameAs:
      if (link((base / file.same_as()).c_str(), path.c_str()) == 0) return absl::OkStatus();
      break;
    case wire::File::kLinkTo:
      if (symlink(file.link_to().c_str(), path.c_str()) == 0) return absl::OkStatus();
      break;
    default:
      if (mkdir(path.c_str(), 0700) == 0) return absl::OkStatus();
  }
  return gpu::ClError(CL_OUT_OF_RESOURCES, Message(SystemError("cannot store ", file.path())));
}

}  // namespace

absl::Status HeaderFolder::Enter(const wire::Build& build) {
  if (build.files().empty()) return absl::OkStatus();
  // Each entry lies in a folder that an earlier one makes, so nothing is written through a link.
  std::set<fs::path> folders = {""};
  for (const wire::File& file : build.files()) {
    const fs::path path = file.path();
    const auto placed = [&](const fs::path& at) { return folders.contains(at.parent_path()); };
    if (!StaysInside(path) || !placed(path) || (file.has_same_as() && !placed(file.same_as())))
      return absl::InvalidArgumentError("a header lies outside the folders of its build");
    if (file.kind_case() == wire::File::KIND_NOT_SET) folders.insert(path);
  }
  std::error_code error;
  home_ = fs::current_path(error);
  const fs::path base = home_ / kFolder;
  if (!error) fs::remove_all(base, error);
  if (!error) fs::create_directory(base, error);
  if (!error) {
    for (const wire::File& file : build.files()) RETURN_IF_ERROR(Store(base, file));
    fs::current_path(base / build.working_folder(), error);
  }
  return error ? gpu::ClError(CL_OUT_OF_RESOURCES, "cannot store headers: " + error.message())
               : absl::OkStatus();
}

HeaderFolder::~HeaderFolder() {
  // Otherwise the next build would find this one's files.
  if (!home_.empty() && chdir(home_.c_str()) != 0) std::abort();
  std::error_code left_for_next_build;
  if (!home_.empty()) fs::remove_all(kFolder, left_for_next_build);
}

}  // namespace clutch::worker
