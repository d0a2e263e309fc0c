#include "proto/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "proto/base/fd.h"

namespace clutch {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return SystemError(path.string());
  std::string content;
  char buffer[16384];
  while (const ssize_t size = TEMP_FAILURE_RETRY(read(file.get(), buffer, sizeof buffer))) {
    if (size < 0) return SystemError(path.string());
    content.append(buffer, size);
    if (content.size() > max_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat(path.string(), ": larger than the limit of ", max_bytes, " bytes"));
    }
  }
  return content;
}

absl::Status WriteAll(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, content.data(), content.size()));
    if (written < 0) return SystemError("cannot write");
    content.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content,
                                 mode_t mode) {
  std::string draft = path.string() + ".XXXXXX";
  const Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return SystemError("cannot write ", path.string());
  if (!WriteAll(file.get(), content).ok() || fchmod(file.get(), mode) != 0 ||
      fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    absl::Status failure = SystemError("cannot write ", path.string());
    unlink(draft.c_str());
    return failure;
  }
  const Fd folder(open((path.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.get());
  return absl::OkStatus();
}

absl::Status WriteNewFile(const std::filesystem::path& path, std::string_view content,
                          mode_t mode) {
  if (!Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)))
    return SystemError("cannot write ", path.string());
  absl::Status written = WriteFileAtomically(path, content, mode);
  if (!written.ok()) unlink(path.c_str());
  return written;
}

absl::Status WriteAt(int fd, std::span<const char> bytes, uint64_t offset) {
  for (ssize_t size = 0; !bytes.empty(); bytes = bytes.subspan(size), offset += size) {
    size = TEMP_FAILURE_RETRY(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (size < 0) return SystemError("cannot write");
  }
  return absl::OkStatus();
}

absl::Status ReadAt(int fd, std::span<char> bytes, uint64_t offset) {
  for (ssize_t size = 0; !bytes.empty(); bytes = bytes.subspan(size), offset += size) {
    size = TEMP_FAILURE_RETRY(pread(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (size < 0) return SystemError("cannot read");
    if (size == 0) return absl::DataLossError("a file is cut short");
  }
  return absl::OkStatus();
}

uint64_t SizeOfFile(int fd) {
  struct stat file = {};
  return fstat(fd, &file) == 0 ? file.st_size : 0;
}

bool OpenStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // A container may have no such device, and any file that cannot be written does as well.
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0 && open("/", O_RDONLY) < 0)
      return false;
  }
  return true;
}

std::filesystem::path InstallPrefix() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

std::string HostName() {
  utsname system = {};
  uname(&system);
  return system.nodename;
}

std::filesystem::path UserFolder(const char* variable, const char* fallback) {
  if (const char* folder = secure_getenv(variable); folder != nullptr && *folder == '/')
    return folder;
  const char* home = secure_getenv("HOME");
  return std::filesystem::path(home != nullptr ? home : ".") / fallback;
}

absl::StatusOr<TemporaryFolder> TemporaryFolder::Create(const std::filesystem::path& parent) {
  std::error_code error;
  const auto base = parent.empty() ? std::filesystem::temp_directory_path(error) : parent;
  if (error) return absl::NotFoundError("TMPDIR: " + error.message());
  std::string path = base / "clutch-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return SystemError("cannot create a folder in ", base.string());
  }
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace clutch
