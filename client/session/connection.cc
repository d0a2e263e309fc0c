#include "client/session/connection.h"

#include <sys/resource.h>

#include <thread>

#include "client/process/refusal.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/dial/addresses.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxCommandBytes = 1024;

bool WantsGrpc() {
  const char* transport = secure_getenv("CLUTCH_TRANSPORT");
  return transport != nullptr && strcasecmp(transport, "grpc") == 0;
}

// exit() in a signal handler can find the lock taken for good.
bool TryLockBriefly() {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (big_lock.try_lock()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

wire::OpeningRequest DescribeRequest() {
  wire::OpeningRequest request;
  request.mutable_describe()->set_protocol_version(kProtocolVersion);
  return request;
}

// Unavailable while there is no daemon to answer.
absl::StatusOr<Fd> Rejoin(const std::string& socket_path, const std::string& ticket,
                          Fd old_connection) MAY_UNLOCK {
  wire::OpeningRequest request;
  request.set_rejoin(ticket);
  Opening opening;
  // Linux lets no descriptor be sent while the user has more under way than the sender's limit, and
  // the job's own count if the daemon was that user's.
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised = {files.rlim_max, files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  opening.SendToCompanion(socket_path, request, std::move(old_connection));
  setrlimit(RLIMIT_NOFILE, &files);
  absl::StatusOr<Opening::Result> result = opening.Await();
  if (result.ok()) return std::move(result->connection);
  return opening.answered() ? result.status() : absl::UnavailableError(result.status().message());
}

void Complain(const std::string& line) MAY_UNLOCK {
  const Unlocked unlocked;
  PrintLine("clutch", line);
}

}  // namespace

Connection::Connection(const std::string& address, bool named, bool only)
    : named_(named), has_shared_memory_(IsLocal(address) && !WantsGrpc()) {
  route_.set_address(address);
  route_.set_only(only);
  route_.set_declines_bulk(WantsGrpc());
}

std::vector<Connection*>& Connection::All() {
  static auto& all = *new std::vector<Connection*>;
  return all;
}

// Other libraries' finalisers may come after this one, and still call OpenCL. A handler that is
// registered now runs after them all.
void Connection::LeaveLastAtExit() {
  on_exit(
      [](int, void*) {
        if (!TryLockBriefly()) return;
        const Locked locked(std::adopt_lock);
        for (Connection* connection : All()) {
          if (connection->session_ != nullptr) connection->session_->Leave();
        }
      },
      nullptr);
}

std::vector<Connection*> Connection::ContactMissing() {
  if (All().empty()) {
    const std::vector<std::string> addresses = ConfiguredAddresses();
    for (const std::string& address : addresses)
      All().push_back(new Connection(address, true, addresses.size() == 1));
    if (addresses.empty())
      All().push_back(new Connection(SystemAddress(), ExpectsSystemDaemon(), true));
  }
  std::vector<Connection*> missing = All();
  std::erase_if(missing,
                [](const Connection* connection) { return connection->catalog_.has_value(); });
  std::vector<Opening> openings(missing.size());
  for (size_t i = 0; i < missing.size(); ++i) missing[i]->Send(openings[i], DescribeRequest());
  std::vector<Connection*> found;
  for (size_t i = 0; i < missing.size(); ++i) {
    if (missing[i]->TakeCatalog(openings[i].Await())) found.push_back(missing[i]);
  }
  return found;
}

std::optional<wire::Catalog> Connection::ListAgain(bool place) const {
  wire::OpeningRequest request = DescribeRequest();
  request.mutable_describe()->set_again(true);
  request.mutable_describe()->set_place(place);
  Opening opening;
  Send(opening, request);
  const absl::StatusOr<Opening::Result> described = opening.Await();
  if (!described.ok() || described->reply.catalog().fingerprint() != catalog().fingerprint())
    return std::nullopt;
  return described->reply.catalog();
}

uint64_t Connection::ChooseDevice() const {
  return ListAgain(true).value_or(wire::Catalog()).least_loaded();
}

InfoMap Connection::DescribeAgain(uint64_t device) const {
  const wire::Catalog now = ListAgain(false).value_or(wire::Catalog());
  for (const wire::Platform& platform : now.platforms()) {
    const auto found = std::ranges::find(platform.devices(), device, &wire::Device::id);
    if (found != platform.devices().end()) return InfoMap(found->info());
  }
  Refuse(CL_OUT_OF_RESOURCES);
}

void Connection::Send(Opening& opening, wire::OpeningRequest request) const {
  if (has_shared_memory_) return opening.SendToCompanion(SocketPathOf(address()), request);
  *request.mutable_route() = route_;
  opening.SendToNewLink(request);
}

bool Connection::TakeCatalog(absl::StatusOr<Opening::Result> described) {
  if (described.ok()) {
    catalog_ = std::move(*described->reply.mutable_catalog());
    route_.MergeFrom(described->reply.route());
    return true;
  }
  const absl::Status& why = described.status();
  if (std::exchange(last_failure_, why) != why &&
      (named_ || !(absl::IsNotFound(why) || absl::IsUnavailable(why))))
    Complain(absl::StrCat("cannot use ", address(), ": ", why.message()));
  return false;
}

absl::StatusOr<Opening::Result> Connection::RequestJob() {
  wire::OpeningRequest request;
  wire::OpenRequest& open = *request.mutable_open();
  open.set_protocol_version(kProtocolVersion);
  open.set_fingerprint(catalog_->fingerprint());
  if (const char* priority = secure_getenv("CLUTCH_PRIORITY"))
    open.set_priority(Printable(priority, 16));
  if (const char* reservation = secure_getenv("CLUTCH_RESERVATION"))
    open.set_reservation(Printable(reservation, 64));
  open.set_host(HostName());
  open.set_pid(getpid());
  open.set_command(
      ReadFile("/proc/self/cmdline").value_or(program_invocation_name).substr(0, kMaxCommandBytes));
  if (!route_.link_socket().empty()) {
    request.mutable_route()->set_link_socket(route_.link_socket());
    route_.clear_link_socket();
    Opening opening;
    opening.SendToWaitingLink(request);
    absl::StatusOr<Opening::Result> result = opening.Await();
    if (opening.answered()) return result;
  }
  Opening opening;
  Send(opening, request);
  return opening.Await();
}

absl::StatusOr<OpenedJob> Connection::OpenJob() {
  ASSIGN_OR_RETURN(Opening::Result opened, RequestJob());
  ASSIGN_OR_RETURN(Channel channel, Channel::Open(std::move(opened.fds)));
  const wire::OpenReply& job = opened.reply.job();
  OpenedJob own = {absl::StrCat("job ", job.job(), " on ", address()), has_shared_memory_,
                   job.memory_limited(), std::move(channel), std::move(opened.connection)};
  if (has_shared_memory_)
    own.rejoin = std::bind_front(Rejoin, SocketPathOf(address()), job.ticket());
  return own;
}

Session& Connection::OpenSession() {
  opening_.Run([this]() MAY_UNLOCK {
    if (has_session()) return;
    absl::StatusOr<OpenedJob> opened = OpenJob();
    if (!opened.ok()) {
      Complain(absl::StrCat("cannot start a job on ", address(), ": ", opened.status().message()));
      Refuse(absl::IsResourceExhausted(opened.status()) ? CL_OUT_OF_RESOURCES
                                                        : CL_DEVICE_NOT_AVAILABLE);
    }
    session_ = &Session::Start(*std::move(opened));
  });
  return *session_;
}

}  // namespace clutch::client
