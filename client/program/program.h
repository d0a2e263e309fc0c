#pragma once

#include <optional>

#include "client/platform/context.h"

namespace clutch::client {

// What the driver says of one kernel function.
struct Signature {
  struct Parameter {
    wire::Parameter::Kind kind;
    // Empty if any size will do.
    std::vector<uint32_t> sizes;
    InfoMap info;
  };
  struct OnDevice {
    InfoMap info;
    size_t max_work_group_size;
    std::array<size_t, 3> required_size;
    cl_ulong local_bytes;
  };

  explicit Signature(const wire::KernelSignature& described);

  std::string name;
  InfoMap info;
  std::vector<Parameter> parameters;
  // By the id of each device that it was built for.
  std::map<uint64_t, OnDevice> devices;
};

class Program : public Object<Program, _cl_program, CL_INVALID_PROGRAM>, public ContextMember {
 public:
  using Devices = std::vector<std::shared_ptr<Device>>;
  using Kind = wire::CreateProgram::Kind;

  struct Header {
    std::string name;
    std::string source;
  };

  // `verdicts` receives each binary's status.
  static std::shared_ptr<Program> Create(Context& context, Kind kind, Devices devices,
                                         std::vector<std::string> contents,
                                         std::span<cl_int> verdicts = {}) MAY_UNLOCK;
  Program(Context& context, std::optional<Kind> kind, Devices devices)
      : ContextMember(context), kind(kind), devices(std::move(devices)) {}

  // Each returns the driver's verdict, after which the program has its log. No `targets` means all.
  cl_int Build(wire::Build::Step step, const Devices& targets, const char* options,
               const std::vector<Header>& headers = {}) MAY_UNLOCK;
  cl_int Link(const char* options, const std::vector<std::shared_ptr<Program>>& inputs) MAY_UNLOCK;

  // One for each of `devices`.
  const std::vector<std::string>& Binaries() MAY_UNLOCK;
  bool has_build() const { return !builds_.empty(); }
  InfoMap BuildInfo(const Device& device) const;

  // Nothing for the result of a link.
  const std::optional<Kind> kind;
  const Devices devices;
  // The source or the IL.
  std::string content;

  bool building = false;
  bool executable = false;
  // Whether the application may see the argument info, which Clutch always asks for.
  bool shows_argument_info = true;
  // Whether a local size must divide the global size.
  bool needs_uniform_groups = true;
  InfoMap info;
  std::vector<std::shared_ptr<const Signature>> signatures;
  int kernel_count = 0;

 private:
  cl_int Run(wire::Call& call, const Devices& targets, const char* options) MAY_UNLOCK;
  void Adopt(const wire::ProgramState& state);

  std::map<uint64_t, InfoMap> builds_;
  std::map<uint64_t, std::string> options_;
  std::optional<std::vector<std::string>> binaries_;
  bool source_replaced_ = false;
};

}  // namespace clutch::client
