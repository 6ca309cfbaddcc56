// The parts of Paddle's kernel library that the shim calls, from 3.0 to 3.3. They are declared here because their
// headers need oneDNN's, and in a GPU build those of every vendor library.
#pragma once

#include "paddle/common/ddim.h"
#include "paddle/phi/api/include/tensor.h"

#pragma GCC visibility push(default)
namespace phi {

class DenseTensor {
public:
    DenseTensor &Resize(const common::DDim &dims);
    DenseTensor &operator=(const DenseTensor &other);
};

class DeviceContext {
public:
    void *Alloc(TensorBase *tensor, DataType type, size_t bytes, bool pinned, bool fake) const;
};

class DeviceContextPool {
public:
    static DeviceContextPool &Instance();
    DeviceContext *Get(const Place &place);
};

// It keeps the memory of `to` if that is large enough and in `place`.
template <typename Context>
void Copy(const Context &context, const DenseTensor &from, Place place, bool blocking, DenseTensor *to);

// For paddle.profiler. It is weak, so that a build without it loses only the names.
enum class TracerEventType { Operator };
enum class EventRole { kOrdinary };
class RecordEvent {
public:
    __attribute__((weak)) static bool IsEnabled();
    __attribute__((weak)) RecordEvent(const std::string &name, TracerEventType type, uint32_t level, EventRole role);
    __attribute__((weak)) void End();
    ~RecordEvent() { End(); }

private:
    // More room than any release takes.
    void *fields[16];
};

// Weak, as a build may have no oneDNN.
class OneDNNContextThreadLocals {
public:
    struct Body {
        __attribute__((weak)) DataLayout get_cur_paddle_data_layout();
    };
    __attribute__((weak)) static Body &fetch();
};
namespace funcs {
__attribute__((weak)) void TransDataLayoutFromOneDNN(DataLayout from, DataLayout to, const DenseTensor &in,
                                                     DenseTensor *out, Place place, bool always_copy);
}

}  // namespace phi
#pragma GCC visibility pop
