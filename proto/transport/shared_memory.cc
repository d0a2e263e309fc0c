#include "proto/transport/shared_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "proto/protocol.h"

namespace clutch {
namespace {

absl::StatusOr<Mapping> MapPages(void* at, size_t size, int protection) {
  void* data = mmap(at, size, protection,
                    MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED_NOREPLACE : 0), -1, 0);
  if (data == MAP_FAILED) return SystemError("cannot map ", size, " bytes");
  return Mapping(data, size);
}

absl::StatusOr<size_t> SealedSizeOf(int fd) {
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

}  // namespace

size_t LargestFileBytes() {
  rlimit limit = {RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur / kPageBytes * kPageBytes;
}

absl::StatusOr<Fd> CreateSharedFile(const char* name, size_t size) {
  // Trying would raise SIGXFSZ.
  if (size == 0 || size > LargestFileBytes())
    return absl::ResourceExhaustedError(
        "the limit on file size (ulimit -f) allows no shared memory");
  Fd fd = Fd::AboveStandardStreams(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("cannot create ", size, " bytes of shared memory");
  }
  return fd;
}

absl::Status CreateSharedFiles(const char* name, size_t size,
                               absl::FunctionRef<absl::Status(Fd, size_t, size_t)> take) {
  const size_t largest = std::max(LargestFileBytes(), kPageBytes);
  for (size_t offset = 0, bytes = 0; offset < size; offset += bytes) {
    bytes = std::min(largest, size - offset);
    ASSIGN_OR_RETURN(Fd file, CreateSharedFile(name, bytes));
    RETURN_IF_ERROR(take(std::move(file), offset, bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> SealedSize(std::span<const Fd> files) {
  size_t total = 0;
  for (const Fd& file : files) {
    ASSIGN_OR_RETURN(const size_t size, SealedSizeOf(file.get()));
    total += size;
  }
  return total;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<Mapping> Mapping::Shared(std::span<const Fd> files, size_t size) {
  ASSIGN_OR_RETURN(Mapping pages, Reserve(size));
  RETURN_IF_ERROR(MapOver(pages.data(), size, files));
  return pages;
}

absl::StatusOr<Mapping> Mapping::Private(size_t size, void* at) {
  return MapPages(at, size, PROT_READ | PROT_WRITE);
}

absl::StatusOr<Mapping> Mapping::Reserve(size_t size) { return MapPages(nullptr, size, PROT_NONE); }

absl::Status MapOver(char* at, size_t size, std::span<const Fd> files, size_t offset) {
  for (const Fd& file : files) {
    ASSIGN_OR_RETURN(const size_t file_bytes, SealedSizeOf(file.get()));
    const size_t skipped = std::min(offset, file_bytes);
    const size_t bytes = std::min(size, file_bytes - skipped);
    if (bytes != 0 && mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(),
                           static_cast<off_t>(skipped)) == MAP_FAILED) {
      return SystemError("cannot map ", bytes, " shared bytes");
    }
    offset -= skipped;
    at += bytes;
    size -= bytes;
  }
  if (size != 0) return absl::InvalidArgumentError("shared memory is smaller than announced");
  return absl::OkStatus();
}

}  // namespace clutch
