// Saves a job between two of its requests, and has another worker take it up from there on the same
// rings. The client notices only that it waits.
//
// Saving changes nothing, so the job can go on here if anything fails. Restoring leaves the channel
// alone until the daemon says to proceed, which it does once the other worker is dead.
#include "daemon/worker/abi/descriptors.h"
#include "daemon/worker/abi/saved_state.h"
#include "daemon/worker/execution/commands.h"
#include "daemon/worker/objects/saved_objects.h"
#include "daemon/worker/session/session.h"
#include "proto/base/files.h"
#include "proto/base/units.h"

namespace clutch::worker {
namespace {

constexpr uint32_t kSavedWorkerVersion = 1;

absl::StatusOr<wire::SavedWorker> ReadState(std::span<const Fd> files) {
  if (files.size() != kSavedFiles || SizeOfFile(files.front().get()) > INT_MAX)
    return DamagedState();
  std::string checked(SizeOfFile(files.front().get()), '\0');
  RETURN_IF_ERROR(ReadAt(files.front().get(), checked, 0));
  return ParseSaved<wire::SavedWorker>(checked, kSavedWorkerVersion);
}

}  // namespace

absl::Status Session::Report(uint64_t errand, const absl::Status& result) {
  wire::FromWorker message;
  message.mutable_done()->set_number(errand);
  if (!result.ok()) message.mutable_done()->set_failure(Message(result).substr(0, 1024));
  return daemon_.Deliver(message);
}

absl::Status Session::TakeUp(const wire::SavedWorker& saved) {
  for (const wire::SavedWorker::Unsubmitted& held : saved.unsubmitted())
    RETURN_IF_ERROR(Dispatch(held.request(), held.payload()));
  return absl::OkStatus();
}

absl::Status Session::Proceed(const Errand& errand, const wire::SavedWorker& saved) {
  RETURN_IF_ERROR(Await([&] { return IsOver(errand); }));
  daemon_.status().contents_bytes = daemon_.status().copied_bytes = 0;
  channel_.Resume();
  return TakeUp(saved);
}

absl::Status Session::Save(const Errand& errand) {
  wire::SavedWorker saved;
  for (auto& held : pacer_.TakeAll()) *saved.add_unsubmitted() = std::move(held);
  absl::Status result = CheckSavable(objects_, journal_);
  RETURN_IF_ERROR(Await([&] {
    return !result.ok() || IsOver(errand) || (lanes_.running() == 0 && builder_.idle());
  }));
  if (!result.ok() || IsOver(errand)) {
    RETURN_IF_ERROR(Report(errand.terms.number(), result));
    return TakeUp(saved);
  }
  channel_.Suspend();
  // The client may not be reading, so the last reports can be part of what is saved.
  lanes_.Poll(true);
  result = lanes_.CallDriver([&] { return WriteState(saved, errand); });
  if (result.ok()) result = SendDescriptors(errand.terms.number());
  RETURN_IF_ERROR(Report(errand.terms.number(), result));
  return Proceed(errand, saved);
}

absl::Status Session::WriteState(wire::SavedWorker& saved, const Errand& errand) {
  // A build that has just ended can have brought variables.
  RETURN_IF_ERROR(CheckSavable(objects_, journal_));
  if (errand.files.size() != kSavedFiles) return absl::InternalError("its files are missing");
  saved.set_version(kSavedWorkerVersion);
  saved.set_partial_message(channel_.partial_message());
  *saved.mutable_backlog() = {channel_.backlog().begin(), channel_.backlog().end()};
  lanes_.Save(saved);
  accounts_.Save(saved);
  const uint64_t contents_bytes = SaveObjects(objects_, journal_, saved);
  if (saved.ByteSizeLong() > kMaxMessageBytes)
    return absl::ResourceExhaustedError(
        "its programs and unread replies are larger than 1 GiB in all");
  if (const uint64_t bytes = contents_bytes + saved.ByteSizeLong();
      bytes > errand.terms.max_bytes())
    return absl::ResourceExhaustedError(
        absl::StrCat("saving it takes ", FormatSize(bytes), ", and the daemon's state folder has ",
                     FormatSize(errand.terms.max_bytes()), " to spare"));
  ASSIGN_OR_RETURN(const uint64_t digest,
                   CopySavedContents(saved, objects_, std::span(errand.files).subspan(1),
                                     daemon_.status(), true));
  saved.set_contents_digest(digest);
  return WriteAt(errand.files.front().get(), WithDigest(saved.SerializeAsString()), 0);
}

absl::Status Session::SendDescriptors(uint64_t errand) {
  BorrowedDescriptors all = Borrow(channel_.in().descriptors());
  for (const Journal::Step* step : journal_.Steps()) {
    for (const Fd& file : step->files) all.emplace_back(step->files_key, file.get());
  }
  return SendInBatches(all, [&](const wire::KeyedDescriptors& batch, std::span<const int> fds) {
    wire::FromWorker message;
    *message.mutable_descriptors() = batch;
    message.mutable_descriptors()->set_errand(errand);
    return daemon_.Deliver(message, fds);
  });
}

absl::Status Session::Restore() {
  channel_.Suspend();
  RETURN_IF_ERROR(Await([this] { return !errands_.empty(); }));
  const Errand errand = std::move(errands_.front());
  errands_.pop_front();
  ASSIGN_OR_RETURN(const wire::SavedWorker saved, ReadState(errand.files));
  RETURN_IF_ERROR(Rebuild(saved, std::span(errand.files).subspan(1)));
  RETURN_IF_ERROR(Report(errand.terms.number(), absl::OkStatus()));
  return Proceed(errand, saved);
}

absl::Status Session::Repeat(const wire::SavedWorker::Step& step) {
  wire::Call call;
  if (!call.ParseFromString(step.call())) return DamagedState();
  wire::Answer unasked;
  RETURN_IF_ERROR(Call(call, 0, unasked));
  daemon_.status().progress = ++progress_;
  if (!call.has_build()) return absl::OkStatus();
  RETURN_IF_ERROR(Await([this] { return builder_.idle(); }));
  if (last_build_.ok() || step.failed()) return absl::OkStatus();
  return absl::FailedPreconditionError("one of its programs does not build there: " +
                                       accounts_.last_build_error.value_or(""));
}

absl::Status Session::Rebuild(const wire::SavedWorker& saved, std::span<const Fd> stripes) {
  for (const wire::SavedWorker::Step& step : saved.steps()) RETURN_IF_ERROR(Repeat(step));
  for (const wire::SavedWorker::Failure& failure : saved.failures())
    objects_.PutFailure(failure.id(), gpu::ClError(failure.error(), failure.cause()));
  RETURN_IF_ERROR(lanes_.CallDriver([&] {
    ASSIGN_OR_RETURN(const uint64_t digest,
                     CopySavedContents(saved, objects_, stripes, daemon_.status(), false));
    return digest == saved.contents_digest() ? absl::OkStatus() : DamagedState();
  }));
  for (const wire::SavedWorker::Kernel& own : saved.kernels()) {
    ASSIGN_OR_RETURN(const auto kernel, objects_.Get<Kernel>(own.id()));
    RETURN_IF_ERROR(SetArguments(own.arguments(), *kernel, objects_));
  }
  for (const uint64_t id : saved.released()) {
    wire::Call release;
    release.set_release(id);
    wire::Answer unasked;
    RETURN_IF_ERROR(Call(release, 0, unasked));
  }
  accounts_.Restore(saved);
  for (const std::string& frame : saved.backlog()) channel_.AddToBacklog(frame);
  channel_.partial_message() = saved.partial_message();
  return lanes_.Restore(saved);
}

}  // namespace clutch::worker
