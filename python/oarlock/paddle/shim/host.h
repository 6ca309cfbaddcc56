// What differs between builds of one Paddle version. It is looked up at run time, so that a model that was saved with
// the CPU build runs in a GPU build, and no vendor's headers are needed.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <type_traits>
#include <vector>

#include "failure.h"
#include "phi.h"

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

// Members of `phi::GPUContext`, whose first base is `DeviceContext`, and the thread's current device.
constexpr char GPU_STREAM[] = "_ZNK3phi10GPUContext6streamEv", GPU_WAIT[] = "_ZNK3phi10GPUContext4WaitEv",
               CURRENT_GPU[] = "_ZN3phi8backends3gpu18GetCurrentDeviceIdEv",
               SELECT_GPU[] = "_ZN3phi8backends3gpu11SetDeviceIdEi";

struct Gpu {
    void *(*stream)(const phi::DeviceContext *);
    void (*wait)(const phi::DeviceContext *);
    int (*current)();
    void (*select)(int);
    DLDeviceType type;
};

inline bool is_gpu_build() {
    static const bool found = find_in_paddle(GPU_STREAM);
    return found;
}

inline const Gpu &gpu() {
    static const Gpu found = [] {
        Gpu gpu;
        auto bind = [](auto &function, const char *symbol) {
            function = reinterpret_cast<std::decay_t<decltype(function)>>(find_in_paddle(symbol));
            if (!function) fail(OARLOCK_SYSTEM_FAILED, std::string("this Paddle's GPU support lacks ") + symbol);
        };
        bind(gpu.stream, GPU_STREAM);
        bind(gpu.wait, GPU_WAIT);
        bind(gpu.current, CURRENT_GPU);
        bind(gpu.select, SELECT_GPU);
        // Paddle calls either vendor's device "GPU". Its ROCm build is the one that links HIP.
        Dl_info owner;
        dladdr(reinterpret_cast<void *>(gpu.stream), &owner);
        void *library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        gpu.type = library && dlsym(library, "hipGetDevice") ? kDLROCM : kDLCUDA;
        return gpu;
    }();
    return found;
}

inline bool is_gpu(const phi::Place &place) { return place.GetType() == phi::AllocationType::GPU; }

inline DLDevice device_of(const phi::Place &place) {
    return is_gpu(place) ? DLDevice{gpu().type, place.GetDeviceId()} : DLDevice{kDLCPU, 0};
}

// Paddle's kernels expect their device to be the thread's current one.
class CurrentDevice {
public:
    explicit CurrentDevice(const phi::Place &place) {
        if (!is_gpu(place) || gpu().current() == place.GetDeviceId()) return;
        before = gpu().current();
        gpu().select(place.GetDeviceId());
    }

    ~CurrentDevice() {
        if (before >= 0) gpu().select(before);
    }

private:
    int before = -1;
};

// The stream and allocator that Paddle's own kernels get: a predictor with its own stream sets them for its thread.
// `Tensor::stream` and `paddle::experimental` use one cache for the process instead, which each such predictor
// overwrites, and they take the current device for the tensor's.
inline const phi::DeviceContext &context_of(const phi::Place &place) {
    return *phi::DeviceContextPool::Instance().Get(place);
}

}  // namespace shim
