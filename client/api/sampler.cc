#include "client/memory/sampler.h"
#include "client/api/checks.h"

namespace clutch::client {
namespace {

std::shared_ptr<Sampler> NewSampler(cl_context handle, cl_ulong normalized, cl_ulong addressing,
                                    cl_ulong filter) {
  Context& context = Context::From(handle);
  Require(context.Largest<cl_bool>(CL_DEVICE_IMAGE_SUPPORT), CL_INVALID_OPERATION);
  Require(normalized <= CL_TRUE && addressing >= CL_ADDRESS_NONE &&
              addressing <= CL_ADDRESS_MIRRORED_REPEAT &&
              (filter == CL_FILTER_NEAREST || filter == CL_FILTER_LINEAR),
          CL_INVALID_VALUE);
  return std::make_shared<Sampler>(context, normalized, addressing, filter);
}

cl_sampler CreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode addressing,
                         cl_filter_mode filter) {
  return NewSampler(context, normalized != CL_FALSE, addressing, filter)->Retain();
}

cl_sampler CreateSamplerWithProperties(cl_context context, const cl_sampler_properties* list) {
  std::map<cl_sampler_properties, cl_ulong> settings = {
      {CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE},
      {CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP},
      {CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST}};
  auto properties = ReadProperties(list, CL_INVALID_VALUE, [&](auto name, auto value) {
    Require(settings.contains(name), CL_INVALID_VALUE);
    settings[name] = value;
  });
  const auto sampler =
      NewSampler(context, settings[CL_SAMPLER_NORMALIZED_COORDS],
                 settings[CL_SAMPLER_ADDRESSING_MODE], settings[CL_SAMPLER_FILTER_MODE]);
  sampler->properties = std::move(properties);
  return sampler->Retain();
}

void GetSamplerInfo(cl_sampler handle, cl_sampler_info name, size_t capacity, void* value,
                    size_t* size) {
  const Sampler& sampler = Sampler::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_SAMPLER_REFERENCE_COUNT:
      return result.Value<cl_uint>(sampler.references());
    case CL_SAMPLER_CONTEXT:
      return result.Value<cl_context>(sampler.context->handle());
    case CL_SAMPLER_NORMALIZED_COORDS:
      return result.Value<cl_bool>(sampler.normalized);
    case CL_SAMPLER_ADDRESSING_MODE:
      return result.Value<cl_addressing_mode>(sampler.addressing);
    case CL_SAMPLER_FILTER_MODE:
      return result.Value<cl_filter_mode>(sampler.filter);
    case CL_SAMPLER_PROPERTIES:
      return result.Array(sampler.properties);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

}  // namespace

void AddSamplerEntries(cl_icd_dispatch& table) {
  table.clCreateSampler = kEntry<CreateSampler>;
  table.clCreateSamplerWithProperties = kEntry<CreateSamplerWithProperties>;
  table.clRetainSampler = kEntry<RetainObject<Sampler>>;
  table.clReleaseSampler = kEntry<ReleaseObject<Sampler>>;
  table.clGetSamplerInfo = kEntry<GetSamplerInfo>;
}

}  // namespace clutch::client
