// gRPC is not instrumented, so TSan cannot see how its threads are ordered. Over rings it runs only
// while a job is opened.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {  // NOLINT
  return "race:^grpc\nmutex:^grpc\ndeadlock:^grpc\n";
}
