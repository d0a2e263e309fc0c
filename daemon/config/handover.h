// Descriptors on their way through the daemon's exec.
#pragma once

#include <fcntl.h>

#include "daemon/config/handover.pb.h"
#include "proto/base/fd.h"

namespace clutch::daemon {

using DescriptorNumbers = google::protobuf::RepeatedField<int32_t>;

// Keeps it open, and returns its number.
inline int Bequeath(int fd) {
  fcntl(fd, F_SETFD, 0);
  return fd;
}

inline void BequeathAll(std::span<const int> fds, DescriptorNumbers& numbers) {
  for (const int fd : fds) numbers.Add(Bequeath(fd));
}

inline Fd Inherit(int fd) {
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Fd(fd);
}

inline std::vector<Fd> InheritAll(const DescriptorNumbers& numbers) {
  std::vector<Fd> fds;
  for (const int fd : numbers) fds.push_back(Inherit(fd));
  return fds;
}

}  // namespace clutch::daemon
