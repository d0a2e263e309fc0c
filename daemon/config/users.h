// The system's users and groups.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace clutch::daemon {

struct User {
  uid_t uid;
  gid_t gid;
};

struct Group {
  std::string name;
  // Not those whose primary group it is.
  std::vector<std::string> members;
};

// The login name, or the number if there is none.
std::string UserName(uid_t uid);
Group GroupOf(gid_t gid);
// None if there is no such user.
std::vector<gid_t> GroupsOfUser(const std::string& name);
std::optional<gid_t> FindGroup(const std::string& name);
// With no name: clutch-worker, which the package creates, or else nobody.
absl::StatusOr<User> WorkerUser(const std::string& name);

}  // namespace clutch::daemon
