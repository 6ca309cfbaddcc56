// The ops that this copy of the shim can call, by their keys.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "call.h"

namespace shim {

// The C ABI, from Python's native module or from a saved model's own liboarlock. It is never unloaded.
struct Runtime {
    decltype(&oarlock_last_error) last_error;
    decltype(&oarlock_bundle_open) bundle_open;
    decltype(&oarlock_bundle_op) bundle_op;
    decltype(&oarlock_infer) infer;
    decltype(&oarlock_call_with_allocator) call;

    explicit Runtime(const std::string &path) {
        void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        if (!library) fail(OARLOCK_SYSTEM_FAILED, dlerror());
        auto bind = [&](auto &function, const char *name) {
            function = reinterpret_cast<std::decay_t<decltype(function)>>(dlsym(library, name));
            if (!function) fail(OARLOCK_SYSTEM_FAILED, path + " lacks " + name);
        };
        bind(last_error, "oarlock_last_error");
        bind(bundle_open, "oarlock_bundle_open");
        bind(bundle_op, "oarlock_bundle_op");
        bind(infer, "oarlock_infer");
        bind(call, "oarlock_call_with_allocator");
    }

    void check(oarlock_status status) const {
        if (status != OARLOCK_OK) fail(status, last_error());
    }
};

struct Op {
    Runtime runtime;
    std::string name;
    const oarlock_op *forward, *backward;
    // Of the backward op's parameters: "a1,g0,o0" is argument 1, the gradient of result 0, and result 0.
    std::string sources;
    std::string tensor_names;  // With commas between.
};

// It outlasts the process's static objects, since Paddle may run an operator while those are destroyed.
class Ops {
public:
    void add(const std::string &key, const Op &op) {
        std::unique_lock held(lock);
        by_key.emplace(key, std::make_shared<const Op>(op));
    }

    // The key is never used again, so it does not matter that threads still know the op.
    void remove(const std::string &key) {
        std::unique_lock held(lock);
        by_key.erase(key);
    }

    bool has(std::string_view key) {
        std::shared_lock held(lock);
        return by_key.count(key);
    }

    std::shared_ptr<const Op> at(std::string_view key) {
        std::shared_lock held(lock);
        auto found = by_key.find(key);
        if (found == by_key.end()) fail(OARLOCK_BAD_BUNDLE, "no Oarlock op is loaded as " + std::string(key));
        return found->second;
    }

private:
    std::shared_mutex lock;
    std::map<std::string, std::shared_ptr<const Op>, std::less<>> by_key;
};
inline Ops &ops = *new Ops;

}  // namespace shim
