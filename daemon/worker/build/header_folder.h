// The client's headers, laid out as they are in the client for the time of one build.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "proto/commands.pb.h"

namespace clutch::worker {

class HeaderFolder {
 public:
  HeaderFolder() = default;
  HeaderFolder(const HeaderFolder&) = delete;
  HeaderFolder& operator=(const HeaderFolder&) = delete;
  // Goes back to the folder that the worker started in.
  ~HeaderFolder();

  // Changes the process's working folder, which only compilers use.
  absl::Status Enter(const wire::Build& build);

 private:
  std::filesystem::path home_;
};

}  // namespace clutch::worker
