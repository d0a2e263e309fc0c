#include "client/platform/context.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/base/extensions.h"
#include "proto/base/text.h"

namespace clutch::client {
namespace {

HostAccess CommonAccess(const std::vector<std::shared_ptr<Device>>& devices, bool cpu_only) {
  HostAccess common = {true, true, !cpu_only, true};
  for (const auto& device : devices) {
    common.works_in_place &= device->host_access.works_in_place;
    common.uses_host_pointers &= device->host_access.uses_host_pointers;
    common.shares_images &= device->host_access.shares_images;
    common.pins_pages &= device->host_access.pins_pages;
  }
  return common;
}

// Over all contexts.
size_t unheard_announcements = 0;
CallbackNumber last_announcement = 0;

}  // namespace

void AwaitAnnouncements() {
  if (unheard_announcements != 0) AwaitCallbacks(last_announcement);
}

std::shared_ptr<Context> Context::Create(Session& session,
                                         std::vector<std::shared_ptr<Device>> members,
                                         std::vector<cl_context_properties> properties,
                                         Listener listener) {
  auto context = std::make_shared<Context>(session, std::move(members), std::move(properties),
                                           std::move(listener));
  wire::Call call;
  wire::CreateContext& create = *call.mutable_create_context();
  create.set_id(context->id);
  for (const auto& device : context->devices) create.add_devices(device->id);
  for (size_t at = 0; at + 1 < context->properties.size(); at += 2) {
    if (const auto name = context->properties[at];
        ExtensionWith(&Extension::context_properties, name))
      (*create.mutable_properties())[name] = context->properties[at + 1];
  }
  context->Call(call);
  return context;
}

Context::Context(Session& session, std::vector<std::shared_ptr<Device>> members,
                 std::vector<cl_context_properties> properties, Listener listener)
    : Observer(session),
      session(session),
      id(session.NewId()),
      devices(std::move(members)),
      properties(std::move(properties)),
      cpu_only(std::ranges::all_of(devices,
                                   [](const std::shared_ptr<Device>& device) {
                                     return device->info.Get<cl_device_type>(CL_DEVICE_TYPE) &
                                            CL_DEVICE_TYPE_CPU;
                                   })),
      host_access(CommonAccess(devices, cpu_only)),
      max_allocation_bytes(Largest<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
      listener_(std::move(listener)) {}

Context::~Context() {
  unheard_announcements -= announcements_.size();
  DetachAll();
  session.SendRelease(id);
  PostDestructorCallbacks(destructor_callbacks);
}

wire::Answer Context::Call(const wire::Call& call) {
  wire::Answer answer = session.TryCall(call);
  if (answer.error() == CL_SUCCESS) return answer;
  if (!answer.cause().empty()) Announce(answer.cause());
  // The code alone does not say whose limit it was.
  if (answer.error() == CL_MEM_OBJECT_ALLOCATION_FAILURE)
    PrintLine("clutch", absl::StrCat(session.name(), ": ", answer.cause()));
  DeliverAnnouncements();
  Refuse(answer.error());
}

void Context::Announce(std::string cause) {
  if (!listener_) return;
  announcements_.push_back(std::move(cause));
  ++unheard_announcements;
  last_announcement = PostCallback([weak = weak_from_this()] {
    const Locked locked;
    if (const std::shared_ptr<Context> context = weak.lock()) context->DeliverAnnouncements();
  });
}

void Context::DeliverAnnouncements() {
  const std::shared_ptr<Context> alive = Share();
  for (const std::string& cause : std::exchange(announcements_, {})) {
    {
      const Unlocked unlocked;
      listener_(cause);
    }
    --unheard_announcements;
  }
  AwaitAnnouncements();
}

Device& Context::OwnDevice(cl_device_id handle) const {
  Device& device = Device::From(handle);
  Require(std::ranges::contains(devices, &device, &std::shared_ptr<Device>::get),
          CL_INVALID_DEVICE);
  return device;
}

}  // namespace clutch::client
