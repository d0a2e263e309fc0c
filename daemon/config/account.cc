#include "daemon/config/account.h"

namespace clutch::daemon {

std::vector<Account> Account::Payers() const {
  std::vector<Account> payers(share ? 2 : 1, *this);
  payers.back().share.reset();
  return payers;
}

}  // namespace clutch::daemon
