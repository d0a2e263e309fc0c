// Seeded simulations of workers that allocate, release and use their memory at random.
#include "daemon/policy/device_room.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace clutch::daemon {
namespace {

constexpr uint64_t kMib = 1 << 20;
constexpr double kTick = 0.01;

struct RoomUser {
  // Each object takes a tick to move.
  void Step(double now) {
    if (state.limit && state.resident > *state.limit && !here.empty()) {
      if (away.empty()) state.ask.number = 0;
      away.push_back(here.back());
      here.pop_back();
      ++moves;
    } else if (!wants_device) {
      return;
    } else if (!away.empty()) {
      if (!Await(Total(away), away.back(), false)) return Publish();
      here.push_back(away.back());
      away.pop_back();
      if (away.empty()) state.ask.number = 0;
    } else if (new_bytes != 0) {
      if (!Await(new_bytes, new_bytes, new_is_fixed)) return Publish();
      (new_is_fixed ? fixed : here).push_back(std::exchange(new_bytes, 0));
    } else {
      ++work;
      wants_device = restless;
    }
    if (wants_device) state.active_at = now;
    if (away.empty() && new_bytes == 0) state.ask.number = 0;
    Publish();
  }

  bool Await(uint64_t wanted, uint64_t least, bool for_fixed) {
    const bool was_asked = state.ask.number != 0;
    state.ask.for_fixed = for_fixed;
    if (state.ask.number == 0) state.ask.number = ++asks;
    state.ask.wanted = state.resident + wanted;
    state.ask.least = state.resident + least;
    if (was_asked && !state.refusal.empty()) {
      (away.empty() ? refused : stranded) += 1;
      new_bytes = state.ask.number = 0;
      return false;
    }
    return was_asked && state.allowance >= state.ask.least;
  }

  static uint64_t Total(const std::vector<uint64_t>& objects) {
    return std::reduce(objects.begin(), objects.end());
  }

  void Publish() {
    state.movable = Total(here);
    state.resident = state.movable + Total(fixed);
    state.swapped = Total(away);
    for (const uint64_t bytes : here) state.largest = std::max(state.largest, bytes);
  }

  Occupant state;
  std::vector<uint64_t> here, fixed, away;
  uint64_t new_bytes = 0, asks = 0;
  bool wants_device = false, restless = false, new_is_fixed = false, stopped = false;
  int work = 0, moves = 0, refused = 0, stranded = 0;
};

struct RoomSimulation {
  RoomSimulation(size_t count, DeviceRoom::Terms terms) : users(count), terms(terms) {}

  void Tick() {
    now += kTick;
    std::vector<Occupant> all;
    for (RoomUser& user : users) {
      if (user.state.ask.number != 0) user.state.active_at = now;
      Occupant& job = all.emplace_back(user.state);
      job.job = all.size();
      job.limit.reset();
      job.refusal.clear();
    }
    room.Review(all, terms, now);
    uint64_t resident = 0;
    uint64_t swapped = 0;
    for (size_t i = 0; i < users.size(); ++i) {
      users[i].state = all[i];
      if (!users[i].stopped) users[i].Step(now);
      resident += users[i].state.resident;
      swapped += users[i].state.swapped;
    }
    ASSERT_LE(resident, terms.capacity);
    ASSERT_LE(swapped, terms.swap);
  }

  std::vector<RoomUser> users;
  const DeviceRoom::Terms terms;
  DeviceRoom room;
  double now = 1000;
};

TEST(DeviceRoom, NothingPassesItsLimitAndWhatWasMovedCanReturn) {
  int moves = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 64; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    RoomSimulation device(2 + seed / 2,
                          {1024 * kMib, true, random() % 2048 * kMib, UINT64_MAX, 0.2});
    for (int tick = 0; tick < 2000 && !HasFailure(); ++tick) {
      RoomUser& user = device.users[random() % device.users.size()];
      if (!user.wants_device && random() % 4 == 0) {
        user.wants_device = true;
        user.new_is_fixed = random() % 16 == 0;
        if (random() % 2 == 0) user.new_bytes = (1 + random() % 100) * kMib;
        if (random() % 4 == 0 && !user.here.empty()) user.here.pop_back();
        user.Publish();
      }
      device.Tick();
    }
    for (int tick = 0; tick < 3000 && std::ranges::any_of(device.users, &RoomUser::wants_device);
         ++tick)
      device.Tick();
    for (const RoomUser& user : device.users) {
      ASSERT_FALSE(user.wants_device);
      ASSERT_EQ(user.stranded, 0);
      moves += user.moves;
      refused += user.refused;
    }
  }
  EXPECT_GT(moves, 1000);
  EXPECT_GT(refused, 100);
}

TEST(DeviceRoom, BusyJobsThatDoNotFitTogetherSpendTheirTimeWorking) {
  RoomSimulation device(3, {1024 * kMib, true, 4096 * kMib, UINT64_MAX, 2});
  constexpr int kTicks = 10'000;
  for (int tick = 0; tick < kTicks; ++tick) {
    for (RoomUser& user : device.users) {
      user.wants_device = user.restless = true;
      if (user.here.size() + user.away.size() < 25) user.new_bytes = 32 * kMib;
    }
    device.Tick();
  }
  for (const RoomUser& user : device.users) {
    EXPECT_GT(user.work, kTicks / 4);
    EXPECT_EQ(user.refused + user.stranded, 0);
  }
}

TEST(DeviceRoom, AWorkerThatStopsOnItsWayBackHoldsNobodyUpForGood) {
  RoomSimulation device(3, {1024 * kMib, true, 4096 * kMib, UINT64_MAX});
  const auto run = [&](RoomUser& user, uint64_t new_bytes, int ticks) {
    user.new_bytes = new_bytes;
    user.wants_device = true;
    for (int tick = 0; tick < ticks; ++tick) device.Tick();
  };
  RoomUser& sleeper = device.users[0];
  run(sleeper, 600 * kMib, 100);
  run(device.users[1], 600 * kMib, 100);
  run(sleeper, 0, 1);
  sleeper.stopped = true;
  run(device.users[2], kMib, 700);
  EXPECT_EQ(device.users[2].work, 1);
  sleeper.stopped = false;
  run(sleeper, 0, 2500);
  EXPECT_EQ(sleeper.work, 2);
}

TEST(DeviceRoom, TheHostIsNotRunOut) {
  RoomSimulation device(2, {1024 * kMib, true, 4096 * kMib, 100 * kMib});
  for (RoomUser& user : device.users) {
    user.new_bytes = 600 * kMib;
    user.wants_device = true;
    for (int tick = 0; tick < 10; ++tick) device.Tick();
  }
  EXPECT_EQ(device.users[0].moves, 0);
  EXPECT_EQ(device.users[1].refused, 1);
}

}  // namespace
}  // namespace clutch::daemon
