#include "daemon/config/users.h"

#include <grp.h>
#include <pwd.h>

#include "proto/base/mutex.h"

namespace clutch::daemon {
namespace {

// The C library's look-ups share their results' storage.
Mutex lookup_mutex;

}  // namespace

std::string UserName(uid_t uid) {
  const MutexLock lock(lookup_mutex);
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : std::to_string(uid);
}

Group GroupOf(gid_t gid) {
  const MutexLock lock(lookup_mutex);
  const group* found = getgrgid(gid);
  if (found == nullptr) return {std::to_string(gid)};
  Group result = {found->gr_name};
  for (char** member = found->gr_mem; *member != nullptr; ++member)
    result.members.emplace_back(*member);
  return result;
}

std::vector<gid_t> GroupsOfUser(const std::string& name) {
  const MutexLock lock(lookup_mutex);
  const passwd* user = getpwnam(name.c_str());
  if (user == nullptr) return {};
  const gid_t primary = user->pw_gid;
  int count = 1;
  std::vector<gid_t> groups(count);
  while (getgrouplist(name.c_str(), primary, groups.data(), &count) < 0) groups.resize(count);
  groups.resize(count);
  return groups;
}

std::optional<gid_t> FindGroup(const std::string& name) {
  const MutexLock lock(lookup_mutex);
  const group* found = getgrnam(name.c_str());
  return found != nullptr ? std::optional(found->gr_gid) : std::nullopt;
}

absl::StatusOr<User> WorkerUser(const std::string& name) {
  constexpr User kNobody = {65534, 65534};
  const MutexLock lock(lookup_mutex);
  const passwd* user = getpwnam(name.empty() ? "clutch-worker" : name.c_str());
  if (user == nullptr && name.empty()) return kNobody;
  if (user == nullptr || user->pw_uid == 0) {
    return absl::InvalidArgumentError("worker.user: \"" + name + "\" is not an unprivileged user");
  }
  return User{user->pw_uid, user->pw_gid};
}

}  // namespace clutch::daemon
