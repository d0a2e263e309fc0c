#include "cli/commands/output_file.h"

#include "proto/base/fd.h"

namespace clutch::cli {

absl::Status CheckWritable(const std::filesystem::path& file) {
  std::error_code ignored;
  const auto kind = std::filesystem::status(file, ignored);
  if (std::filesystem::exists(kind) && !std::filesystem::is_regular_file(kind)) {
    return absl::InvalidArgumentError(file.string() + " is not a regular file");
  }
  if (access((file.parent_path() / ".").c_str(), W_OK) != 0)
    return absl::UnknownError(Message(SystemError("cannot write ", file.string())));
  return absl::OkStatus();
}

}  // namespace clutch::cli
