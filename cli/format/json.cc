#include <nlohmann/json.hpp>
#include <set>

#include "cli/format/output.h"

namespace clutch::cli {
namespace {

using google::protobuf::FieldDescriptor;
using Json = nlohmann::ordered_json;

Json ToJson(const google::protobuf::Message& message);

// Protobuf's own JSON would write 64-bit numbers as strings. A negative `index` is for a single
// field.
Json ValueOf(const google::protobuf::Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& of = *message.GetReflection();
  const bool one = index < 0;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(one ? of.GetMessage(message, field)
                        : of.GetRepeatedMessage(message, field, index));
    case FieldDescriptor::CPPTYPE_STRING:
      return one ? of.GetString(message, field) : of.GetRepeatedString(message, field, index);
    case FieldDescriptor::CPPTYPE_UINT64:
      return one ? of.GetUInt64(message, field) : of.GetRepeatedUInt64(message, field, index);
    case FieldDescriptor::CPPTYPE_UINT32:
      return of.GetUInt32(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return of.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return of.GetBool(message, field);
    default:
      return nullptr;
  }
}

Json ToJson(const google::protobuf::Message& message) {
  Json object = Json::object();
  const google::protobuf::Reflection& of = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()];
    if (field->is_repeated()) {
      value = Json::array();
      for (int index = 0; index < of.FieldSize(message, field); ++index)
        value.push_back(ValueOf(message, field, index));
    } else if (!field->has_presence() || of.HasField(message, field)) {
      value = ValueOf(message, field, -1);
    }
  }
  return object;
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

void PrintJson(const google::protobuf::Message& message) { PrintText(Dump(ToJson(message), 2)); }

std::string TraceJson(const wire::JobSummary& job, const wire::Spans& spans) {
  std::string text = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
  const auto title = [&](const char* kind, uint64_t queue, const std::string& name) {
    return Dump({{"ph", "M"},
                 {"name", kind},
                 {"pid", job.id()},
                 {"tid", queue},
                 {"args", {{"name", name}}}},
                -1);
  };
  text += title("process_name", 0, job.command());
  // Times count from the first span, which keeps them exact as floating-point microseconds.
  uint64_t first = UINT64_MAX;
  for (const wire::Spans::Span& span : spans.spans()) first = std::min(first, span.start_ns());
  std::set<uint64_t> queues;
  for (const wire::Spans::Span& span : spans.spans()) {
    if (queues.insert(span.queue()).second)
      text += ",\n" + title("thread_name", span.queue(), "queue " + std::to_string(span.queue()));
    text += ",\n" + Dump({{"ph", "X"},
                          {"name", span.name()},
                          {"pid", job.id()},
                          {"tid", span.queue()},
                          {"ts", static_cast<double>(span.start_ns() - first) / 1e3},
                          {"dur", static_cast<double>(span.duration_ns()) / 1e3}},
                         -1);
  }
  return text + "\n]}\n";
}

}  // namespace clutch::cli
