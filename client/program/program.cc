#include "client/program/program.h"

#include "absl/cleanup/cleanup.h"
#include "client/program/includes/gather.h"
#include "proto/base/text.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

// Leaves room in a message for the headers.
constexpr size_t kMaxContentBytes = kMaxMessageBytes / 2;

}  // namespace

std::shared_ptr<Program> Program::Create(Context& context, Kind kind, Devices devices,
                                         std::vector<std::string> contents,
                                         std::span<cl_int> verdicts) {
  context.session.RequireAlive();
  size_t bytes = 0;
  for (const std::string& content : contents) bytes += content.size();
  if (bytes > kMaxContentBytes) {
    const Unlocked unlocked;
    PrintLine("clutch", "a program can have 512 MiB at most");
    Refuse(CL_OUT_OF_RESOURCES);
  }
  auto program = std::make_shared<Program>(context, kind, std::move(devices));
  if (kind != wire::CreateProgram::BINARIES && kind != wire::CreateProgram::BUILT_IN)
    program->content = contents.front();
  wire::Call call;
  wire::CreateProgram& create = program->Introduce(call.mutable_create_program());
  create.set_kind(kind);
  for (const auto& device : program->devices) create.add_devices(device->id);
  for (std::string& content : contents) create.add_contents(std::move(content));
  if (kind == wire::CreateProgram::SOURCE) {
    context.session.Send(call);
    return program;
  }
  const wire::Answer verdict = context.session.TryCall(call);
  const auto& statuses = verdict.program().binary_statuses();
  std::copy_n(statuses.begin(), std::min<size_t>(verdicts.size(), statuses.size()),
              verdicts.begin());
  Require(verdict.error() == CL_SUCCESS, verdict.error());
  program->Adopt(verdict.program());
  return program;
}

void Program::Adopt(const wire::ProgramState& state) {
  builds_.clear();
  for (const auto& [device, described] : state.builds()) {
    InfoMap& build = builds_[device] = InfoMap(described.values());
    build.ReplaceText(CL_PROGRAM_BUILD_LOG, RestorePaths(build.Text(CL_PROGRAM_BUILD_LOG)));
  }
  signatures_.clear();
  AdoptKernels(state);
  binaries_.reset();
}

void Program::AdoptKernels(const wire::ProgramState& state) {
  all_listed_ = state.has_info();
  info = InfoMap(state.info().values());
  if (all_listed_) signatures_.clear();
  for (const auto& kernel : state.kernels())
    signatures_.push_back(std::make_shared<Signature>(kernel));
}

cl_int Program::Run(wire::Call& call, const Devices& targets, const char* options) {
  const std::string text = options != nullptr ? options : "";
  wire::Build& build = *call.mutable_build();
  build.set_program(id);
  build.set_context(context->id);
  for (const auto& device : targets) build.add_devices(device->id);
  for (const auto& device : targets.empty() ? devices : targets) options_[device->id] = text;
  building = true;
  const wire::Answer answer = session.TryCall(call);
  building = false;
  if (answer.has_program()) Adopt(answer.program());
  // PoCL gives it for no options too.
  shows_argument_info = !answer.program().added_argument_info() || options == nullptr ||
                        kind != wire::CreateProgram::SOURCE;
  return answer.error();
}

void Program::AskForKernels(const std::string* name) {
  const std::shared_ptr<Program> alive = Share();
  wire::Call call;
  call.mutable_describe_kernels()->set_program(id);
  if (name != nullptr) call.mutable_describe_kernels()->set_name(*name);
  // As a kernel does, this keeps other threads from building.
  ++kernel_count;
  const absl::Cleanup done = [this] { --kernel_count; };
  const wire::Answer answer = session.Call(call);
  if (!all_listed_) AdoptKernels(answer.program());
}

std::shared_ptr<Signature> Program::FindKernel(const std::string& name) {
  Require(!building, CL_INVALID_PROGRAM_EXECUTABLE);
  const auto find = [&] { return std::ranges::find(signatures_, name, &Signature::name); };
  if (!all_listed_ && find() == signatures_.end()) AskForKernels(&name);
  const auto signature = find();
  Require(signature != signatures_.end(), CL_INVALID_KERNEL_NAME);
  return *signature;
}

const std::vector<std::shared_ptr<Signature>>& Program::AllKernels() {
  Require(!building, CL_INVALID_PROGRAM_EXECUTABLE);
  if (!all_listed_) AskForKernels(nullptr);
  return signatures_;
}

cl_int Program::Build(wire::Build::Step step, const Devices& targets, const char* options,
                      const std::vector<Header>& headers) {
  const std::shared_ptr<Program> alive = Share();
  wire::Call call;
  wire::Build& build = *call.mutable_build();
  build.set_step(step);
  build.set_options(options != nullptr ? options : "");
  if (kind != wire::CreateProgram::SOURCE) return Run(call, targets, options);

  for (const Header& header : headers) {
    wire::File& file = *build.add_headers();
    file.set_path(header.name);
    file.set_content(header.source);
  }
  std::string source = content;
  absl::Status gathered;
  {
    const Unlocked unlocked;
    gathered = GatherIncludes(source, build);
    if (!gathered.ok()) PrintLine("clutch", Message(gathered));
  }
  Require(gathered.ok(), CL_OUT_OF_RESOURCES);
  if (std::exchange(source_replaced_, source != content) || source_replaced_)
    build.set_source(std::move(source));
  return Run(call, targets, options);
}

cl_int Program::Link(const char* options, const std::vector<std::shared_ptr<Program>>& inputs) {
  wire::Call call;
  wire::Build& build = *call.mutable_build();
  build.set_step(wire::Build::LINK);
  build.set_options(options != nullptr ? options : "");
  for (const auto& input : inputs) build.add_inputs(input->id);
  id = session.NewId();
  return Run(call, devices, options);
}

const std::vector<std::string>& Program::Binaries() {
  if (binaries_) return *binaries_;
  wire::Call call;
  call.set_get_binaries(id);
  const wire::Answer answer = session.Call(call);
  binaries_.emplace(devices.size());
  for (const wire::Binaries::Binary& binary : answer.binaries().binaries()) {
    for (size_t at = 0; at < devices.size(); ++at) {
      // A driver may build for the parent of sub-devices, which is not in the context.
      const bool for_parent = binary.device() == 0 && devices[at]->parent;
      if (for_parent || devices[at]->id == binary.device()) (*binaries_)[at] = binary.content();
    }
  }
  return *binaries_;
}

InfoMap Program::BuildInfo(const Device& device) const {
  InfoMap build;
  if (builds_.contains(device.id)) {
    build = builds_.at(device.id);
  } else {
    build.Set<cl_build_status>(CL_PROGRAM_BUILD_STATUS, CL_BUILD_NONE);
    build.Set<cl_program_binary_type>(CL_PROGRAM_BINARY_TYPE, CL_PROGRAM_BINARY_TYPE_NONE);
    build.Set<size_t>(CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE, 0);
  }
  if (building) build.Set<cl_build_status>(CL_PROGRAM_BUILD_STATUS, CL_BUILD_IN_PROGRESS);
  build.try_emplace(CL_PROGRAM_BUILD_LOG, 1, '\0');
  build[CL_PROGRAM_BUILD_OPTIONS] =
      (options_.contains(device.id) ? options_.at(device.id) : "") + '\0';
  return build;
}

}  // namespace clutch::client
