#include "daemon/worker/sandbox/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "proto/base/fd.h"

namespace clutch::worker {
namespace {

namespace fs = std::filesystem;

// The new root is assembled over this folder, in the worker's own mount namespace.
constexpr char kAssembly[] = "/proc";
constexpr uint64_t kInert = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

constexpr const char* kForbiddenCalls[] = {"acct",
                                           "add_key",
                                           "bpf",
                                           "chroot",
                                           "delete_module",
                                           "fanotify_init",
                                           "finit_module",
                                           "fsconfig",
                                           "fsmount",
                                           "fsopen",
                                           "fspick",
                                           "init_module",
                                           "inotify_init",
                                           "inotify_init1",
                                           "io_setup",
                                           "io_uring_setup",
                                           "kexec_file_load",
                                           "kexec_load",
                                           "keyctl",
                                           "mount",
                                           "mount_setattr",
                                           "move_mount",
                                           "mq_open",
                                           "msgget",
                                           "open_by_handle_at",
                                           "open_tree",
                                           "perf_event_open",
                                           "pidfd_getfd",
                                           "pivot_root",
                                           "process_vm_readv",
                                           "process_vm_writev",
                                           "ptrace",
                                           "quotactl",
                                           "reboot",
                                           "request_key",
                                           "setns",
                                           "setpgid",
                                           "setsid",
                                           "shmget",
                                           "swapoff",
                                           "swapon",
                                           "sync",
                                           "syncfs",
                                           "syslog",
                                           "umount2",
                                           "unshare",
                                           "userfaultfd"};

fs::path Inside(const fs::path& path) { return kAssembly / path.relative_path(); }

absl::Status MountNew(const char* type, const fs::path& path, const char* options) {
  std::error_code ignored;
  fs::create_directories(Inside(path), ignored);
  if (mount(type, Inside(path).c_str(), type, MS_NOSUID | MS_NODEV, options) != 0) {
    return SystemError("cannot mount ", type, " on ", path.string());
  }
  return absl::OkStatus();
}

// glibc has this call only from 2.36 on.
bool SetMountAttributes(const char* path, unsigned flags, uint64_t attributes) {
  const mount_attr settings = {.attr_set = attributes};
  return syscall(SYS_mount_setattr, AT_FDCWD, path, flags, &settings, sizeof settings) == 0;
}

// Shows `source` at `path`. What the host lacks is left out, and a symbolic link stays one.
absl::Status Bind(const fs::path& source, const fs::path& path, uint64_t attributes) {
  std::error_code error;
  const fs::file_status kind = fs::symlink_status(source, error);
  if (!fs::exists(kind)) return absl::OkStatus();
  const fs::path target = Inside(path);
  fs::create_directories(target.parent_path(), error);
  if (fs::is_symlink(kind)) {
    fs::copy_symlink(source, target, error);
    return absl::OkStatus();
  }
  if (fs::is_directory(kind)) {
    fs::create_directory(target, error);
  } else {
    mknod(target.c_str(), S_IFREG | 0644, 0);
  }
  if (mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr) != 0 ||
      !SetMountAttributes(target.c_str(), AT_RECURSIVE, attributes)) {
    return SystemError("cannot bind ", source.string());
  }
  return absl::OkStatus();
}

absl::Status BuildFileSystem(const wire::Sandbox& sandbox, const std::string& cache_folder) {
  umask(022);
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
    return SystemError("cannot make mounts private");
  }
  RETURN_IF_ERROR(MountNew("tmpfs", "/", "mode=755,size=1m"));
  RETURN_IF_ERROR(MountNew("tmpfs", kSandboxScratch, "mode=1777,size=1g,nr_inodes=65536"));
  RETURN_IF_ERROR(MountNew("tmpfs", "/dev/shm", "mode=1777,size=64m,nr_inodes=1024"));
  RETURN_IF_ERROR(cache_folder.empty()
                      ? MountNew("tmpfs", kSandboxCache, "mode=1777,size=512m,nr_inodes=65536")
                      : Bind(cache_folder, kSandboxCache, kInert));
  for (const std::string& path : sandbox.read_only_paths()) {
    RETURN_IF_ERROR(Bind(path, path, kInert | MOUNT_ATTR_RDONLY));
  }
  for (const std::string& path : sandbox.device_nodes()) {
    RETURN_IF_ERROR(Bind(path, path, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
  }
  RETURN_IF_ERROR(MountNew("proc", "/proc", nullptr));
  if (chdir(kAssembly) != 0 || syscall(SYS_pivot_root, ".", ".") != 0 ||
      umount2(".", MNT_DETACH) != 0 || chdir("/") != 0 ||
      !SetMountAttributes("/", 0, MOUNT_ATTR_RDONLY)) {
    return SystemError("cannot change the root folder");
  }
  return absl::OkStatus();
}

absl::Status DropPrivileges(const wire::Sandbox& sandbox) {
  // Without the bounding set, no program that the driver runs regains a capability.
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    if (prctl(PR_CAPBSET_DROP, capability) != 0) return SystemError("cannot drop capabilities");
  }
  if (sandbox.has_uid()) {
    std::vector<gid_t> device_groups;
    for (const std::string& node : sandbox.device_nodes()) {
      struct stat file = {};
      if (stat(node.c_str(), &file) == 0 && file.st_gid != 0) device_groups.push_back(file.st_gid);
    }
    if (setgroups(device_groups.size(), device_groups.data()) != 0 || setgid(sandbox.gid()) != 0 ||
        setuid(sandbox.uid()) != 0) {
      return SystemError("cannot become user ", sandbox.uid());
    }
  }
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  if (syscall(SYS_capset, &header, none) != 0) return SystemError("cannot drop capabilities");
  // A change of user clears this.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return absl::OkStatus();
}

absl::Status FilterSystemCalls() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_ALLOW),
                                                                 seccomp_release);
  if (!filter) return absl::InternalError("cannot create a system call filter");
  int error = 0;
  const auto refuse = [&](const char* call, int reason, std::vector<scmp_arg_cmp> when = {}) {
    if (error != 0) return;
    error = seccomp_rule_add_array(filter.get(), SCMP_ACT_ERRNO(reason),
                                   seccomp_syscall_resolve_name(call), when.size(), when.data());
  };
  for (const char* call : kForbiddenCalls) refuse(call, EPERM);
  refuse("socket", EAFNOSUPPORT, {{0, SCMP_CMP_NE, AF_UNIX}});
  refuse("clone", EPERM, {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}});
  // A filter cannot read clone3's flags. The C library falls back to clone.
  refuse("clone3", ENOSYS);
  // The worker must die with the daemon.
  refuse("prctl", EPERM, {{0, SCMP_CMP_MASKED_EQ, UINT32_MAX, PR_SET_PDEATHSIG}});
  if (error == 0) error = seccomp_load(filter.get());
  return absl::ErrnoToStatus(-error, "cannot filter system calls");
}

}  // namespace

absl::Status EnterSandbox(const wire::Sandbox& sandbox, const std::string& cache_folder) {
  RETURN_IF_ERROR(BuildFileSystem(sandbox, cache_folder));
  RETURN_IF_ERROR(DropPrivileges(sandbox));
  return FilterSystemCalls();
}

}  // namespace clutch::worker
