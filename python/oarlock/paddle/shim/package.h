// Loads the ops of a saved model. `model_package.so` is a copy of the shim, and finds them in `model_package/`.
#pragma once

#include <unistd.h>

#include <fstream>

#include "operators.h"

namespace shim {

// Format 2 adds forms, words and the barriers, and changes nothing.
constexpr std::string_view FORMAT_LINES[] = {"oarlock-paddle 1", "oarlock-paddle 2"};

// Empty for the copy that serves Python's own ops. Links are not followed, as a store of models may link each file.
inline std::string find_package() {
    Dl_info self;
    dladdr(reinterpret_cast<void *>(&find_package), &self);
    std::string path = self.dli_fname;
    if (path.substr(path.rfind('/') + 1) == "oarlock_shim.so") return "";
    if (path[0] != '/') {
        std::unique_ptr<char, decltype(&free)> here(getcwd(nullptr, 0), free);
        path = std::string(here ? here.get() : ".") + "/" + path;
    }
    return path.substr(0, path.rfind(".so"));
}

inline void load_op(const Runtime &runtime, const std::string &folder, std::string_view line) {
    auto word = [&] { return std::string(take(line, ' ')); };
    std::string key = word();
    Op op{runtime, word(), nullptr, nullptr, "", word()};
    std::string backward = word();
    op.sources = word();
    oarlock_bundle *bundle;
    runtime.check(runtime.bundle_open((folder + "/" + key + ".oar").c_str(), &bundle));
    runtime.check(runtime.bundle_op(bundle, op.name.c_str(), &op.forward));
    if (!backward.empty()) runtime.check(runtime.bundle_op(bundle, backward.c_str(), &op.backward));
    ops.add(key, op);
}

// `_package.py` writes ops.txt, and describes it.
inline void load_package(const std::string &folder) {
    // Nothing else may be asked of a Paddle that has another ABI, so this error is not of Paddle's type.
    if (std::string running = paddle_version(); !running.empty() && running != OARLOCK_PADDLE_VERSION)
        throw std::runtime_error(folder + ".so was built for Paddle " OARLOCK_PADDLE_VERSION ", and this is " +
                                 running +
                                 "; with this Paddle installed, run oarlock.paddle.repackage(path) on the model");
    std::ifstream file(folder + "/ops.txt");
    std::string line;
    if (!std::getline(file, line))
        fail(OARLOCK_SYSTEM_FAILED,
             "cannot read " + folder + "/ops.txt; the folder must stay beside the library of its name");
    if (!std::count(std::begin(FORMAT_LINES), std::end(FORMAT_LINES), line))
        fail(OARLOCK_BAD_BUNDLE, folder + "/ops.txt is damaged, or from a later release of Oarlock");
    Runtime runtime(folder + "/liboarlock.so");
    if (line != FORMAT_LINES[0])
        for (std::string form : {"SgcT", "DgcT", "CgcT"}) add_operator("oarlock_" + form, form);
    while (std::getline(file, line) && line != "end") {
        std::string_view rest = line, kind = take(rest, ' ');
        if (kind == "op" && !ops.has(rest.substr(0, rest.find(' ')))) load_op(runtime, folder, rest);
        if (kind == "operator") {
            std::string name(take(rest, ' '));
            add_operator(name, rest);
        }
    }
    if (line != "end") fail(OARLOCK_BAD_BUNDLE, folder + "/ops.txt is cut short");
}

}  // namespace shim
