// The calls that made a job's objects, for as long as an object depends on them. Another worker
// gets the same objects by repeating them in their order.
#pragma once

#include "absl/container/inlined_vector.h"
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

class Journal {
 public:
  struct Step;
  using History = absl::InlinedVector<std::shared_ptr<Step>, 1>;

  struct Step {
    uint64_t sequence = 0;
    wire::Call::BodyCase kind = wire::Call::BODY_NOT_SET;
    // Serialized, which is smaller and quicker than a copy.
    std::string call;
    // The object that it made or changed. Only a partition has more than one.
    uint64_t first_id = 0;
    uint64_t id_count = 1;
    // The histories of the objects that it names, as they were then.
    History needs;
    bool failed = false;
    // A shared region's. They are left out where descriptors are short.
    uint64_t files_key = 0;
    std::vector<Fd> files;
  };

  // Takes any call that has succeeded, or a build that has started.
  void Record(const wire::Call& call, const wire::Answer& answer, std::vector<Fd> files = {});
  void NoteFailedBuild(uint64_t program);
  bool Knows(uint64_t id) const { return histories_.contains(id); }

  // All that the live objects depend on, in order.
  std::vector<const Step*> Steps() const;

 private:
  Step& Add(const wire::Call& call, uint64_t id, std::initializer_list<uint64_t> needed);
  void Need(Step& step, uint64_t id) const;
  void RecordBuild(const wire::Call& call);

  absl::flat_hash_map<uint64_t, History> histories_;
  uint64_t next_sequence_ = 0;
};

}  // namespace clutch::worker
