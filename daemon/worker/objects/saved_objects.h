// What a job's objects are, and what they hold, as another worker needs it.
#pragma once

#include "daemon/worker/abi/status_page.h"
#include "daemon/worker/objects/journal.h"
#include "daemon/worker/objects/saved_worker.pb.h"

namespace clutch::worker {

// Fails with the reason if some of that cannot be had.
absl::Status CheckSavable(const Objects& objects, const Journal& journal);

// Enters the steps, the failures, the kernels' arguments, and which objects have contents to save.
// Returns the bytes of those.
uint64_t SaveObjects(const Objects& objects, const Journal& journal, wire::SavedWorker& saved);

// Between the objects that `saved` lists and their files. Returns the digest. No command may be
// running.
absl::StatusOr<uint64_t> CopySavedContents(const wire::SavedWorker& saved, const Objects& objects,
                                           std::span<const Fd> stripes, StatusPage& page,
                                           bool to_file);

}  // namespace clutch::worker
