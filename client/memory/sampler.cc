#include "client/memory/sampler.h"

namespace clutch::client {

Sampler::Sampler(Context& context, cl_bool normalized, cl_addressing_mode addressing,
                 cl_filter_mode filter)
    : ContextMember(context), normalized(normalized), addressing(addressing), filter(filter) {
  session.RequireAlive();
  wire::Call call;
  wire::CreateSampler& create = Introduce(call.mutable_create_sampler());
  create.set_normalized(normalized != CL_FALSE);
  create.set_addressing(addressing);
  create.set_filter(filter);
  session.Send(call);
}

}  // namespace clutch::client
