// What differs between builds of one Paddle version. It is looked up at run time, so that a model that was saved with
// the CPU build runs in a GPU build, and no vendor's headers are needed.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <type_traits>
#include <vector>

#include "failure.h"
#include "paddle/phi/api/include/tensor.h"

namespace shim {

// Python loads Paddle's libraries privately, so each has to be asked.
inline void *find_in_paddle(const char *symbol) {
    std::vector<std::string> paths;
    auto collect = [](dl_phdr_info *library, size_t, void *paths) {
        std::string path = library->dlpi_name, name = path.substr(path.rfind('/') + 1);
        if (name.rfind("libpaddle", 0) == 0 || name.rfind("libphi", 0) == 0)
            static_cast<std::vector<std::string> *>(paths)->push_back(path);
        return 0;
    };
    dl_iterate_phdr(collect, &paths);
    void *found = dlsym(RTLD_DEFAULT, symbol);
    for (size_t i = 0; i < paths.size() && !found; i++) {
        if (void *library = dlopen(paths[i].c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
            found = dlsym(library, symbol);
            dlclose(library);
        }
    }
    return found;
}

// Empty if Paddle does not say.
inline std::string paddle_version() {
    auto describe = reinterpret_cast<std::string (*)()>(find_in_paddle("_ZN6paddle11get_versionB5cxx11Ev"));
    std::string text = describe ? describe() : "", label = "version: ";
    return text.rfind(label, 0) == 0 ? text.substr(label.size(), text.find('\n') - label.size()) : "";
}

#if defined(PADDLE_WITH_CUDA) || defined(PADDLE_WITH_HIP)
static_assert(std::is_same_v<decltype(&paddle::Tensor::stream), gpuStream_t (paddle::Tensor::*)() const>);
static_assert(std::is_pointer_v<gpuStream_t>);
#endif

struct Gpu {
    void *(*stream)(const paddle::Tensor *);
    DLDeviceType type;
};

inline const Gpu &gpu() {
    static const Gpu found = [] {
        void *stream = find_in_paddle("_ZNK6paddle6Tensor6streamEv");
        Dl_info owner;
        if (!stream || !dladdr(stream, &owner)) fail(OARLOCK_SYSTEM_FAILED, "this Paddle has no GPU streams");
        // Paddle calls either vendor's device "GPU". Its ROCm build is the one that links HIP.
        void *library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        bool rocm = library && dlsym(library, "hipGetDevice");
        return Gpu{reinterpret_cast<decltype(Gpu::stream)>(stream), rocm ? kDLROCM : kDLCUDA};
    }();
    return found;
}

inline DLDevice device_of(const phi::Place &place) {
    switch (place.GetType()) {
    case phi::AllocationType::CPU:
    case phi::AllocationType::GPUPINNED:
        return {kDLCPU, 0};
    case phi::AllocationType::GPU:
        return {gpu().type, place.GetDeviceId()};
    default:
        fail(OARLOCK_NOT_COVERED, "Oarlock's ops do not run on " + place.DebugString());
    }
}

inline void *stream_of(const paddle::Tensor &tensor) {
    return tensor.place().GetType() == phi::AllocationType::GPU ? gpu().stream(&tensor) : nullptr;
}

}  // namespace shim
