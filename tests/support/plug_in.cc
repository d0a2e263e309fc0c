// A library that uses OpenCL in its finaliser.
#include "tests/support/actor.h"

namespace clutch::test {
namespace {

const Gpu* const plug_ins_gpu = new Gpu;

[[gnu::destructor]] void Finalise() {
  Solver(*plug_ins_gpu, 64).Step();
  delete plug_ins_gpu;
  Say("solved");
}

}  // namespace
}  // namespace clutch::test
