// Constants that both ends of a connection rely on. docs/security.md lists the limits for users.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace clutch {

inline constexpr char kVersion[] = "0.1.0";
// It stays as it is while the wire grows by the rules in commands.proto.
inline constexpr uint32_t kProtocolVersion = 2;

inline constexpr char kSystemSocket[] = "/run/clutch/clutch.sock";
// What a container asks Kubernetes for.
inline constexpr char kResourceName[] = "clutch.example/gpu-gib";
// Where deploy/kubernetes/publish-client puts the ICD on a node, and where containers get it.
inline constexpr char kPublishedClient[] = "/opt/clutch/client";
inline constexpr char kCompanionSuffix[] = ".shm";
// The ALPN name of bulk connections, which share gRPC's port.
inline constexpr char kBulkProtocol[] = "clutch-bulk";
inline constexpr char kTicketMetadata[] = "clutch-ticket-bin";

// In place of a cause, these end a job's stream or connection, but not the job. The first asks for
// a call of Jobs.Export. With the second, the job is paused and the daemon stops: wait for the
// next.
inline constexpr char kMoveNotice[] = "the job is asked to move";
inline constexpr char kAwayNotice[] = "the job is paused until the daemon is back";

// A daemon's own authority vouches for one server, so the name in its certificate is fixed.
inline constexpr char kPinnedServerName[] = "clutchd.invalid";
inline constexpr char kAuthorityPrefix[] = "Clutch authority ";

// Smaller ids are the daemon's devices.
inline constexpr uint64_t kFirstClientId = 65;

inline constexpr size_t kPageBytes = 4096;
inline constexpr size_t kLocalRingBytes = size_t{1} << 20;
inline constexpr size_t kStreamRingBytes = size_t{4} << 20;
inline constexpr size_t kMaxPayloadBytes = size_t{256} << 10;
inline constexpr size_t kMaxMessageBytes = size_t{1} << 30;

inline constexpr size_t kMaxOpeningRequestBytes = size_t{1} << 20;
inline constexpr size_t kMaxCatalogBytes = size_t{64} << 20;

// How long either side waits for a step of a job's opening, once they are connected. A machine that
// starts hundreds of programs at once is that slow.
inline constexpr std::chrono::seconds kOpeningTimeout{60};

// A client gives up a stream after twice this much silence, and a daemon after three times.
inline constexpr int kKeepaliveMs = 4000;

constexpr size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace clutch
