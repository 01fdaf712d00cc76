// The CPU back end.
#pragma once

#include <string_view>

#include "plan/policy.h"

namespace tilefold::cpu {

extern const Backend kBackend;

// Asks one of this back end's templates. The request's platform must be a "cpu".
Admission admit_named(std::string_view template_name, const Request& request);

}  // namespace tilefold::cpu
