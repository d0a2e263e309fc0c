#include "daemon/worker/objects/saved_objects.h"

#include <set>

#include "daemon/worker/abi/saved_state.h"
#include "daemon/worker/objects/clearing.h"
#include "daemon/worker/objects/contents.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

uint64_t IdOf(const Memory& memory) {
  return std::visit([](const auto& record) { return record.id(); }, memory.record);
}

bool HasContentsToSave(const Memory& memory) {
  const bool untouched = memory.clearing && !memory.clearing->started && !memory.first_contents;
  return !memory.parent && !memory.in_shared_region && !untouched;
}

// Null while they are on its device.
char* BytesOnHost(const Memory& memory) {
  return memory.first_contents ? memory.first_contents->pages.data() : memory.swapped.get();
}

// The client sends each argument once, but replaces one that it has released before a launch.
void SaveArguments(uint64_t id, const Kernel& kernel, const Objects& objects,
                   wire::SavedWorker& saved) {
  wire::SavedWorker::Kernel& own = *saved.add_kernels();
  own.set_id(id);
  for (const wire::Argument& argument : kernel.arguments) {
    const uint64_t named = argument.has_sampler() ? argument.sampler() : argument.memory();
    if (argument.value_case() != wire::Argument::VALUE_NOT_SET &&
        (named == 0 || objects.Has(named)))
      *own.add_arguments() = argument;
  }
}

}  // namespace

absl::Status CheckSavable(const Objects& objects, const Journal& journal) {
  std::set<std::string_view> kinds;
  for (const Memory* memory : AllMemory(objects)) kinds.insert(memory->kind);
  if (kinds.contains("svm"))
    return absl::FailedPreconditionError(
        "it has shared virtual memory, whose addresses cannot be kept");
  if (kinds.contains("pipe"))
    return absl::FailedPreconditionError("it has a pipe, whose packets cannot be read");
  bool may_have_variables = false;
  const auto look = [&](uint64_t, const auto& object) {
    may_have_variables |= object.may_have_variables;
  };
  objects.ForEach<Program>(look);
  objects.ForEach<Kernel>(look);
  if (may_have_variables)
    return absl::FailedPreconditionError(
        "one of its programs may have program-scope variables, which cannot be read");
  for (const Journal::Step* step : journal.Steps()) {
    if (step->files_key != 0 && step->files.empty())
      return absl::FailedPreconditionError(
          "it shares more host buffers than the daemon's limit on open files lets it keep");
  }
  return absl::OkStatus();
}

uint64_t SaveObjects(const Objects& objects, const Journal& journal, wire::SavedWorker& saved) {
  std::set<uint64_t> released;
  for (const Journal::Step* step : journal.Steps()) {
    wire::SavedWorker::Step& own = *saved.add_steps();
    own.set_call(step->call);
    own.set_failed(step->failed);
    for (uint64_t id = step->first_id; id < step->first_id + step->id_count; ++id) {
      if (!journal.Knows(id)) released.insert(id);
    }
  }
  saved.mutable_released()->Add(released.rbegin(), released.rend());
  objects.ForEachId([&](uint64_t id, const absl::Status& failure) {
    if (id < kFirstClientId || journal.Knows(id)) return;
    wire::SavedWorker::Failure& own = *saved.add_failures();
    own.set_id(id);
    own.set_error(gpu::ClCode(failure).value_or(CL_INVALID_OPERATION));
    own.set_cause(Message(failure));
  });
  objects.ForEach<Kernel>(
      [&](uint64_t id, const Kernel& kernel) { SaveArguments(id, kernel, objects, saved); });
  uint64_t bytes = 0;
  for (const Memory* memory : AllMemory(objects)) {
    if (!HasContentsToSave(*memory)) continue;
    saved.add_contents(IdOf(*memory));
    bytes += memory->bytes;
  }
  return bytes;
}

absl::StatusOr<uint64_t> CopySavedContents(const wire::SavedWorker& saved, const Objects& objects,
                                           std::span<const Fd> stripes, StatusPage& page,
                                           bool to_file) {
  absl::flat_hash_map<uint64_t, Memory*> roots;
  for (Memory* memory : AllMemory(objects)) {
    // What has not come of them yet is written as any other transfer is.
    if (!to_file) memory->first_contents.reset();
    if (!memory->parent) roots[IdOf(*memory)] = memory;
  }
  ContentsFile file(stripes, page);
  std::vector<ContentsCopy> copies;
  uint64_t total = 0;
  for (const uint64_t id : saved.contents()) {
    if (!roots.contains(id)) return DamagedState();
    Memory& memory = *roots.at(id);
    copies.push_back({.memory = &memory, .file = &file, .file_offset = total});
    total += memory.bytes;
  }
  page.contents_bytes = total;
  for (const ContentsCopy& copy : copies) {
    const Memory& memory = *copy.memory;
    if (char* const bytes = BytesOnHost(memory)) {
      const size_t step = ChunkBytesOf(memory);
      for (size_t at = 0; at < memory.bytes; at += step)
        RETURN_IF_ERROR(file.Copy(copy.file_offset + at,
                                  {bytes + at, std::min(step, memory.bytes - at)}, to_file));
    } else if (memory.clearing) {
      Context& context = *memory.context;
      RETURN_IF_ERROR(memory.clearing->Start(context, context.devices.front()->handle));
    }
  }
  std::erase_if(copies, [](const ContentsCopy& copy) { return BytesOnHost(*copy.memory); });
  CopyContents(copies, to_file);
  for (const ContentsCopy& copy : copies) RETURN_IF_ERROR(copy.result);
  return file.digest();
}

}  // namespace clutch::worker
