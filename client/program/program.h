#pragma once

#include <optional>

#include "client/platform/context.h"
#include "client/program/signature.h"

namespace clutch::client {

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
  // A build's answer usually has the kernels. Otherwise each of these asks the driver, once.
  std::shared_ptr<Signature> FindKernel(const std::string& name) MAY_UNLOCK;
  const std::vector<std::shared_ptr<Signature>>& AllKernels() MAY_UNLOCK;
  bool has_build() const { return !builds_.empty(); }
  InfoMap BuildInfo(const Device& device) const;

  // Nothing for the result of a link.
  const std::optional<Kind> kind;
  const Devices devices;
  // The source, the assembly or the IL.
  std::string content;

  bool building = false;
  // Whether the application may see the argument info, which Clutch may have asked for.
  bool shows_argument_info = true;
  // After AllKernels().
  InfoMap info;
  int kernel_count = 0;

 private:
  cl_int Run(wire::Call& call, const Devices& targets, const char* options) MAY_UNLOCK;
  void Adopt(const wire::ProgramState& state);
  void AdoptKernels(const wire::ProgramState& state);
  // With no name, for all.
  void AskForKernels(const std::string* name) MAY_UNLOCK;

  std::map<uint64_t, InfoMap> builds_;
  std::map<uint64_t, std::string> options_;
  std::optional<std::vector<std::string>> binaries_;
  std::vector<std::shared_ptr<Signature>> signatures_;
  bool all_listed_ = false;
  bool source_replaced_ = false;
};

}  // namespace clutch::client
