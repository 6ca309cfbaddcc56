// Errors, in the form that Paddle carries out of its executors.
#pragma once

#include <string>

#include "oarlock.h"
#include "paddle/common/enforce.h"

namespace shim {

// What this thread last threw. Python raises it again under Oarlock's own exception types.
struct Failure {
    oarlock_status status = OARLOCK_OK;
    std::string message;
};
inline thread_local Failure last_failure;

[[noreturn]] inline void fail(oarlock_status status, const std::string &message) {
    last_failure = {status, message};
    bool callers = status == OARLOCK_BAD_ARGUMENT || status == OARLOCK_NOT_COVERED;
    auto code = callers ? common::ErrorCode::INVALID_ARGUMENT : common::ErrorCode::PRECONDITION_NOT_MET;
    throw common::enforce::EnforceNotMet(common::ErrorSummary(code, message), __FILE__, __LINE__);
}

}  // namespace shim
