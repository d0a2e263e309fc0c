#include "client/schedule/failures.h"

#include "client/schedule/command.h"

namespace clutch::client {

void Failures::Admit(Command& command) {
  OfQueue& own = command.queue()->failures;
  own.latest_ = command.place.sequence;
  if (const cl_int error = std::exchange(own.queried_, CL_SUCCESS);
      error && command.type() == kFinish)
    command.Fail(error);
  for (const cl_int error : {early_write_.error, own.barrier_.error}) {
    if (error != CL_SUCCESS) command.Fail(error);
  }
  if (command.place.covers_queue && !own.others_.empty()) command.Fail(own.others_.begin()->second);
}

void Failures::Retire(const Command& command) {
  if (command.error() == CL_SUCCESS || command.cancelled()) return;
  OfQueue& own = command.queue()->failures;
  const Order::Place& place = command.place;
  if (place.first_behind) early_write_ = {command.error(), *place.first_behind};
  if (place.covers_queue)
    own.others_.erase(own.others_.begin(), own.others_.lower_bound(place.sequence));
  if (place.is_barrier) {
    own.barrier_ = {command.error(), place.sequence};
  } else {
    own.others_[place.sequence] = command.error();
  }
}

void Failures::Tell(const Command& command, bool by_query) {
  if (command.error() == CL_SUCCESS || command.cancelled() || command.queue() == nullptr) return;
  OfQueue& own = command.queue()->failures;
  if (const uint64_t sequence = command.place.sequence; sequence == own.latest_) {
    const bool is_news = own.barrier_.from == sequence || own.others_.contains(sequence);
    if (is_news || !by_query) own.queried_ = by_query ? command.error() : CL_SUCCESS;
  }
  for (Untold* untold : {&early_write_, &own.barrier_}) {
    if (command.place.sequence >= untold->from) *untold = {};
  }
  own.others_.erase(command.place.sequence);
  context_.DeliverAnnouncements();
}

}  // namespace clutch::client
