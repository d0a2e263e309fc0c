#include "client/program/kernel.h"

#include <google/protobuf/arena.h>

#include <algorithm>

#include "client/memory/sampler.h"

namespace clutch::client {
namespace {

template <typename Handle>
Handle ReadHandle(size_t size, const void* value) {
  Require(size == sizeof(void*), CL_INVALID_ARG_SIZE);
  Handle handle = nullptr;
  std::memcpy(&handle, value, sizeof(void*));
  return handle;
}

void Describe(size_t index, const Argument& argument, wire::Argument& described) {
  described.set_index(index);
  switch (argument.kind) {
    case wire::Argument::kMemory:
      return described.set_memory(argument.number);
    case wire::Argument::kLocalSize:
      return described.set_local_size(argument.number);
    case wire::Argument::kSampler:
      return described.set_sampler(argument.number);
    case wire::Argument::kSvmAddress:
      return described.set_svm_address(argument.number);
    default:
      return described.set_data(argument.data.data(), argument.data.size());
  }
}

}  // namespace

class Kernel::LaunchCommand : public Command {
 public:
  LaunchCommand(cl_command_type type, Kernel& kernel, const WorkSizes& sizes)
      : Command(type),
        signature_(kernel.signature),
        kernel_(kernel.Share()),
        arguments_(kernel.arguments_),
        sizes_(sizes) {}

  std::vector<uint64_t> svm_addresses;

 private:
  std::string Name() const override { return signature_->name; }
  bool prints() const override { return true; }

  void Proceed() override {
    alignas(16) char block[2048];
    google::protobuf::Arena arena(block, sizeof block);
    auto& request = *google::protobuf::Arena::CreateMessage<wire::Command>(&arena);
    wire::Launch& launch = *request.mutable_launch();
    launch.set_kernel(kernel_->id);
    for (size_t index = 0; index < arguments_->size(); ++index) {
      const Argument& argument = (*arguments_)[index];
      if (argument.SameValue(kernel_->sent_[index])) continue;
      kernel_->sent_[index] = {argument.kind, argument.number, argument.data};
      Describe(index, argument, *launch.add_arguments());
    }
    for (cl_uint axis = 0; axis < sizes_.dimensions; ++axis) {
      launch.add_global(sizes_.global[axis]);
      if (sizes_.local) launch.add_local((*sizes_.local)[axis]);
      if (sizes_.offset) launch.add_offset((*sizes_.offset)[axis]);
    }
    for (const uint64_t address : svm_addresses) launch.add_svm_addresses(address);
    SendRequest(request);
    Submitted();
    Conclude();
  }

  void Conclude() override {
    arguments_.reset();
    kernel_.reset();
  }

  const std::shared_ptr<const Signature> signature_;
  std::shared_ptr<Kernel> kernel_;
  std::shared_ptr<const Arguments> arguments_;
  const WorkSizes sizes_;
};

Kernel::Kernel(Program& owner, std::shared_ptr<Signature> function)
    : ContextMember(*owner.context),
      program(owner.Share()),
      signature(std::move(function)),
      arguments_(std::make_shared<Arguments>(signature->parameters.size())),
      sent_(signature->parameters.size()) {
  session.RequireAlive();
  ++program->kernel_count;
  wire::Call request;
  wire::CreateKernel& create = Introduce(request.mutable_create_kernel());
  create.set_program(program->id);
  create.set_name(signature->name);
  session.Send(request);
}

std::shared_ptr<Kernel> Kernel::Clone() const {
  auto clone = std::make_shared<Kernel>(*program, signature);
  clone->arguments_ = arguments_;
  clone->svm_pointers = svm_pointers;
  return clone;
}

void Kernel::RequireTaken(cl_uint index, const Argument& argument, uint64_t trait) {
  std::set<uint64_t>& tried = signature->parameters[index].tried;
  if (tried.contains(trait)) return;
  wire::Call call;
  call.mutable_try_argument()->set_kernel(id);
  Describe(index, argument, *call.mutable_try_argument()->mutable_argument());
  sent_[index] = {};
  session.Call(call);
  tried.insert(trait);
}

Argument Kernel::ConvertMemory(cl_uint index, size_t size, const void* value) {
  const Signature::Parameter& parameter = signature->parameters[index];
  const bool wants_buffer = parameter.kind == wire::Parameter::BUFFER;
  if (value == nullptr) {
    Require(wants_buffer, CL_INVALID_ARG_VALUE);
    // A larger size can overrun NVIDIA's own storage.
    Require(size <= sizeof(cl_mem), CL_INVALID_ARG_SIZE);
    if (size != sizeof(cl_mem)) RequireTaken(index, {wire::Argument::kLocalSize, size}, size);
    return {wire::Argument::kMemory};
  }
  cl_mem handle = ReadHandle<cl_mem>(size, value);
  if (handle == nullptr && wants_buffer) return {wire::Argument::kMemory};
  Memory* memory = Memory::Find(handle);
  Require(memory != nullptr && memory->context == context && memory->is_buffer() == wants_buffer,
          CL_INVALID_MEM_OBJECT);
  Argument argument = {wire::Argument::kMemory, memory->id, {}, memory->Share(), true};
  if (wants_buffer) return argument;
  // Without argument info, even whether it takes an image or a pipe is only a guess.
  const bool is_of_kind = memory->image.has_value() == (parameter.kind == wire::Parameter::IMAGE);
  Require(is_of_kind || parameter.info.empty(), CL_INVALID_MEM_OBJECT);
  const auto access = parameter.info.Get<cl_uint>(CL_KERNEL_ARG_ACCESS_QUALIFIER);
  const cl_mem_flags only = memory->flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
  if (!is_of_kind || (only == CL_MEM_READ_ONLY && access != CL_KERNEL_ARG_ACCESS_READ_ONLY) ||
      (only == CL_MEM_WRITE_ONLY && access != CL_KERNEL_ARG_ACCESS_WRITE_ONLY))
    RequireTaken(index, argument, uint64_t{memory->type} << 32 | only);
  return argument;
}

// By the declared parameter, never by the value: a number can look like a handle.
Argument Kernel::Convert(cl_uint index, size_t size, const void* value) {
  const Signature::Parameter& parameter = signature->parameters[index];
  switch (parameter.kind) {
    case wire::Parameter::LOCAL: {
      Require(value == nullptr, CL_INVALID_ARG_VALUE);
      Argument argument = {wire::Argument::kLocalSize, size};
      if (size == 0) RequireTaken(index, argument, size);
      return argument;
    }
    case wire::Parameter::SAMPLER: {
      Require(value != nullptr, CL_INVALID_ARG_VALUE);
      Sampler* sampler = Sampler::Find(ReadHandle<cl_sampler>(size, value));
      Require(sampler != nullptr && sampler->context == context, CL_INVALID_SAMPLER);
      return {wire::Argument::kSampler, sampler->id, {}, sampler->Share(), true};
    }
    case wire::Parameter::BUFFER:
    case wire::Parameter::IMAGE:
    case wire::Parameter::PIPE:
      return ConvertMemory(index, size, value);
    case wire::Parameter::VALUE: {
      constexpr size_t kLargestValue = size_t{1} << 20;
      Require(value != nullptr, CL_INVALID_ARG_VALUE);
      Require(size <= kLargestValue, CL_INVALID_ARG_SIZE);
      const auto* bytes = static_cast<const char*>(value);
      Argument argument = {wire::Argument::kData, 0, {bytes, bytes + size}};
      if (size != parameter.size || size == 0) RequireTaken(index, argument, size);
      return argument;
    }
    default:
      Refuse(CL_INVALID_DEVICE_QUEUE);
  }
}

void Kernel::Store(cl_uint index, Argument argument) {
  if (arguments_.use_count() > 1) arguments_ = std::make_shared<Arguments>(*arguments_);
  (*arguments_)[index] = std::move(argument);
}

void Kernel::SetArgument(cl_uint index, size_t size, const void* value) {
  Require(index < signature->parameters.size(), CL_INVALID_ARG_INDEX);
  Store(index, Convert(index, size, value));
}

void Kernel::SetSvmArgument(cl_uint index, const void* address) {
  Require(index < signature->parameters.size(), CL_INVALID_ARG_INDEX);
  Require(signature->parameters[index].kind == wire::Parameter::BUFFER, CL_INVALID_ARG_VALUE);
  if (address == nullptr) return Store(index, {wire::Argument::kMemory});
  Memory* svm = Heap::Of(*context).FindSvm(address, 0);
  Require(svm != nullptr, CL_INVALID_ARG_VALUE);
  // The id tells an allocation from an earlier one at the same address.
  const auto* id = reinterpret_cast<const char*>(&svm->id);
  Store(index, {wire::Argument::kSvmAddress,
                reinterpret_cast<uintptr_t>(address),
                {id, id + sizeof svm->id},
                svm->Share(),
                true});
}

cl_ulong Kernel::LocalArgumentBytes() const {
  cl_ulong bytes = 0;
  for (const Argument& argument : *arguments_) {
    if (argument.kind == wire::Argument::kLocalSize)
      bytes += std::min<uint64_t>(argument.number, UINT32_MAX);
  }
  return bytes;
}

Signature::OnDevice& Kernel::On(const Device& device, cl_int otherwise) const {
  // A program that is built for a device serves its sub-devices too.
  for (const Device* at = &device; at != nullptr; at = at->parent.get()) {
    if (const auto found = signature->devices.find(at->id); found != signature->devices.end())
      return found->second;
  }
  Refuse(otherwise);
}

void Kernel::Launch(cl_command_type type, Queue& queue, WorkSizes sizes, const WaitList& waits,
                    cl_event* event) {
  Require(queue.context == context, CL_INVALID_CONTEXT);
  const Device& device = *queue.device;
  Signature::OnDevice& limits = On(device, CL_INVALID_PROGRAM_EXECUTABLE);
  const bool is_marker = sizes.empty() && device.version >= kEmptyLaunchVersion;
  if (!is_marker) sizes.Check(device, limits);
  Require(LocalArgumentBytes() <= device.local_memory_bytes, CL_OUT_OF_RESOURCES);
  const auto command = std::make_shared<LaunchCommand>(type, *this, sizes);
  for (const Argument& argument : *arguments_) {
    Require(argument.kind != wire::Argument::VALUE_NOT_SET, CL_INVALID_KERNEL_ARGS);
    if (!argument.has_object) continue;
    std::shared_ptr<void> object = argument.object.lock();
    Require(object != nullptr, CL_INVALID_KERNEL_ARGS);
    if (argument.kind == wire::Argument::kSampler) {
      command->Keep(std::move(object));
    } else {
      Memory& memory = *static_cast<Memory*>(object.get());
      memory.root().backing->PrepareLaunch();
      command->Use(memory);
    }
  }
  for (const void* pointer : svm_pointers) {
    Memory* svm = Heap::Of(*context).FindSvm(pointer);
    if (svm == nullptr) continue;
    command->Use(*svm);
    command->svm_addresses.push_back(reinterpret_cast<uintptr_t>(pointer));
  }
  if (is_marker) return queue.Enqueue(std::make_shared<Marker>(type), waits, false, event);
  if (sizes.AreSureToWork(limits) &&
      limits.local_bytes + LocalArgumentBytes() <= device.local_memory_bytes) {
    return queue.Enqueue(command, waits, false, event);
  }
  const std::shared_ptr<Kernel> alive = Share();
  if (queue.EnqueueForVerdict(command, waits, event)) limits.tried.insert(sizes.shape());
}

}  // namespace clutch::client
