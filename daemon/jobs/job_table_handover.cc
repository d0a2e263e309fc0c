// The table's part in a restart.
#include "daemon/jobs/job_table.h"

namespace clutch::daemon {

std::shared_ptr<void> JobTable::Enter() {
  MutexLock lock(mutex_);
  changed_.wait(lock, [this]() REQUIRES_LOCK(mutex_) { return !closed_; });
  ++entered_;
  return {nullptr, [this](void*) {
            const MutexLock leaving(mutex_);
            if (--entered_ == 0 && closed_) changed_.notify_all();
          }};
}

void JobTable::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  changed_.wait(lock, [this]() REQUIRES_LOCK(mutex_) { return entered_ == 0; });
}

void JobTable::Bequeath(wire::Handover& to) {
  const std::vector<std::shared_ptr<Job>> frozen = All();
  for (const auto& job : frozen) job->Freeze();
  // Never released, so that a job is either here or in the history.
  MutexLock lock(mutex_);
  for (const auto& [id, job] : jobs_) job->Bequeath(*to.add_jobs());
  for (const Ended& ended : history_) {
    wire::Handover::EndedJob& own = *to.add_history();
    own.mutable_summary()->set_end_reason(ended.reason);
    own.set_ticket(ended.ticket);
  }
  for (const auto& [tenant, totals] : totals_) {
    wire::Handover::Totals& own = *to.add_totals();
    own.set_tenant(tenant);
    own.set_jobs_started(totals.jobs_started);
    own.set_launches(totals.launches);
    own.set_device_seconds(totals.device_seconds);
    own.set_waited_seconds(totals.waited_seconds);
  }
  to.set_next_id(records_.ids().last() + 1);
  ChargeAllLocked();
  records_.Bequeath(to);
  lock.release();
}

void JobTable::Inherit(const wire::Handover& from, const std::map<std::string, Slot>& reserved) {
  records_.ids().SkipThrough(from.next_id() - 1);
  records_.Inherit(from);
  {
    const MutexLock lock(mutex_);
    for (const wire::Handover::EndedJob& ended : from.history())
      history_.push_back({ended.ticket(), ended.summary().end_reason()});
    for (const wire::Handover::Totals& totals : from.totals()) {
      totals_[totals.tenant()] = {.jobs_started = totals.jobs_started(),
                                  .launches = totals.launches(),
                                  .device_seconds = totals.device_seconds(),
                                  .waited_seconds = totals.waited_seconds()};
    }
  }
  // No job is heard before all count against their quotas.
  std::vector<std::pair<std::shared_ptr<Job>, Slot>> inherited;
  for (const wire::Handover::Job& one : from.jobs()) {
    const auto job = std::make_shared<Job>(one.record());
    const Terms& terms = job->terms;
    settings_.NoteGroups(terms.caller.tenant, terms.caller.groups);
    if (const absl::Status taken = job->Inherit(one, hardware_.inventory()); !taken.ok())
      job->End(Message(taken));
    const auto slot = reserved.find(terms.reservation);
    const bool has_slot = slot != reserved.end() && slot->second.use_count() <= 2;
    inherited.emplace_back(job, has_slot ? slot->second : Readmit(terms.caller.tenant, terms.id));
    const MutexLock lock(mutex_);
    jobs_[terms.id] = job;
  }
  for (auto& [job, slot] : inherited) Insert(job, std::move(slot));
}

}  // namespace clutch::daemon
