#include "proto/base/serial_executor.h"

namespace clutch {

SerialExecutor::~SerialExecutor() {
  Stop();
  if (thread_.joinable()) thread_.join();
}

void SerialExecutor::Stop() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
}

void SerialExecutor::Start() {
  const MutexLock lock(mutex_);
  if (started_) return;
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), thread_name_);
    Run();
  });
  started_ = true;
}

void SerialExecutor::RunDuring(const std::function<void()>& work) {
  {
    const MutexLock lock(mutex_);
    started_ = true;
  }
  const std::jthread other([&] {
    work();
    Stop();
  });
  Run();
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
