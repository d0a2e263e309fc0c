#include "client/api/checks.h"

namespace clutch::client {
namespace {

void WaitForEvents(cl_uint count, const cl_event* events) MAY_UNLOCK {
  Require(count != 0 && events != nullptr, CL_INVALID_VALUE);
  WaitList commands;
  for (cl_event event : std::span(events, count)) {
    commands.push_back(Command::From(event).Share());
    Require(&commands.back()->context() == &commands.front()->context(), CL_INVALID_CONTEXT);
  }
  bool failed = false;
  for (const auto& command : commands) {
    command->session().reactor().Wait([&] { return command->finished(); }, command->queue());
    failed |= command->error() != 0;
  }
  if (!failed) return;
  for (const auto& command : commands) command->context().Attached<Failures>().Tell(*command);
  Refuse(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

Command& Current(cl_event event) {
  Command& command = Command::From(event);
  if (!command.finished() && command.session().Pump()) command.scheduler().Settle();
  return command;
}

void GetEventInfo(cl_event event, cl_event_info name, size_t capacity, void* value,
                  size_t* size) MAY_UNLOCK {
  const Command& command = Current(event);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_EVENT_COMMAND_QUEUE:
      return result.Value<cl_command_queue>(command.queue());
    case CL_EVENT_CONTEXT:
      return result.Value<cl_context>(command.context().handle());
    case CL_EVENT_COMMAND_TYPE:
      return result.Value<cl_command_type>(command.type());
    case CL_EVENT_COMMAND_EXECUTION_STATUS:
      result.Value<cl_int>(command.status());
      if (value != nullptr && command.status() < 0)
        command.context().Attached<Failures>().Tell(command, true);
      return;
    case CL_EVENT_REFERENCE_COUNT:
      return result.Value<cl_uint>(command.references());
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

void GetEventProfilingInfo(cl_event event, cl_profiling_info name, size_t capacity, void* value,
                           size_t* size) {
  const Command& command = Current(event);
  Require(command.status() == CL_COMPLETE && !command.times().empty(),
          CL_PROFILING_INFO_NOT_AVAILABLE);
  Require(name >= CL_PROFILING_COMMAND_QUEUED && name <= CL_PROFILING_COMMAND_COMPLETE,
          CL_INVALID_VALUE);
  // With no queues on the device, a command is complete when it ends.
  const size_t index =
      std::min<cl_uint>(name, CL_PROFILING_COMMAND_END) - CL_PROFILING_COMMAND_QUEUED;
  InfoResult{capacity, value, size}.Value<cl_ulong>(command.times()[index]);
}

void SetEventCallback(cl_event event, cl_int trigger, Command::Callback function,
                      void* data) MAY_UNLOCK {
  Command& command = Current(event);
  Require(function != nullptr && trigger >= CL_COMPLETE && trigger <= CL_SUBMITTED,
          CL_INVALID_VALUE);
  command.AddCallback(trigger, function, data);
}

cl_event CreateUserEvent(cl_context context) {
  return UserEvent::Create(Context::From(context))->Retain();
}

void SetUserEventStatus(cl_event event, cl_int status) {
  Command& command = Command::From(event);
  Require(command.type() == CL_COMMAND_USER, CL_INVALID_EVENT);
  Require(status <= CL_COMPLETE, CL_INVALID_VALUE);
  static_cast<UserEvent&>(command).Set(status);
}

}  // namespace

void AddEventEntries(cl_icd_dispatch& table) {
  table.clWaitForEvents = kEntry<WaitForEvents>;
  table.clGetEventInfo = kEntry<GetEventInfo>;
  table.clGetEventProfilingInfo = kEntry<GetEventProfilingInfo>;
  table.clSetEventCallback = kEntry<SetEventCallback>;
  table.clCreateUserEvent = kEntry<CreateUserEvent>;
  table.clSetUserEventStatus = kEntry<SetUserEventStatus>;
  table.clRetainEvent = kEntry<RetainObject<Command>>;
  table.clReleaseEvent = kEntry<ReleaseObject<Command>>;
}

}  // namespace clutch::client
