// Makes Paddle custom operators of Oarlock's ops. It knows no op in particular, so it is compiled once for each Paddle.
// Python adds its ops through the functions below; a saved model's copy loads its own.
#include <cstdio>

#include "package.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

// Found at once, since the path may be relative to a working directory that changes.
const std::string package = shim::find_package();

// A C++ program only opens the library. An exception here would abort it.
const bool opened = [] {
    try {
        if (!package.empty()) shim::load_package(package);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "oarlock: %s\n", error.what());
    }
    return true;
}();

template <typename Action>
bool succeeds(Action action) {
    try {
        action();
        return true;
    } catch (const std::exception &error) {
        shim::last_failure = {OARLOCK_INTERNAL, error.what()};
        return false;
    }
}

}  // namespace

// `load_op_meta_info_and_register_op` calls this each time. So a failure reaches its caller, and a model that was
// saved again under the same path is read again.
EXPORTED paddle::OpMetaInfoMap &PD_GetOpMetaInfoMap() {
    if (!package.empty()) shim::load_package(package);
    return paddle::OpMetaInfoMap::Instance();
}

EXPORTED bool oarlock_shim_add_op(const char *runtime, const char *key, const char *name, const char *tensor_names,
                                  const oarlock_op *forward, const oarlock_op *backward, const char *sources) {
    return succeeds(
        [&] { shim::ops.add(key, {shim::Runtime(runtime), name, forward, backward, sources, tensor_names}); });
}

EXPORTED void oarlock_shim_remove_op(const char *key) { shim::ops.remove(key); }

EXPORTED bool oarlock_shim_add_operator(const char *name, const char *form) {
    return succeeds([&] { shim::add_operator(name, form); });
}

// Returns the status of this thread's last failure, and forgets it.
EXPORTED int oarlock_shim_take_failure(const char **message) {
    *message = shim::last_failure.message.c_str();
    return std::exchange(shim::last_failure.status, OARLOCK_OK);
}
