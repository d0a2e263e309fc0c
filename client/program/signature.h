// What the driver says of one kernel function, and what it has been seen to take besides.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "client/platform/object.h"
#include "proto/commands.pb.h"

namespace clutch::client {

struct Signature {
  struct Parameter {
    wire::Parameter::Kind kind;
    InfoMap info;
    // The size of its type, or zero if that is not known.
    size_t size;
    // Other sizes that the driver has taken; for an image or a pipe, other types and flags.
    std::set<uint64_t> tried;
  };

  // What a driver's verdict on a launch can depend on: the local size or zeros, whether that
  // divides the global size, and whether that is empty.
  using LaunchShape = std::tuple<std::array<size_t, 3>, bool, bool>;

  struct OnDevice {
    InfoMap info;
    size_t max_work_group_size;
    std::array<size_t, 3> required_size;
    cl_ulong local_bytes;
    absl::flat_hash_set<LaunchShape> tried;
  };

  explicit Signature(const wire::KernelSignature& described);

  std::string name;
  InfoMap info;
  std::vector<Parameter> parameters;
  // By the id of each device that it was built for.
  std::map<uint64_t, OnDevice> devices;
};

}  // namespace clutch::client
