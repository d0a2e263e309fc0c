#include "daemon/config/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "proto/base/files.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

constexpr char kFormat[] = "1";

}  // namespace

absl::StatusOr<Fd> LockAgainstOtherDaemons(const fs::path& file, const std::string& what) {
  Fd lock(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) return SystemError(file.string());
  // A daemon that was just killed can take a moment to let go.
  for (int attempt = 0; flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (attempt == 50) return absl::AlreadyExistsError("another daemon is using " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return lock;
}

absl::StatusOr<StateFolder> StateFolder::Open(const fs::path& given, bool exclusive) {
  std::error_code error;
  if (fs::create_directories(given, error)) fs::permissions(given, fs::perms::owner_all, error);
  const fs::path path = error ? given : fs::canonical(given, error);
  if (error)
    return absl::PermissionDeniedError(absl::StrCat(given.string(), ": ", error.message()));
  Fd lock;
  if (exclusive) {
    ASSIGN_OR_RETURN(lock, LockAgainstOtherDaemons(path / "lock", path.string()));
  }
  const absl::StatusOr<std::string> format = ReadFile(path / "format");
  if (absl::IsNotFound(format.status())) {
    RETURN_IF_ERROR(WriteFileAtomically(path / "format", absl::StrCat(kFormat, "\n"), 0600));
  } else if (!format.ok()) {
    return format.status();
  } else if (absl::StripAsciiWhitespace(*format) != kFormat) {
    return absl::FailedPreconditionError(
        absl::StrCat(path.string(), " has format ", absl::StripAsciiWhitespace(*format),
                     ", and this version reads only format ", kFormat));
  }
  mkdir((path / "cache").c_str(), 0700);
  return StateFolder(path, std::move(lock));
}

fs::path StateFolder::CacheOf(const std::string& tenant) const {
  std::string name;
  for (const unsigned char byte : tenant) {
    const bool plain = absl::ascii_isalnum(byte) || byte == '-' || byte == '_';
    name += plain ? std::string(1, static_cast<char>(byte)) : absl::StrFormat("%%%02x", byte);
  }
  return path_ / "cache" / name;
}

}  // namespace clutch::daemon
