#include "client/platform/selection.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"
#include "proto/dial/addresses.h"

namespace clutch::client {
namespace {

std::vector<Offer> OffersOf(std::span<Connection* const> daemons) {
  std::vector<Offer> offers;
  for (Connection* daemon : daemons) {
    for (const wire::Platform& platform : daemon->catalog().platforms()) {
      for (const wire::Device& device : platform.devices())
        offers.push_back({daemon, &platform, &device});
    }
  }
  return offers;
}

// The daemon has the last word, since it knows of programs that have chosen since the listing.
Offer LeastLoaded(std::vector<Offer> offers) MAY_UNLOCK {
  // Programs that start together see the same loads, and should not all go to one daemon.
  std::ranges::shuffle(offers, std::minstd_rand(std::random_device()()));
  const Offer least =
      std::ranges::min(offers, {}, [](const Offer& offer) { return offer.device->load(); });
  const uint64_t id = least.connection->ChooseDevice();
  const auto chosen = std::ranges::find_if(offers, [&](const Offer& offer) {
    return offer.connection == least.connection && offer.device->id() == id;
  });
  return chosen != offers.end() ? *chosen : least;
}

}  // namespace

std::vector<Offer> SelectDevices(std::span<Connection* const> daemons, bool has_one) {
  std::vector<Offer> offers = OffersOf(daemons);
  if (daemons.empty()) return offers;
  const absl::StatusOr<DeviceChoice> choice = ConfiguredDevices();
  if (!choice.ok()) {
    PrintLine("clutch", "CLUTCH_DEVICES: " + Message(choice.status()));
    return {};
  }
  if (choice->any)
    return has_one || offers.empty() ? std::vector<Offer>() : std::vector{LeastLoaded(offers)};
  if (choice->ids.empty()) return offers;
  std::vector<Offer> chosen;
  for (const uint64_t id : choice->ids) {
    const size_t before = chosen.size();
    std::ranges::copy_if(offers, std::back_inserter(chosen),
                         [&](const Offer& offer) { return offer.device->id() == id; });
    if (chosen.size() == before && !has_one)
      PrintLine("clutch", absl::StrCat("CLUTCH_DEVICES: there is no device ", id,
                                       " that this tenant may use; see `clutch devices`"));
  }
  return chosen;
}

}  // namespace clutch::client
