#pragma once

#include "client/program/program.h"
#include "client/program/work_sizes.h"
#include "client/schedule/command.h"

namespace clutch::client {

struct Argument {
  wire::Argument::ValueCase kind = wire::Argument::VALUE_NOT_SET;
  // An id, a size or an address.
  uint64_t number = 0;
  absl::InlinedVector<char, 16> data;
  // Kernels do not keep their arguments alive, but launches do.
  std::weak_ptr<void> object;
  bool has_object = false;

  bool SameValue(const Argument& other) const {
    return kind == other.kind && number == other.number && data == other.data;
  }
};

class Kernel : public Object<Kernel, _cl_kernel, CL_INVALID_KERNEL>, public ContextMember {
 public:
  Kernel(Program& program, std::shared_ptr<Signature> signature);
  ~Kernel() { --program->kernel_count; }

  std::shared_ptr<Kernel> Clone() const;
  void SetArgument(cl_uint index, size_t size, const void* value) MAY_UNLOCK;
  void SetSvmArgument(cl_uint index, const void* address);
  cl_ulong LocalArgumentBytes() const;
  // Refuses a device that the kernel was not built for.
  Signature::OnDevice& On(const Device& device, cl_int otherwise) const;

  // Checks the arguments and sizes, and enqueues.
  void Launch(cl_command_type type, Queue& queue, WorkSizes sizes, const WaitList& waits,
              cl_event* event) MAY_UNLOCK;

  const std::shared_ptr<Program> program;
  const std::shared_ptr<Signature> signature;
  // From clSetKernelExecInfo.
  std::vector<const void*> svm_pointers;

 private:
  class LaunchCommand;
  using Arguments = std::vector<Argument>;

  Argument Convert(cl_uint index, size_t size, const void* value) MAY_UNLOCK;
  Argument ConvertMemory(cl_uint index, size_t size, const void* value) MAY_UNLOCK;
  // For an argument that some drivers refuse. Unless this one has taken another with the same
  // `trait` there, asks it, and refuses with its error.
  void RequireTaken(cl_uint index, const Argument& argument, uint64_t trait) MAY_UNLOCK;
  void Store(cl_uint index, Argument argument);

  // A launch that cannot be sent yet shares these, and a change then makes a copy.
  std::shared_ptr<Arguments> arguments_;
  // What the worker's kernel has.
  Arguments sent_;
};

}  // namespace clutch::client
