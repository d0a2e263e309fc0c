#include "daemon/worker/build/builder.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "daemon/worker/build/header_folder.h"
#include "daemon/worker/build/program_state.h"
#include "daemon/worker/build/recent_builds.h"

namespace clutch::worker {
namespace {

constexpr size_t kMaxWaitingBuilds = 1024;
constexpr char kArgumentInfoOption[] = "-cl-kernel-arg-info";

template <typename Items>
auto OrNull(Items& items) {
  return items.empty() ? nullptr : items.data();
}

absl::Status Compile(const Builder::Task& task, const std::string& options) {
  const Program& program = *task.program;
  std::vector<gpu::Program> owned;
  std::vector<cl_program> headers;
  std::vector<const char*> names;
  for (const wire::File& header : task.request.build().headers()) {
    ASSIGN_OR_RETURN(owned.emplace_back(), ProgramFromSource(*program.context, header.content()));
    headers.push_back(owned.back().get());
    names.push_back(header.path().c_str());
  }
  return gpu::Check(
      program.handle.api().clCompileProgram(program.handle.get(), task.devices.size(),
                                            OrNull(task.devices), options.c_str(), headers.size(),
                                            OrNull(headers), OrNull(names), nullptr, nullptr),
      "clCompileProgram");
}

absl::Status Link(const Builder::Task& task) {
  std::vector<cl_program> inputs;
  inputs.reserve(task.inputs.size());
  for (const auto& input : task.inputs) inputs.push_back(input->handle.get());
  const gpu::Context& context = task.program->context->handle;
  cl_int code = CL_SUCCESS;
  // A failed link can still give a program, which has the log.
  task.program->handle = gpu::Program(
      context.api().clLinkProgram(context.get(), task.devices.size(), OrNull(task.devices),
                                  task.request.build().options().c_str(), inputs.size(),
                                  OrNull(inputs), nullptr, nullptr, &code));
  return gpu::Check(code, "clLinkProgram");
}

// Argument info tells the kinds of parameters, and their sizes.
bool AddsArgumentInfo(const Builder::Task& task) {
  const wire::Build& build = task.request.build();
  const Context& context = *task.program->context;
  return context.version >= 120 && !context.quirks.always_has_argument_info &&
         !absl::StrContains(build.options(), kArgumentInfoOption) &&
         (build.step() == wire::Build::BUILD ||
          (build.step() == wire::Build::COMPILE && !context.quirks.argument_info_breaks_links));
}

// As it does on PoCL when a power cut has left an empty file in the cache.
bool CameOutEmpty(const Builder::Task& task) {
  const Program& program = *task.program;
  size_t kernels = 0;
  return task.request.build().step() == wire::Build::BUILD && !program.source.empty() &&
         !program.context->quirks.listing_kernels_is_unsafe &&
         program.handle.api().clGetProgramInfo(program.handle.get(), CL_PROGRAM_NUM_KERNELS,
                                               sizeof kernels, &kernels, nullptr) == CL_SUCCESS &&
         kernels == 0;
}

absl::Status Build(const Builder::Task& task) {
  const wire::Build& build = task.request.build();
  Program& program = *task.program;
  if (program.context->version < 120 && build.step() != wire::Build::BUILD) {
    return gpu::Check(CL_INVALID_OPERATION, "separate compilation");
  }
  if (build.step() == wire::Build::LINK) return Link(task);
  HeaderFolder headers;
  RETURN_IF_ERROR(headers.Enter(build));
  if (build.has_source()) {
    program.source = build.source();
    ASSIGN_OR_RETURN(program.handle, ProgramFromSource(*program.context, build.source()));
  }
  const auto run = [&](const std::string& options) {
    if (build.step() == wire::Build::COMPILE) return Compile(task, options);
    return gpu::Check(program.handle.api().clBuildProgram(program.handle.get(), task.devices.size(),
                                                          OrNull(task.devices), options.c_str(),
                                                          nullptr, nullptr),
                      "clBuildProgram");
  };
  // The verdict on a failure comes from the application's own options. They also lead to another
  // entry of the driver's cache, in case the first is damaged.
  if (AddsArgumentInfo(task) && run(absl::StrCat(kArgumentInfoOption, " ", build.options())).ok() &&
      !CameOutEmpty(task))
    return absl::OkStatus();
  return run(build.options());
}

absl::Status BuildUnlessSpare(const Builder::Task& task) {
  const wire::Build& build = task.request.build();
  Program& program = *task.program;
  std::optional<SparePrograms>& spares = program.context->spare_programs;
  if (build.has_source()) program.source = build.source();
  const auto recipe = spares ? RecipeOf(build, program.source) : std::nullopt;
  if (!recipe) return Build(task);
  const auto start = std::chrono::steady_clock::now();
  if (auto spare = spares->extract(*recipe)) {
    program.handle = std::move(spare.mapped());
  } else {
    RETURN_IF_ERROR(Build(task));
  }
  NoteRecentBuild(*recipe, std::chrono::steady_clock::now() - start);
  return absl::OkStatus();
}

Program::Variables LanguageOf(const Builder::Task& task) {
  using enum Program::Variables;
  const wire::Build& build = task.request.build();
  Program::Variables language = kNever;
  for (const auto& input : task.inputs) language = std::max(language, input->language);
  if (build.step() == wire::Build::LINK) return language;
  const auto is = [&](const char* start) {
    return absl::StrContains(absl::AsciiStrToUpper(build.options()), start);
  };
  if (is("-CL-STD=CL3")) return kIfDeviceHasThem;
  if (is("-CL-STD=") && !is("-CL-STD=CL1")) return kAlways;
  return task.program->is_from_source ? kNever : kIfDeviceHasThem;
}

void Perform(Builder::Task& task) {
  const Program& program = *task.program;
  if (task.request.has_build()) task.status = BuildUnlessSpare(task);
  if (!program.handle) {
    task.status.Update(gpu::Check(CL_INVALID_PROGRAM, "a build"));
  } else if (task.request.has_build()) {
    wire::ProgramState& state = *task.answer.mutable_program();
    state.set_added_argument_info(AddsArgumentInfo(task));
    const std::vector<const Device*> executable = DescribeBuilds(program, state);
    // This saves the client a round trip for each kernel.
    if (task.status.ok() && !executable.empty() &&
        !program.context->quirks.listing_kernels_is_unsafe)
      task.status = ListKernels(program, executable, state);
  } else {
    task.status = GetBinaries(program, *task.answer.mutable_binaries());
  }
  // The daemon keeps little of standard error, and compilers write much there.
  lseek(STDERR_FILENO, 0, SEEK_SET);
}

}  // namespace

gpu::Program Builder::BuildAhead(const std::shared_ptr<Context>& context,
                                 const std::string& recipe) {
  Task task = {.program = std::make_shared<Program>(Program{.context = context})};
  wire::Build& build = *task.request.mutable_build();
  const bool built = build.ParseFromString(recipe) && RecipeOf(build, build.source()) == recipe &&
                     Build(task).ok();
  return built ? std::move(task.program->handle) : gpu::Program();
}

absl::Status Builder::Start(const wire::Call& request, uint64_t number, Objects& objects) {
  if (tasks_.size() >= kMaxWaitingBuilds) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a job can queue ", kMaxWaitingBuilds, " builds"));
  }
  auto task = std::make_unique<Task>();
  task->request = request;
  task->number = number;
  const wire::Build& build = request.build();
  if (build.step() == wire::Build::LINK) {
    RETURN_IF_ERROR(objects.Claim(build.program()));
    auto linked = std::make_shared<Program>();
    ASSIGN_OR_RETURN(linked->context, objects.Get<Context>(build.context()));
    objects.Put(build.program(), std::move(linked));
  }
  ASSIGN_OR_RETURN(
      task->program,
      objects.Get<Program>(request.has_build() ? build.program() : request.get_binaries()));
  const auto usable = [&](const Program& program) {
    return program.context == task->program->context && !program.building && program.handle;
  };
  if (build.step() != wire::Build::LINK && !usable(*task->program)) {
    return gpu::ClError(CL_INVALID_OPERATION, "the program is being built, or failed to link");
  }
  ASSIGN_OR_RETURN(task->devices, DevicesOf(*task->program->context, build.devices()));
  for (const uint64_t id : build.inputs()) {
    ASSIGN_OR_RETURN(task->inputs.emplace_back(), objects.Get<Program>(id));
    if (!usable(*task->inputs.back())) return gpu::Check(CL_INVALID_OPERATION, "clLinkProgram");
  }
  if (request.has_build()) task->program->building = true;
  status_.building = true;
  compiler_.Post([this, &started = *tasks_.emplace_back(std::move(task))] {
    Perform(started);
    ++finished_;
    waker_.Wake();
  });
  return absl::OkStatus();
}

std::unique_ptr<Builder::Task> Builder::TakeFinished(Accounts& accounts) {
  --finished_;
  std::unique_ptr<Task> task = std::move(tasks_.front());
  tasks_.pop_front();
  status_.building = !tasks_.empty();
  if (!task->request.has_build()) return task;
  task->program->building = false;
  task->program->parameters.clear();
  task->program->language = LanguageOf(*task);
  Remember(task->answer.program(), *task->program);
  if (!task->status.ok()) {
    std::string error = Message(task->status) + "\n";
    for (const auto& [device, info] : task->answer.program().builds()) {
      if (info.values().contains(CL_PROGRAM_BUILD_LOG)) {
        error += info.values().at(CL_PROGRAM_BUILD_LOG).c_str();
      }
    }
    accounts.last_build_error = std::move(error);
  }
  return task;
}

}  // namespace clutch::worker
