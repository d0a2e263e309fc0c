#include "proto/shared_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace clutch {
namespace {

absl::StatusOr<Mapping> MapPages(void* at, size_t size, int flags, int fd) {
  if (at != nullptr) flags |= MAP_FIXED_NOREPLACE;
  void* data = mmap(at, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) return SystemError("cannot map ", size, " bytes");
  return Mapping(data, size);
}

}  // namespace

absl::StatusOr<Fd> CreateSharedMemory(const char* name, size_t size) {
  Fd fd = Fd::AboveStandardStreams(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("cannot create ", size, " bytes of shared memory");
  }
  return fd;
}

absl::StatusOr<size_t> SealedSize(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat file = {};
  struct statfs system = {};
  // Huge pages can be sealed too, but they fault when their pool is empty.
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 || fstatfs(fd, &system) != 0 ||
      system.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError("shared memory is not sealed against shrinking");
  }
  return static_cast<size_t>(file.st_size);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<Mapping> Mapping::Shared(int fd, size_t size, void* at) {
  ASSIGN_OR_RETURN(const size_t sealed, SealedSize(fd));
  if (sealed < size) return absl::InvalidArgumentError("shared memory is smaller than announced");
  return MapPages(at, size, MAP_SHARED, fd);
}

absl::StatusOr<Mapping> Mapping::Private(size_t size, void* at) {
  return MapPages(at, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

absl::Status MapOver(void* at, size_t size, int fd, size_t offset) {
  if (mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
           static_cast<off_t>(offset)) == MAP_FAILED) {
    return SystemError("cannot map ", size, " shared bytes");
  }
  return absl::OkStatus();
}

}  // namespace clutch
