// libFuzzer target for the daemon's end of a bulk connection, behind TLS.
//
// Headers are built field by field from the input, since random bytes would seldom get past the
// first.
#include <fuzzer/FuzzedDataProvider.h>

#include "tests/support/bulk_end.h"

namespace clutch {
namespace {

template <typename Number>
Number TellingNumber(FuzzedDataProvider& input) {
  if (input.ConsumeBool()) return 0;
  const auto near = input.PickValueInArray<uint64_t>(
      {0, 4096, Bridge::kMaxSegmentBytes, kLocalRingBytes, StagingArea::kUnitBytes});
  return near + input.ConsumeIntegralInRange(-40, 40);
}

std::string Segment(FuzzedDataProvider& input, uint32_t kind) {
  std::string body = input.ConsumeRandomLengthString(64);
  BulkHeader header = {kind, 0, static_cast<uint32_t>(body.size()), TellingNumber<uint32_t>(input)};
  if (input.ConsumeBool()) {
    body.resize(header.size = input.ConsumeIntegralInRange<uint32_t>(1, 600'000));
    Compressor compressor;
    body = std::string_view(compressor.Compress(body, 1));
    if (!body.empty() && input.ConsumeBool())
      body[input.ConsumeIntegralInRange<size_t>(0, body.size() - 1)] =
          input.ConsumeIntegral<char>();
  }
  header.length = body.size();
  if (input.ConsumeIntegral<uint8_t>() < 32) {
    header.size = TellingNumber<uint32_t>(input);
    header.ring_total = TellingNumber<uint64_t>(input);
    header.parcels = TellingNumber<uint64_t>(input);
    header.link_rate = header.data_rate = TellingNumber<Rate>(input);
  }
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
}

}  // namespace
}  // namespace clutch

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace clutch;
  FuzzedDataProvider input(data, size);
  const BulkHeader hello = {BulkHeader::kHello};
  std::string bytes(reinterpret_cast<const char*>(&hello), input.ConsumeBool() ? sizeof hello : 0);
  while (input.remaining_bytes() != 0)
    bytes += Segment(input, input.ConsumeIntegralInRange<uint32_t>(0, BulkHeader::kEnd + 1));
  test::ServeBytes(bytes).IgnoreError();
  return 0;
}
