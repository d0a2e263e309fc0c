#pragma once

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace clutch::worker {

// Asks for short time slices, so that this thread takes a core from a CPU device's kernels as soon
// as it wakes. That needs no privilege and gives it no more time. Before Linux 6.12 it does
// nothing.
inline void WakePromptly() {
  // The first version of the kernel's sched_attr, whose header clashes with the C library's.
  struct {
    uint32_t size = 48, policy = SCHED_OTHER;
    uint64_t flags = 1;  // SCHED_FLAG_RESET_ON_FORK
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t runtime_ns = 100'000, deadline = 0, period = 0;
  } attributes;
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace clutch::worker
