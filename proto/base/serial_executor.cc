#include "proto/base/serial_executor.h"

namespace clutch {

SerialExecutor::~SerialExecutor() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void SerialExecutor::Start() {
  const MutexLock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread(&SerialExecutor::Run, this);
}

void SerialExecutor::Post(std::function<void()> task) {
  Start();
  {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void SerialExecutor::Run() {
  pthread_setname_np(pthread_self(), thread_name_);
  while (true) {
    MutexLock lock(mutex_);
    while (!stopping_ && tasks_.empty()) changed_.wait(lock);
    if (stopping_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.Unlock();
    task();
  }
}

}  // namespace clutch
