#pragma once

#include "client/platform/context.h"

namespace clutch::client {

class Sampler : public FindableObject<Sampler, _cl_sampler, CL_INVALID_SAMPLER>,
                public ContextMember {
 public:
  Sampler(Context& context, cl_bool normalized, cl_addressing_mode addressing,
          cl_filter_mode filter);

  const cl_bool normalized;
  const cl_addressing_mode addressing;
  const cl_filter_mode filter;
  std::vector<cl_sampler_properties> properties;
};

}  // namespace clutch::client
