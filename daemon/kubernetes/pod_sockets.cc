#include "daemon/kubernetes/pod_sockets.h"

#include <sys/stat.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/config/log.h"
#include "proto/protocol.h"
#include "proto/transport/digest.h"

namespace clutch::daemon {
namespace {

constexpr char kShareSuffix[] = ".share";

absl::Status MakeFolder(const std::filesystem::path& folder, mode_t mode) {
  if ((mkdir(folder.c_str(), mode) == 0 || errno == EEXIST) && chmod(folder.c_str(), mode) == 0)
    return absl::OkStatus();
  return SystemError("cannot create ", folder.string());
}

}  // namespace

std::string PodSockets::IdOf(UnitNames units) {
  std::ranges::sort(units);
  return absl::StrFormat("%016x", Digest::Of(absl::StrJoin(units, " "), 0).low);
}

absl::Status PodSockets::Start(const wire::Handover& inherited) {
  RETURN_IF_ERROR(MakeFolder(folder_, 0700));
  const MutexLock lock(mutex_);
  std::error_code ignored;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder_, ignored)) {
    wire::PodShare share;
    if (file.extension() != kShareSuffix || !share.ParseFromString(ReadFile(file).value_or("")) ||
        share.id() != file.stem())
      continue;
    const auto sockets =
        std::ranges::find(inherited.pod_sockets(), share.id(), &wire::Handover::PodSockets::id);
    const absl::Status served = Serve(
        share, sockets != inherited.pod_sockets().end() ? sockets->sockets() : DescriptorNumbers());
    if (!served.ok())
      Log(absl::StrCat("cannot serve the pod ", share.pod(), ": ", served.message()));
  }
  return absl::OkStatus();
}

void PodSockets::Bequeath(wire::Handover& to) {
  MutexLock lock(mutex_);
  for (const auto& [id, served] : served_) {
    wire::Handover::PodSockets& own = *to.add_pod_sockets();
    own.set_id(id);
    served.listener->Bequeath(*own.mutable_sockets());
  }
  // So that none opens after this.
  lock.release();
}

absl::Status PodSockets::Serve(const wire::PodShare& share, const DescriptorNumbers& inherited) {
  Core own = core_;
  own.pod_share = share;
  RETURN_IF_ERROR(MakeFolder(folder_ / share.id(), 0755));
  ASSIGN_OR_RETURN(
      auto listener,
      LocalListener::Create(
          own, folder_ / share.id() / std::filesystem::path(kSystemSocket).filename(), inherited));
  listener->Start();
  served_[share.id()] = {share, std::move(listener)};
  return absl::OkStatus();
}

void PodSockets::Retire(const std::string& id) {
  const auto is_its = [&](const Caller& caller) {
    return caller.share && caller.share->id() == id;
  };
  const std::string reason = "its share has gone to another container";
  core_.line.Dismiss([&](uint64_t, const Caller& caller) { return is_its(caller); }, reason);
  served_.erase(id);
  core_.jobs.EndAll([&](const Job& job) { return is_its(job.terms.caller); }, reason);
  // A container that lingers keeps the old folder, which stays empty.
  std::error_code ignored;
  std::filesystem::remove(folder_ / (id + kShareSuffix), ignored);
  std::filesystem::remove_all(folder_ / id, ignored);
}

absl::Status PodSockets::Open(const std::string& pod_namespace, const std::string& pod,
                              const UnitNames& units) {
  wire::PodShare share;
  share.set_id(IdOf(units));
  share.set_pod_namespace(pod_namespace);
  share.set_pod(pod);
  *share.mutable_units() = {units.begin(), units.end()};
  const MutexLock lock(mutex_);
  std::set<std::string> over = {share.id()};
  for (const auto& [id, other] : served_) {
    // The container is starting again.
    if (id == share.id() && other.share.pod_namespace() == pod_namespace &&
        other.share.pod() == pod)
      return absl::OkStatus();
    if (std::ranges::find_first_of(units, other.share.units()) != units.end()) over.insert(id);
  }
  for (const std::string& id : over) Retire(id);
  RETURN_IF_ERROR(
      WriteFileAtomically(folder_ / (share.id() + kShareSuffix), share.SerializeAsString(), 0600));
  Log(absl::StrCat("the pod ", pod_namespace, "/", pod, " has ", units.size(), " GiB"));
  return Serve(share, {});
}

}  // namespace clutch::daemon
