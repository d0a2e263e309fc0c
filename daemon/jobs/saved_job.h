// A job that no worker has: a private folder under the state folder's paused/, which goes with this
// object, and the memory that it shares with its client.
//
//   0 to 8     what its worker wrote, which the daemon does not read
//   9          the bytes in its rings, if a bridge has them
//   manifest   what another daemon needs besides. Only a folder that has it is of use to one
#pragma once

#include "daemon/jobs/client_link.h"
#include "daemon/worker/abi/descriptors.h"
#include "proto/base/files.h"

namespace clutch::daemon {

class SavedJob {
 public:
  static constexpr size_t kFiles = worker::kSavedFiles + 2;

  static absl::StatusOr<std::shared_ptr<SavedJob>> Create(const std::filesystem::path& parent);
  explicit SavedJob(TemporaryFolder folder) : folder_(std::move(folder)) {}

  // What the disk can take, and still leave the daemon some room.
  static uint64_t RoomUnder(const std::filesystem::path& parent);
  static bool HasManifest(const std::filesystem::path& folder);

  // The first `count` of them.
  absl::StatusOr<std::vector<Fd>> OpenFiles(size_t count, bool for_writing) const;
  uint64_t DiskBytes() const;

  // Adds what another daemon needs. The link must be diverted. A `durable` one outlasts the
  // machine.
  absl::Status Complete(wire::JobRecord record, ClientLink& link, bool durable) const;
  absl::StatusOr<wire::Manifest> ReadManifest() const;
  // For a job with a bridge.
  absl::Status OpenLink(ClientLink& link, size_t staging_bytes,
                        const wire::Manifest& manifest) const;
  // Before the job goes on, so that no daemon can take it back to here.
  absl::Status RemoveManifest() const;

  const std::filesystem::path& path() const { return folder_.path(); }
  // Leaves the folder to the next daemon.
  void Keep() { folder_.Keep(); }

  KeyedFds shared_memory;

 private:
  std::filesystem::path PathOf(size_t file) const;
  absl::StatusOr<Fd> OpenFile(size_t file, bool for_writing) const;

  TemporaryFolder folder_;
};

}  // namespace clutch::daemon
