#include "daemon/local_peers.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "absl/strings/strip.h"
#include "daemon/log.h"
#include "daemon/users.h"

namespace clutch::daemon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxFds = 1 << 18;
constexpr int kMaxConnectionsPerUser = 256;
// Far longer than any call waits between its arrival and its handler.
constexpr std::chrono::minutes kQuarantine{10};

}  // namespace

ucred CredentialsOf(int connection) {
  ucred peer = {0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

LocalPeers::LocalPeers(const Settings& settings) : settings_(settings) {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const int total = static_cast<int>(std::min<rlim_t>(files.rlim_cur, kMaxFds));
  first_fd_ = total / 4;
  block_size_ = std::clamp(total / 8, 1, kMaxConnectionsPerUser);
  max_blocks_ = (total - first_fd_) / block_size_;
}

bool LocalPeers::IsAdministrator(int connection, uid_t uid, gid_t gid) const {
  if (uid == 0 || uid == geteuid()) return true;
  const std::optional<gid_t> admin = FindGroup(settings_.Get()->admin_group);
  if (!admin) return false;
  socklen_t size = 0;
  getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  return gid == *admin || std::ranges::count(groups, *admin) != 0;
}

std::optional<size_t> LocalPeers::FindUnusedBlock() const {
  for (size_t block = 0; block < blocks_.size(); ++block) {
    bool unused = Clock::now() - blocks_[block].last_used > kQuarantine;
    for (int fd = FirstOf(block); unused && fd < FirstOf(block + 1); ++fd)
      unused = fcntl(fd, F_GETFD) < 0;
    if (unused) return block;
  }
  return std::nullopt;
}

absl::StatusOr<Fd> LocalPeers::Admit(const Fd& connection) {
  const ucred peer = CredentialsOf(connection.get());
  const Block wanted = {peer.uid, IsAdministrator(connection.get(), peer.uid, peer.gid),
                        UserName(peer.uid), Clock::now()};
  const std::lock_guard lock(mutex_);
  size_t block = std::ranges::find_if(blocks_,
                                      [&](const Block& other) {
                                        return other.uid == wanted.uid &&
                                               other.administrator == wanted.administrator;
                                      }) -
                 blocks_.begin();
  if (block == max_blocks_) {
    const std::optional<size_t> unused = FindUnusedBlock();
    if (!unused)
      return Refused(wanted.tenant, absl::ResourceExhaustedError(
                                        "too many users; raise the daemon's limit of open files"));
    block = *unused;
  }
  blocks_.resize(std::max(blocks_.size(), block + 1));
  blocks_[block] = wanted;
  Fd moved(fcntl(connection.get(), F_DUPFD_CLOEXEC, FirstOf(block)));
  if (moved && moved.get() < FirstOf(block + 1)) return moved;
  return Refused(wanted.tenant, absl::ResourceExhaustedError(
                                    absl::StrCat("a user can have ", block_size_, " connections")));
}

absl::StatusOr<Caller> LocalPeers::Identify(const std::string& peer) const {
  int fd = 0;
  const std::lock_guard lock(mutex_);
  if (!absl::SimpleAtoi(absl::StripPrefix(peer, "fd:"), &fd) || fd < first_fd_ ||
      fd >= FirstOf(blocks_.size())) {
    return absl::UnauthenticatedError("the connection is unknown");
  }
  const Block& block = blocks_[(fd - first_fd_) / block_size_];
  const Caller caller = {block.tenant, block.administrator, block.uid, CredentialsOf(fd).pid};
  if (geteuid() == 0 || block.uid == geteuid() || block.uid == 0) return caller;
  return Refused(caller.Describe(),
                 absl::PermissionDeniedError("this daemon serves only the user who started it"));
}

}  // namespace clutch::daemon
