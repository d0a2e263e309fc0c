// The handlers that create programs and kernels, or ask the driver about them.
#pragma once

#include "daemon/worker/objects/creation.h"

namespace clutch::worker {

Created<Program> Create(const wire::CreateProgram& request, Scope& scope);
Created<Kernel> Create(const wire::CreateKernel& request, Scope& scope);
absl::Status Handle(const wire::DescribeKernels& request, Scope& scope);
absl::Status Handle(const wire::Specialize& request, Scope& scope);
absl::Status Handle(const wire::QuerySubGroups& request, Scope& scope);
absl::StatusOr<gpu::Program> ProgramFromSource(const Context& context, const std::string& source);
absl::Status GetBinaries(const Program& program, wire::Binaries& result);

}  // namespace clutch::worker
