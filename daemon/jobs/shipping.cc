// A move between daemons. Neither talks to the other: the job's client carries it, under its own
// credentials at each. See Shipment in proto/jobs.proto.
#include "absl/cleanup/cleanup.h"
#include "daemon/jobs/mover.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

constexpr size_t kPieceBytes = size_t{512} << 10;
constexpr std::chrono::seconds kTimeToAnswerNotice{15};

absl::Status SendFiles(const SavedJob& saved, const Courier& courier,
                       const std::function<absl::Status(uint64_t done, uint64_t total)>& goes_on) {
  ASSIGN_OR_RETURN(const std::vector<Fd> files, saved.OpenFiles(SavedJob::kFiles, false));
  const uint64_t total = saved.DiskBytes();
  uint64_t done = 0;
  wire::Shipment shipment;
  std::string& data = *shipment.mutable_piece()->mutable_data();
  for (uint32_t index = 0; index < files.size(); ++index) {
    shipment.mutable_piece()->set_file(index);
    const uint64_t size = SizeOfFile(files[index].get());
    for (uint64_t at = 0; at < size; at += data.size()) {
      data.resize(std::min(kPieceBytes, size - at));
      RETURN_IF_ERROR(ReadAt(files[index].get(), data, at));
      RETURN_IF_ERROR(courier.Send(shipment));
      RETURN_IF_ERROR(goes_on(done += data.size(), total));
    }
  }
  return absl::OkStatus();
}

absl::Status ReceiveFiles(const SavedJob& saved, const Courier& courier, uint64_t limit) {
  ASSIGN_OR_RETURN(const std::vector<Fd> files, saved.OpenFiles(SavedJob::kFiles, true));
  uint64_t total = 0;
  for (wire::Shipment shipment; courier.read(&shipment);) {
    if (shipment.has_complete()) return absl::OkStatus();
    const wire::Shipment::Piece& piece = shipment.piece();
    if (!shipment.has_piece() || piece.file() >= files.size())
      return absl::InvalidArgumentError("a shipment is out of turn");
    if ((total += piece.data().size()) > limit)
      return absl::ResourceExhaustedError("the state folder there can take only " +
                                          FormatSize(limit) + " of it");
    RETURN_IF_ERROR(WriteAll(files[piece.file()].get(), piece.data()));
  }
  return absl::AbortedError("the connection was cut");
}

}  // namespace

struct Mover::Departure {
  std::string server;
  // While the client's call lasts.
  const Courier* courier = nullptr;
  wire::Stage stage;
  // The client will then go on at the target if it can, whatever this daemon does.
  std::atomic<bool> is_sent = false;
  std::optional<Result> result;
};

absl::StatusOr<wire::Shipment> Courier::Expect(wire::Shipment::StepCase step) const {
  wire::Shipment shipment;
  if (!read(&shipment)) return absl::AbortedError("the connection to its program was cut");
  if (shipment.has_failure())
    return absl::FailedPreconditionError(Printable(shipment.failure(), 2048));
  if (shipment.step_case() != step) return absl::InvalidArgumentError("a shipment is out of turn");
  return shipment;
}

absl::Status Courier::Send(const wire::Shipment& shipment) const {
  return write(shipment) ? absl::OkStatus()
                         : absl::AbortedError("the connection to its program was cut");
}

Mover::Result Mover::MoveToServer(Job& job, const std::string& server, const Watcher& watcher) {
  Operation operation(*this, watcher);
  RETURN_IF_ERROR(operation.Claim(job, "moving"));
  RETURN_IF_ERROR(WorkerOf(job).status());
  if (job.terms.shared_memory)
    return absl::FailedPreconditionError(
        "it shares memory with its program, and so cannot leave this daemon; one that is started "
        "with CLUTCH_TRANSPORT=grpc can");
  Departure departure = {server};
  departure.stage.set_doing("asking its program");
  const auto deadline = Job::Clock::now() + kTimeToAnswerNotice;
  {
    const MutexLock lock(mutex_);
    departures_[job.terms.id] = &departure;
  }
  job.link.Divert(kMoveNotice);
  const absl::Cleanup attach_again = [&] { job.link.Undivert(); };

  absl::Status called_off;
  MutexLock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(50),
                            [&] { return departure.result.has_value(); })) {
    const wire::Stage stage = departure.stage;
    lock.Unlock();
    called_off.Update(operation.Tell(stage.doing(), stage.done_bytes(), stage.total_bytes()));
    lock.Lock();
    if (departure.result) break;
    if (departure.courier == nullptr && Job::Clock::now() > deadline)
      called_off.Update(absl::FailedPreconditionError("its program does not answer"));
    if (called_off.ok() || (absl::IsCancelled(called_off) && departure.is_sent)) continue;
    if (departure.courier == nullptr) break;
    departure.courier->cancel();
  }
  departures_.erase(job.terms.id);
  lock.Unlock();
  if (!departure.result || (!departure.result->ok() && !called_off.ok())) return called_off;
  return *departure.result;
}

absl::Status Mover::Export(Job& job, const Courier& courier) {
  MutexLock lock(mutex_);
  const auto found = departures_.find(job.terms.id);
  if (found == departures_.end() || found->second->courier != nullptr)
    return absl::FailedPreconditionError("the job is not asked to move");
  Departure& departure = *found->second;
  departure.courier = &courier;
  lock.Unlock();
  const Result result = Ship(job, departure, courier);
  lock.Lock();
  departure.result = result;
  changed_.notify_all();
  return result.status();
}

Mover::Result Mover::Ship(Job& job, Departure& departure, const Courier& courier) {
  const Operation operation(*this, [&](const wire::Stage& stage) {
    const MutexLock lock(mutex_);
    departure.stage = stage;
    return !courier.cancelled();
  });
  ASSIGN_OR_RETURN(const std::shared_ptr<RunningJob> running, WorkerOf(job));
  wire::Shipment shipment;
  wire::Shipment::Offer& offer = *shipment.mutable_offer();
  offer.set_target(departure.server);
  *offer.mutable_seats() = SeatsOf(job);
  offer.set_memory_bytes(running->ShownBytes());
  RETURN_IF_ERROR(operation.Tell("asking the other daemon"));
  RETURN_IF_ERROR(courier.Send(shipment));
  RETURN_IF_ERROR(courier.Expect(wire::Shipment::kAccepted).status());

  ASSIGN_OR_RETURN(const std::shared_ptr<SavedJob> saved, Save(*running, operation));
  const absl::Cleanup go_on = [&] { running->Proceed(); };
  wire::JobRecord record;
  *record.mutable_seats() = SeatsOf(job);
  RETURN_IF_ERROR(saved->Complete(std::move(record), job.link, false));
  RETURN_IF_ERROR(SendFiles(*saved, courier, [&](uint64_t done, uint64_t total) {
    return operation.Tell("sending", done, total);
  }));
  RETURN_IF_ERROR(operation.Tell("waiting for the other daemon to load it"));
  departure.is_sent = true;
  shipment.set_complete(true);
  RETURN_IF_ERROR(courier.Send(shipment));
  ASSIGN_OR_RETURN(shipment, courier.Expect(wire::Shipment::kArrived));
  const std::string where = absl::StrCat("moved to ", Printable(shipment.address()),
                                         ", where it is job ", shipment.arrived().job());
  job.End("it " + where);
  return "has " + where;
}

absl::Status Mover::Import(const Caller& caller, const Courier& courier) {
  // Both outlast the operation: it names the job, and removing the files takes time.
  std::shared_ptr<SavedJob> saved;
  std::shared_ptr<Job> job;
  Operation operation(
      *this, [&](const wire::Stage&) { return !courier.cancelled(); }, courier.cancel);
  RETURN_IF_ERROR(operation.Tell("starting"));
  if (folder_.empty()) return absl::FailedPreconditionError("a private daemon takes no job");
  ASSIGN_OR_RETURN(wire::Shipment shipment, courier.Expect(wire::Shipment::kOffer));
  const wire::Shipment::Offer offer = shipment.offer();
  const std::optional<uint64_t> quota = settings_.QuotaOf(caller).memory;
  const auto reseat = [&](const Seats& seats) -> absl::StatusOr<Seats> {
    if (std::cmp_greater(seats.size(), worker::kMaxDevices))
      return absl::InvalidArgumentError("no daemon has that many devices");
    std::vector<wire::Device> candidates = placement_.Candidates(caller);
    for (wire::Device& device : candidates) LimitMemory(device, quota);
    return Reseat(seats, std::move(candidates), {.stays = false});
  };
  RETURN_IF_ERROR(placement_.CheckUndrained(caller));
  RETURN_IF_ERROR(reseat(offer.seats()).status());
  if (offer.memory_bytes() > jobs_.QuotaLeft(caller))
    return absl::ResourceExhaustedError("its " + FormatSize(offer.memory_bytes()) +
                                        " would exceed the tenant's memory quota there");
  ASSIGN_OR_RETURN(JobTable::Slot slot, jobs_.Admit(caller.tenant));
  job = std::make_shared<Job>(jobs_.TermsFor(caller, offer.open()));
  const size_t staging_bytes = job->terms.staging_bytes.value_or(0);
  if (job->terms.staging_bytes.has_value() != offer.open().has_bulk() ||
      staging_bytes != offer.open().bulk().staging_bytes())
    return absl::FailedPreconditionError("that daemon cannot give it the same kind of connection");
  ASSIGN_OR_RETURN(Successor successor, Summon(*job));
  ASSIGN_OR_RETURN(saved, SavedJob::Create(folder_));
  shipment.set_accepted(true);
  RETURN_IF_ERROR(courier.Send(shipment));

  RETURN_IF_ERROR(ReceiveFiles(*saved, courier, DiskLimit(quota)));
  ASSIGN_OR_RETURN(const wire::Manifest manifest, saved->ReadManifest());
  RETURN_IF_ERROR(saved->RemoveManifest());
  ASSIGN_OR_RETURN(const Seats seats, reseat(manifest.job().seats()));
  RETURN_IF_ERROR(saved->OpenLink(job->link, staging_bytes, manifest));
  job->link.Divert("the job is arriving");
  RETURN_IF_ERROR(operation.Claim(*job, "moving"));
  jobs_.Add(job, std::move(slot), "arrived");
  if (absl::Status restored = Restore(*job, std::move(successor), *saved, seats, operation);
      !restored.ok()) {
    job->End("its move failed: " + Message(restored));
    return restored;
  }
  job->link.Undivert();
  *shipment.mutable_arrived() = job->Introduce();
  if (!courier.write(shipment)) job->End("its move was called off");
  return absl::OkStatus();
}

}  // namespace clutch::daemon
