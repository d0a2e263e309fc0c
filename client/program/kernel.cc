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
  if (value != nullptr) std::memcpy(&handle, value, sizeof(void*));
  return handle;
}

void Describe(const Argument& argument, wire::Argument& described) {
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
      wire::Argument& described = *launch.add_arguments();
      described.set_index(index);
      Describe(argument, described);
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

Kernel::Kernel(Program& owner, std::shared_ptr<const Signature> function)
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

// By the declared parameter, never by the value: a number can look like a handle.
Argument Kernel::Convert(const Signature::Parameter& parameter, size_t size,
                         const void* value) const {
  switch (parameter.kind) {
    case wire::Parameter::LOCAL:
      Require(value == nullptr, CL_INVALID_ARG_VALUE);
      Require(size != 0, CL_INVALID_ARG_SIZE);
      return {wire::Argument::kLocalSize, size};
    case wire::Parameter::SAMPLER: {
      Require(value != nullptr, CL_INVALID_ARG_VALUE);
      Sampler* sampler = Sampler::Find(ReadHandle<cl_sampler>(size, value));
      Require(sampler != nullptr && sampler->context == context, CL_INVALID_SAMPLER);
      return {wire::Argument::kSampler, sampler->id, {}, sampler->Share(), true};
    }
    case wire::Parameter::BUFFER:
    case wire::Parameter::IMAGE:
    case wire::Parameter::PIPE: {
      const bool wants_buffer = parameter.kind == wire::Parameter::BUFFER;
      Require(value != nullptr || wants_buffer, CL_INVALID_ARG_VALUE);
      cl_mem handle = ReadHandle<cl_mem>(size, value);
      if (handle == nullptr && wants_buffer) return {wire::Argument::kMemory};
      Memory* memory = Memory::Find(handle);
      Require(memory != nullptr && memory->context == context, CL_INVALID_MEM_OBJECT);
      Require(memory->is_buffer() == wants_buffer &&
                  memory->image.has_value() == (parameter.kind == wire::Parameter::IMAGE),
              CL_INVALID_ARG_VALUE);
      if (memory->image) {
        const auto access = parameter.info.Get<cl_uint>(CL_KERNEL_ARG_ACCESS_QUALIFIER);
        Require(
            !(access == CL_KERNEL_ARG_ACCESS_READ_ONLY && (memory->flags & CL_MEM_WRITE_ONLY)) &&
                !(access == CL_KERNEL_ARG_ACCESS_WRITE_ONLY && (memory->flags & CL_MEM_READ_ONLY)),
            CL_INVALID_ARG_VALUE);
      }
      return {wire::Argument::kMemory, memory->id, {}, memory->Share(), true};
    }
    case wire::Parameter::VALUE: {
      constexpr size_t kLargestValue = size_t{1} << 20;
      Require(value != nullptr, CL_INVALID_ARG_VALUE);
      Require(parameter.sizes.empty() ? size != 0 && size <= kLargestValue
                                      : std::ranges::count(parameter.sizes, size) != 0,
              CL_INVALID_ARG_SIZE);
      const auto* bytes = static_cast<const char*>(value);
      return {wire::Argument::kData, 0, {bytes, bytes + size}};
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
  Store(index, Convert(signature->parameters[index], size, value));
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

const Signature::OnDevice& Kernel::On(const Device& device, cl_int otherwise) const {
  // A program that is built for a device serves its sub-devices too.
  for (const Device* at = &device; at != nullptr; at = at->parent.get()) {
    if (const auto found = signature->devices.find(at->id); found != signature->devices.end())
      return found->second;
  }
  Refuse(otherwise);
}

void Kernel::CheckSizes(const Device& device, WorkSizes& sizes) const {
  const Signature::OnDevice& limits = On(device, CL_INVALID_PROGRAM_EXECUTABLE);
  const size_t largest = device.address_bits == 32 ? UINT32_MAX : SIZE_MAX;
  for (size_t axis = 0; axis < sizes.global.size(); ++axis) {
    Require(sizes.global[axis] <= largest && (sizes.global[axis] != 0 || device.version >= 210),
            CL_INVALID_GLOBAL_WORK_SIZE);
    Require(!sizes.offset || (*sizes.offset)[axis] <= largest - sizes.global[axis],
            CL_INVALID_GLOBAL_OFFSET);
  }
  if (limits.required_size[0] != 0) {
    Require(sizes.local == limits.required_size || (!sizes.local && device.version >= 300),
            CL_INVALID_WORK_GROUP_SIZE);
    sizes.local = limits.required_size;
  }
  if (sizes.local) {
    const bool uniform = program->needs_uniform_groups || device.version < 200 ||
                         (device.version >= 300 &&
                          !device.info.Get<cl_bool>(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT));
    for (size_t axis = 0; axis < sizes.global.size(); ++axis) {
      const size_t local = (*sizes.local)[axis];
      Require(local <= device.max_work_item_sizes[axis], CL_INVALID_WORK_ITEM_SIZE);
      Require(local != 0 && (!uniform || sizes.global[axis] % local == 0),
              CL_INVALID_WORK_GROUP_SIZE);
    }
    Require(Volume(*sizes.local) <= device.max_work_group_size, CL_INVALID_WORK_GROUP_SIZE);
  }
  Require(LocalArgumentBytes() <= device.local_memory_bytes, CL_OUT_OF_RESOURCES);
}

void Kernel::Launch(cl_command_type type, Queue& queue, WorkSizes sizes, const WaitList& waits,
                    cl_event* event) {
  Require(queue.context == context, CL_INVALID_CONTEXT);
  const Device& device = *queue.device;
  CheckSizes(device, sizes);
  const auto command = std::make_shared<LaunchCommand>(type, *this, sizes);
  for (const Argument& argument : *arguments_) {
    Require(argument.kind != wire::Argument::VALUE_NOT_SET, CL_INVALID_KERNEL_ARGS);
    if (!argument.has_object) continue;
    std::shared_ptr<void> object = argument.object.lock();
    Require(object != nullptr, CL_INVALID_KERNEL_ARGS);
    if (argument.kind == wire::Argument::kSampler) {
      command->Keep(std::move(object));
    } else {
      command->Use(*static_cast<Memory*>(object.get()));
    }
  }
  for (const void* pointer : svm_pointers) {
    Memory* svm = Heap::Of(*context).FindSvm(pointer);
    if (svm == nullptr) continue;
    command->Use(*svm);
    command->svm_addresses.push_back(reinterpret_cast<uintptr_t>(pointer));
  }
  if (std::ranges::count(sizes.global, 0) != 0) {
    return queue.Enqueue(std::make_shared<Marker>(type), waits, false, event);
  }

  // Some drivers run larger groups than they report for the kernel, and others refuse them. Only
  // the driver knows, so past its reported limits the call waits for its verdict.
  const Signature::OnDevice& limits = On(device, CL_INVALID_PROGRAM_EXECUTABLE);
  const size_t group = sizes.local ? Volume(*sizes.local) : 0;
  if (group <= std::max(limits.max_work_group_size, proven_group_size_) &&
      limits.local_bytes + LocalArgumentBytes() <= device.local_memory_bytes) {
    return queue.Enqueue(command, waits, false, event);
  }
  const std::shared_ptr<Kernel> alive = Share();
  if (queue.EnqueueForVerdict(command, waits, event))
    proven_group_size_ = std::max(proven_group_size_, group);
}

}  // namespace clutch::client
