// Shared virtual memory. Each allocation is a buffer with an address, so these are buffer commands.
#include <bit>

#include "client/api/checks.h"
#include "client/memory/svm.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

void* SvmAlloc(cl_context handle, cl_svm_mem_flags flags, size_t size,
               cl_uint alignment) MAY_UNLOCK {
  Context& context = Context::From(handle);
  cl_device_svm_capabilities needed = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
  if (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) needed |= CL_DEVICE_SVM_FINE_GRAIN_BUFFER;
  if (flags & CL_MEM_SVM_ATOMICS) needed |= CL_DEVICE_SVM_ATOMICS;
  for (const auto& device : context.devices) {
    Require((needed & ~device->info.Get<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES)) == 0,
            CL_INVALID_OPERATION);
  }
  Require((flags & ~(kKernelAccess | CL_MEM_SVM_FINE_GRAIN_BUFFER | CL_MEM_SVM_ATOMICS)) == 0 &&
              size != 0 && size <= context.max_allocation_bytes && std::popcount(alignment) <= 1 &&
              alignment <= kPageBytes,
          CL_INVALID_VALUE);
  auto svm = CreateSvm(context, flags, size, alignment);
  return (Heap::Of(context).svm[svm->host] = svm)->host;
}

void SvmFree(cl_context handle, void* pointer) {
  const std::shared_ptr<Context> context = Context::From(handle).Share();
  // Out of the map before it is destroyed.
  const auto freed = Heap::Of(*context).svm.extract(static_cast<char*>(pointer));
}

struct SvmCall : Enqueuing {
  SvmCall(cl_command_queue handle, cl_uint wait_count, const cl_event* waits, cl_event* event)
      : Enqueuing(handle, wait_count, waits, event) {
    Require(queue.device->info.Get<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES) != 0,
            CL_INVALID_OPERATION);
  }

  // Null for ordinary memory.
  Memory* MaybeSvm(const void* pointer, size_t size) const {
    Require(pointer != nullptr, CL_INVALID_VALUE);
    return queue.heap.FindSvm(pointer) != nullptr ? &Svm(pointer, size) : nullptr;
  }
  Memory& Svm(const void* pointer, size_t size) const {
    Memory* svm = queue.heap.FindSvm(pointer, size);
    Require(svm != nullptr, CL_INVALID_VALUE);
    return *svm;
  }
};

Sizes OriginOf(const void* pointer, const Memory& svm) {
  return {static_cast<size_t>(static_cast<const char*>(pointer) - svm.host), 0, 0};
}

void EnqueueSvmFree(cl_command_queue queue, cl_uint count, void** pointers,
                    void(CL_CALLBACK* free_function)(cl_command_queue, cl_uint, void**, void*),
                    void* data, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) MAY_UNLOCK {
  const SvmCall call(queue, wait_count, waits, event);
  Require((count == 0) == (pointers == nullptr), CL_INVALID_VALUE);
  cl_context context = call.queue.context->handle();
  call.Add(std::make_shared<HostCommand>(
      CL_COMMAND_SVM_FREE, [=, list = std::vector(pointers, pointers + count)]() mutable {
        if (free_function != nullptr) return free_function(queue, count, list.data(), data);
        for (void* pointer : list) dispatch_table.clSVMFree(context, pointer);
      }));
}

void EnqueueSvmCopy(cl_command_queue queue, cl_bool blocking, void* target, const void* source,
                    size_t size, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) MAY_UNLOCK {
  constexpr cl_command_type kType = CL_COMMAND_SVM_MEMCPY;
  const SvmCall call(queue, wait_count, waits, event);
  Memory* to = call.MaybeSvm(target, size);
  Memory* from = call.MaybeSvm(source, size);
  const auto [low, high] =
      std::minmax({reinterpret_cast<uintptr_t>(target), reinterpret_cast<uintptr_t>(source)});
  Require(high - low >= size, CL_MEM_COPY_OVERLAP);
  const Sizes extent = {size, 1, 1};
  if (size == 0) {
    call.Add(std::make_shared<Marker>(kType), blocking);
  } else if (to != nullptr && from != nullptr) {
    call.Add(NewCopy(kType, *from, {OriginOf(source, *from)}, *to, {OriginOf(target, *to)}, extent),
             blocking);
  } else if (to != nullptr) {
    call.AddTransfer(kType, Direction::kUpload, *to, {OriginOf(target, *to)}, extent, source, {},
                     blocking);
  } else if (from != nullptr) {
    call.AddTransfer(kType, Direction::kDownload, *from, {OriginOf(source, *from)}, extent, target,
                     {}, blocking);
  } else {
    call.Add(std::make_shared<HostCommand>(kType, [=] { std::memcpy(target, source, size); }),
             blocking);
  }
}

void EnqueueSvmFill(cl_command_queue queue, void* pointer, const void* pattern, size_t pattern_size,
                    size_t size, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) MAY_UNLOCK {
  const SvmCall call(queue, wait_count, waits, event);
  Memory& svm = call.Svm(pointer, size);
  const Sizes origin = OriginOf(pointer, svm);
  CheckPattern(pattern, pattern_size, origin[0], size);
  call.AddFill(CL_COMMAND_SVM_MEMFILL, svm, origin, {size, 1, 1}, pattern, pattern_size);
}

void EnqueueSvmMap(cl_command_queue queue, cl_bool blocking, cl_map_flags flags, void* pointer,
                   size_t size, cl_uint wait_count, const cl_event* waits,
                   cl_event* event) MAY_UNLOCK {
  const SvmCall call(queue, wait_count, waits, event);
  Require(size != 0, CL_INVALID_VALUE);
  Memory& svm = call.Svm(pointer, size);
  call.AddMap(CL_COMMAND_SVM_MAP, svm, flags, OriginOf(pointer, svm), {size, 1, 1}, blocking);
}

void EnqueueSvmUnmap(cl_command_queue queue, void* pointer, cl_uint wait_count,
                     const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const SvmCall call(queue, wait_count, waits, event);
  Memory& svm = call.Svm(pointer, 1);
  if (!svm.maps.contains(pointer)) return call.Add(std::make_shared<Marker>(CL_COMMAND_SVM_UNMAP));
  Transfer::EnqueueUnmap(CL_COMMAND_SVM_UNMAP, call.queue, svm, pointer, call.Waits(), event);
}

void EnqueueSvmMigrate(cl_command_queue queue, cl_uint count, const void** pointers,
                       const size_t* sizes, cl_mem_migration_flags flags, cl_uint wait_count,
                       const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const SvmCall call(queue, wait_count, waits, event);
  Require(count != 0 && pointers != nullptr, CL_INVALID_VALUE);
  std::vector<Memory*> memories(count);
  for (cl_uint i = 0; i < count; ++i)
    memories[i] = &call.Svm(pointers[i], sizes != nullptr ? sizes[i] : 0);
  // Whole allocations move, so their other parts must keep their contents.
  call.AddMigration(CL_COMMAND_SVM_MIGRATE_MEM, memories,
                    flags & ~CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED);
}

}  // namespace

void AddSvmEntries(cl_icd_dispatch& table) {
  table.clSVMAlloc = [](cl_context context, cl_svm_mem_flags flags, size_t size,
                        cl_uint alignment) {
    return kEntry<SvmAlloc>(context, flags, size, alignment, nullptr);
  };
  table.clSVMFree = [](cl_context context, void* pointer) { kEntry<SvmFree>(context, pointer); };
  table.clEnqueueSVMFree = kEntry<EnqueueSvmFree>;
  table.clEnqueueSVMMemcpy = kEntry<EnqueueSvmCopy>;
  table.clEnqueueSVMMemFill = kEntry<EnqueueSvmFill>;
  table.clEnqueueSVMMap = kEntry<EnqueueSvmMap>;
  table.clEnqueueSVMUnmap = kEntry<EnqueueSvmUnmap>;
  table.clEnqueueSVMMigrateMem = kEntry<EnqueueSvmMigrate>;
}

}  // namespace clutch::client
