#include "daemon/devices/node_access.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "daemon/config/users.h"
#include "proto/base/info_map.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

// The file's access list, which is where udev's `uaccess` puts the user at the console. Without
// one, its mode in the same form.
std::vector<posix_acl_xattr_entry> AccessList(const std::string& path, const struct stat& file) {
  std::string bytes(size_t{64} << 10, '\0');
  const ssize_t size =
      getxattr(path.c_str(), "system.posix_acl_access", bytes.data(), bytes.size());
  constexpr ssize_t kHeaderBytes = sizeof(posix_acl_xattr_header);
  if (size > kHeaderBytes)
    return ValuesIn<posix_acl_xattr_entry>(bytes.substr(kHeaderBytes, size - kHeaderBytes));
  const auto bits = [&](int shift) { return static_cast<uint16_t>(file.st_mode >> shift & 7); };
  return {{ACL_USER_OBJ, bits(6)}, {ACL_GROUP_OBJ, bits(3)}, {ACL_OTHER, bits(0)}};
}

void DescribeOpeners(const struct stat& file, wire::NodeAccess& node) {
  for (const posix_acl_xattr_entry& entry : AccessList(node.path(), file)) {
    const bool is_owner = entry.e_tag == ACL_USER_OBJ;
    // Where there is a list, the mode's bits for the group are its mask.
    const bool masked = !is_owner && entry.e_tag != ACL_OTHER && !(file.st_mode & S_IRGRP);
    if (!(entry.e_perm & ACL_READ) || masked) continue;
    if (entry.e_tag == ACL_OTHER) node.set_everyone(true);
    if (is_owner || entry.e_tag == ACL_USER) {
      const uid_t user = is_owner ? file.st_uid : entry.e_id;
      if (user != 0 && user != geteuid()) node.add_users(Printable(UserName(user)));
    }
    if (entry.e_tag != ACL_GROUP_OBJ && entry.e_tag != ACL_GROUP) continue;
    const gid_t id = entry.e_tag == ACL_GROUP ? entry.e_id : file.st_gid;
    if (id == 0) continue;
    const Group group = GroupOf(id);
    node.add_groups(Printable(group.name));
    for (const std::string& member : group.members) {
      if (member != "root" && member != UserName(geteuid())) node.add_users(Printable(member));
    }
  }
}

}  // namespace

void DescribeNodeAccess(const wire::Sandbox& sandbox, wire::DeviceList& list) {
  // Of /dev/null and its like.
  constexpr unsigned kMemoryDevices = 1;
  for (const std::string& path : sandbox.device_nodes()) {
    struct stat file = {};
    if (stat(path.c_str(), &file) != 0 || major(file.st_rdev) == kMemoryDevices) continue;
    wire::NodeAccess& node = *list.add_nodes();
    node.set_path(path);
    DescribeOpeners(file, node);
  }
}

}  // namespace clutch::daemon
