#include "client/api/checks.h"
#include "proto/base/extensions.h"

namespace clutch::client {
namespace {

using Notify = void(CL_CALLBACK*)(const char*, const void*, size_t, void*);

struct Properties {
  std::vector<cl_context_properties> list;
  Platform* platform = nullptr;
};

Properties ReadContextProperties(const cl_context_properties* list) {
  Properties properties;
  properties.list = ReadProperties(list, CL_INVALID_PROPERTY, [&](auto name, auto value) {
    if (name == CL_CONTEXT_PLATFORM) {
      properties.platform = &Platform::From(std::bit_cast<cl_platform_id>(value));
    } else {
      Require(name == CL_CONTEXT_INTEROP_USER_SYNC ||
                  ExtensionWith(&Extension::context_properties, name),
              CL_INVALID_PROPERTY);
    }
  });
  return properties;
}

cl_context NewContext(const Properties& properties, const std::vector<Device*>& devices,
                      Notify notify, void* data) MAY_UNLOCK {
  Platform& platform =
      properties.platform != nullptr ? *properties.platform : devices.front()->platform;
  std::vector<std::shared_ptr<Device>> members;
  for (Device* device : devices) {
    Require(
        &device->platform == &platform && (device->session == nullptr || !device->session->lost()),
        CL_INVALID_DEVICE);
    if (!std::ranges::contains(members, device->Share())) members.push_back(device->Share());
  }
  Context::Listener listener;
  if (notify != nullptr) {
    PrepareForCallbacks();
    listener = [=](const std::string& cause) { notify(cause.c_str(), nullptr, 0, data); };
  }
  if (platform.connection.has_session()) {
    Session& session = platform.connection.OpenSession();
    // Its job may have ended without this process having heard yet.
    try {
      return Context::Create(session, members, properties.list, listener)->Retain();
    } catch (const Refusal&) {
      if (!session.lost() || std::ranges::any_of(members, &Device::session)) throw;
    }
  }
  return Context::Create(platform.connection.OpenSession(), members, properties.list, listener)
      ->Retain();
}

cl_context CreateContext(const cl_context_properties* list, cl_uint count,
                         const cl_device_id* handles, Notify notify, void* data) MAY_UNLOCK {
  Require(handles != nullptr && count != 0 && (notify != nullptr || data == nullptr),
          CL_INVALID_VALUE);
  const Properties properties = ReadContextProperties(list);
  std::vector<Device*> devices;
  for (cl_device_id handle : std::span(handles, count)) devices.push_back(&Device::From(handle));
  return NewContext(properties, devices, notify, data);
}

cl_context CreateContextFromType(const cl_context_properties* list, cl_device_type type,
                                 Notify notify, void* data) MAY_UNLOCK {
  Require(notify != nullptr || data == nullptr, CL_INVALID_VALUE);
  const Properties properties = ReadContextProperties(list);
  CheckDeviceType(type);
  const auto devices = Platform::FromOrDefault(properties.platform).DevicesOfType(type);
  Require(!devices.empty(), CL_DEVICE_NOT_FOUND);
  return NewContext(properties, devices, notify, data);
}

void GetContextInfo(cl_context handle, cl_context_info name, size_t capacity, void* value,
                    size_t* size) {
  const Context& context = Context::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_CONTEXT_REFERENCE_COUNT:
      return result.Value<cl_uint>(context.references());
    case CL_CONTEXT_NUM_DEVICES:
      return result.Value<cl_uint>(context.devices.size());
    case CL_CONTEXT_DEVICES:
      return result.Array(HandlesOf(context.devices));
    case CL_CONTEXT_PROPERTIES:
      return result.Array(context.properties);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

void SetContextDestructorCallback(cl_context handle, void(CL_CALLBACK* notify)(cl_context, void*),
                                  void* data) {
  Context& context = Context::From(handle);
  Require(notify != nullptr, CL_INVALID_VALUE);
  PrepareForCallbacks();
  context.destructor_callbacks.emplace_back([=] { notify(handle, data); });
}

}  // namespace

void AddContextEntries(cl_icd_dispatch& table) {
  table.clCreateContext = kEntry<CreateContext>;
  table.clCreateContextFromType = kEntry<CreateContextFromType>;
  table.clRetainContext = kEntry<RetainObject<Context>>;
  table.clReleaseContext = kEntry<ReleaseObject<Context>>;
  table.clGetContextInfo = kEntry<GetContextInfo>;
  table.clSetContextDestructorCallback = kEntry<SetContextDestructorCallback>;
}

}  // namespace clutch::client
