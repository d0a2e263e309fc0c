// The handlers of commands that go on a lane.
//
// The client has checked each call against the specification, and the driver checks it again.
// These check only what the worker's own memory depends on.
#pragma once

#include "daemon/worker/execution/submission.h"
#include "daemon/worker/objects/accounts.h"

namespace clutch::worker {

absl::Status Enqueue(const wire::Launch& launch, Kernel& kernel, const Objects& objects,
                     Submission& submission);
absl::Status Enqueue(const wire::Transfer& transfer, std::span<const char> payload,
                     const Objects& objects, Accounts& accounts, Submission& submission);
absl::Status Enqueue(const wire::Copy& copy, const Objects& objects, Submission& submission);
absl::Status Enqueue(const wire::Fill& fill, const Objects& objects, Submission& submission);
absl::Status Enqueue(const wire::Migrate& migrate, const Objects& objects, Submission& submission);
absl::Status EnqueueMarker(Submission& submission);

// One that the driver refuses fails the kernel's launches, and is no error here.
absl::Status SetArguments(const google::protobuf::RepeatedPtrField<wire::Argument>& arguments,
                          Kernel& kernel, const Objects& objects);
absl::Status Handle(const wire::TryArgument& request, Scope& scope);

// Only a client that is not Clutch's sends such a request. It ends the job.
inline absl::Status Malformed(const char* what) { return absl::InvalidArgumentError(what); }

}  // namespace clutch::worker
