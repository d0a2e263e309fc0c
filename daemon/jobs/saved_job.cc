#include "daemon/jobs/saved_job.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/worker/abi/saved_state.h"
#include "proto/transport/digest.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kManifestVersion = 1;
constexpr char kManifest[] = "manifest";
constexpr size_t kChannelFile = worker::kSavedFiles;
constexpr size_t kMaxManifestBytes = size_t{4} << 20;
constexpr uint64_t kMostReservedBytes = uint64_t{1} << 30;

absl::Status SyncFile(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && fsync(file.get()) == 0 ? absl::OkStatus()
                                        : SystemError("cannot write ", path.string());
}

}  // namespace

absl::StatusOr<std::shared_ptr<SavedJob>> SavedJob::Create(const fs::path& parent) {
  mkdir(parent.c_str(), 0700);
  ASSIGN_OR_RETURN(TemporaryFolder folder, TemporaryFolder::Create(parent));
  return std::make_shared<SavedJob>(std::move(folder));
}

uint64_t SavedJob::RoomUnder(const fs::path& parent) {
  std::error_code error;
  const fs::space_info space = fs::space(parent, error);
  const uint64_t reserve = std::min<uint64_t>(space.capacity / 20, kMostReservedBytes);
  return error ? 0 : space.available - std::min<uint64_t>(space.available, reserve);
}

bool SavedJob::HasManifest(const fs::path& folder) {
  return access((folder / kManifest).c_str(), F_OK) == 0;
}

fs::path SavedJob::PathOf(size_t file) const {
  return path() / (file <= kChannelFile ? std::to_string(file) : kManifest);
}

absl::StatusOr<Fd> SavedJob::OpenFile(size_t file, bool for_writing) const {
  Fd opened(open(PathOf(file).c_str(),
                 O_CLOEXEC | (for_writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY), 0600));
  if (!opened) return SystemError("cannot open ", PathOf(file).string());
  return opened;
}

absl::StatusOr<std::vector<Fd>> SavedJob::OpenFiles(size_t count, bool for_writing) const {
  std::vector<Fd> files(count);
  for (size_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(files[i], OpenFile(i, for_writing));
  }
  return files;
}

uint64_t SavedJob::DiskBytes() const {
  uint64_t bytes = 0;
  for (size_t i = 0; i < kFiles; ++i) {
    struct stat file = {};
    if (stat(PathOf(i).c_str(), &file) == 0) bytes += file.st_size;
  }
  return bytes;
}

absl::Status SavedJob::OpenLink(ClientLink& link, size_t staging_bytes,
                                const wire::Manifest& manifest) const {
  ASSIGN_OR_RETURN(const Fd bytes, OpenFile(kChannelFile, false));
  return link.Open(staging_bytes, manifest.channel(), bytes);
}

absl::Status SavedJob::Complete(wire::JobRecord record, ClientLink& link, bool durable) const {
  wire::Manifest manifest;
  manifest.set_version(kManifestVersion);
  *manifest.mutable_job() = std::move(record);
  ASSIGN_OR_RETURN(const Fd bytes, OpenFile(kChannelFile, true));
  ASSIGN_OR_RETURN(*manifest.mutable_channel(), link.SaveChannel(bytes));
  if (durable) {
    for (size_t i = 0; i <= kChannelFile; ++i) RETURN_IF_ERROR(SyncFile(PathOf(i)));
    RETURN_IF_ERROR(SyncFile(path().parent_path()));
  }
  return WriteFileAtomically(path() / kManifest, WithDigest(manifest.SerializeAsString()), 0600);
}

absl::StatusOr<wire::Manifest> SavedJob::ReadManifest() const {
  ASSIGN_OR_RETURN(const std::string checked, ReadFile(path() / kManifest, kMaxManifestBytes));
  return worker::ParseSaved<wire::Manifest>(checked, kManifestVersion);
}

absl::Status SavedJob::RemoveManifest() const {
  if (unlink((path() / kManifest).c_str()) == 0) return SyncFile(path());
  return errno == ENOENT ? absl::OkStatus() : SystemError("cannot remove its manifest");
}

}  // namespace clutch::daemon
