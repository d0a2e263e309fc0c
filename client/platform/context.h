#pragma once

#include "client/platform/platform.h"

namespace clutch::client {

class Context final : public Object<Context, _cl_context, CL_INVALID_CONTEXT>,
                      public Attachments<Context>,
                      Session::Observer {
 public:
  // The callback that the context was created with.
  using Listener = std::function<void(const std::string&)>;

  // Waits for the driver's verdict.
  static std::shared_ptr<Context> Create(Session& session,
                                         std::vector<std::shared_ptr<Device>> members,
                                         std::vector<cl_context_properties> properties,
                                         Listener listener) MAY_UNLOCK;
  Context(Session& session, std::vector<std::shared_ptr<Device>> members,
          std::vector<cl_context_properties> properties, Listener listener);
  ~Context();

  // As Session::Call(), and the listener hears why the call was refused.
  wire::Answer Call(const wire::Call& call) MAY_UNLOCK;
  // Tells the listener the cause of a failure.
  void Announce(std::string cause);
  // Does that now, on this thread, since a program that gets an error may free what it needs.
  void DeliverAnnouncements() MAY_UNLOCK;

  // Refuses a device that is not the context's.
  Device& OwnDevice(cl_device_id handle) const;

  // The largest value among the devices.
  template <typename Value>
  Value Largest(cl_device_info name) const {
    Value largest = 0;
    for (const auto& device : devices) largest = std::max(largest, device->info.Get<Value>(name));
    return largest;
  }

  Session& session;
  const uint64_t id;
  const std::vector<std::shared_ptr<Device>> devices;
  const std::vector<cl_context_properties> properties;
  const bool cpu_only;
  // What all its devices have in common.
  const HostAccess host_access;
  const cl_ulong max_allocation_bytes;

  // Those beyond the specification's that the driver has taken.
  cl_mem_flags tried_memory_flags = 0;
  // The flags, type and format of images that it has made, and whether in place.
  std::set<std::array<uint64_t, 5>> tried_images;
  std::map<std::pair<cl_mem_flags, cl_mem_object_type>, std::vector<cl_image_format>> image_formats;
  std::vector<std::function<void()>> destructor_callbacks;

 private:
  void OnEnded(const std::string& line) override { Announce(line); }

  const Listener listener_;
  std::vector<std::string> announcements_;
};

// Waits for listeners that another thread is telling, or is about to tell.
void AwaitAnnouncements() MAY_UNLOCK;

// The base of objects that the worker has too.
class ContextMember {
 public:
  explicit ContextMember(Context& owner) : context(owner.Share()), session(owner.session) {}
  ContextMember(const ContextMember&) = delete;
  ContextMember& operator=(const ContextMember&) = delete;

  const std::shared_ptr<Context> context;
  Session& session;
  // Zero until the worker is told of the object.
  uint64_t id = 0;

  // Takes the id, for a creating request that is sent before the lock is let go.
  template <typename Create>
  Create& Introduce(Create* create) {
    ReleaseInWorker();
    create->set_id(id = session.NewId());
    if constexpr (requires { create->set_context(0); }) create->set_context(context->id);
    return *create;
  }

 protected:
  ~ContextMember() { ReleaseInWorker(); }
  void ReleaseInWorker() {
    if (id != 0) session.SendRelease(std::exchange(id, 0));
  }
};

}  // namespace clutch::client
