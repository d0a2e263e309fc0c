#include "client/platform/capabilities.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/base/extensions.h"

namespace clutch::client {
namespace {

// Later versions add calls.
constexpr int kLatestVersion = 300;
constexpr cl_version kLatestNumericVersion = CL_MAKE_VERSION(3, 0, 0);

bool IsServedExtension(std::string_view name) {
  return std::ranges::any_of(kExtensions, [&](const Extension& served) {
    return served.name.ends_with('_') ? name.starts_with(served.name) : name == served.name;
  });
}

// `edit` gets the entries of a list of names with versions.
template <typename Edit>
void EditVersioned(InfoMap& info, cl_uint name, Edit edit) {
  if (!info.contains(name)) return;
  std::string& bytes = info.at(name);
  std::vector entries = ValuesIn<cl_name_version>(bytes);
  for (cl_name_version& entry : entries) entry.name[sizeof entry.name - 1] = '\0';
  edit(entries);
  bytes.assign(reinterpret_cast<const char*>(entries.data()), std::span(entries).size_bytes());
}

void ServeExtensions(InfoMap& info, cl_uint plain, cl_uint versioned) {
  std::vector<std::string> names = absl::StrSplit(info.Text(plain), ' ', absl::SkipEmpty());
  std::erase_if(names, std::not_fn(IsServedExtension));
  names.emplace_back(kOwnExtension);
  info.ReplaceText(plain, absl::StrJoin(names, " "));
  EditVersioned(info, versioned, [](std::vector<cl_name_version>& entries) {
    std::erase_if(entries, [](const auto& entry) { return !IsServedExtension(entry.name); });
    for (cl_name_version& entry : entries) {
      // Its second version adds calls.
      if (std::string_view(entry.name) == "cl_khr_icd") entry.version = CL_MAKE_VERSION(1, 0, 0);
    }
    entries.push_back({CL_MAKE_VERSION(1, 0, 0)});
    std::ranges::copy(kOwnExtension, entries.back().name);
  });
}

void LimitVersionText(InfoMap& info, cl_uint name) {
  std::string text = info.Text(name);
  if (ParseOpenClVersion(text) > kLatestVersion)
    info.ReplaceText(name, text.replace(text.find('.') - 1, 3, "3.0"));
}

void LimitVersion(InfoMap& info, cl_uint text, cl_uint numeric) {
  if (ParseOpenClVersion(info.Text(text)) > kLatestVersion)
    info.Replace(numeric, kLatestNumericVersion);
  LimitVersionText(info, text);
}

}  // namespace

InfoMap ServedPlatformInfo(InfoMap info, const std::string& address) {
  info[kPlatformServer] = address + '\0';
  ServeExtensions(info, CL_PLATFORM_EXTENSIONS, CL_PLATFORM_EXTENSIONS_WITH_VERSION);
  LimitVersion(info, CL_PLATFORM_VERSION, CL_PLATFORM_NUMERIC_VERSION);
  // The application's clock is not the worker's.
  info.Replace<cl_ulong>(CL_PLATFORM_HOST_TIMER_RESOLUTION, 0);
  return info;
}

InfoMap ServedDeviceInfo(InfoMap info, cl_uint id, bool works_in_place) {
  info.Set(kDeviceId, id);
  ServeExtensions(info, CL_DEVICE_EXTENSIONS, CL_DEVICE_EXTENSIONS_WITH_VERSION);
  LimitVersion(info, CL_DEVICE_VERSION, CL_DEVICE_NUMERIC_VERSION);
  LimitVersionText(info, CL_DEVICE_OPENCL_C_VERSION);
  EditVersioned(info, CL_DEVICE_OPENCL_C_ALL_VERSIONS, [](auto& languages) {
    std::erase_if(languages, [](const auto& language) {
      return language.version >= CL_MAKE_VERSION(3, 1, 0);
    });
  });

  // Only on a CPU device can shared pages take the place of the driver's allocation.
  cl_device_svm_capabilities svm = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
  if (works_in_place && (info.Get<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU)) {
    svm |= CL_DEVICE_SVM_FINE_GRAIN_BUFFER | CL_DEVICE_SVM_ATOMICS;
  }
  info.Replace(CL_DEVICE_SVM_CAPABILITIES, svm & info.Get<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES));

  // There are no queues on the device.
  info.Replace<cl_bitfield>(CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES, 0);
  info.Replace<cl_bitfield>(CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES, 0);
  for (const cl_uint name :
       {CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE, CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE,
        CL_DEVICE_MAX_ON_DEVICE_QUEUES, CL_DEVICE_MAX_ON_DEVICE_EVENTS}) {
    info.Replace<cl_uint>(name, 0);
  }
  EditVersioned(info, CL_DEVICE_OPENCL_C_FEATURES, [](auto& features) {
    std::erase_if(features, [](const auto& feature) {
      return std::string_view(feature.name) == "__opencl_c_device_enqueue";
    });
  });
  return info;
}

}  // namespace clutch::client
