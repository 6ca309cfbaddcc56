// Runs an in-place operator of the shim on a tensor that claims to be on GPU 3, and prints what reaches the runtime.
// It is compiled with the headers of a GPU build, and defines the function that only such a build has.
#include <dlfcn.h>

#include <cstdio>

#include "oarlock.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/tensor_utils.h"

const phi::Place &paddle::Tensor::place() const {
    static const phi::GPUPlace gpu(3);
    return gpu;
}

gpuStream_t paddle::Tensor::stream() const { return reinterpret_cast<gpuStream_t>(0x5000 + place().GetDeviceId()); }

#ifdef PADDLE_WITH_HIP
hipError_t hipGetDevice(int *) { return hipErrorNoDevice; }
#endif

const char *oarlock_last_error() { return ""; }
oarlock_status oarlock_bundle_open(const char *, oarlock_bundle **) { return OARLOCK_INTERNAL; }
oarlock_status oarlock_bundle_op(const oarlock_bundle *, const char *, const oarlock_op **) { return OARLOCK_INTERNAL; }

oarlock_status oarlock_infer(const oarlock_op *, const oarlock_value *, size_t, oarlock_result *, size_t,
                             size_t *count) {
    *count = 0;
    return OARLOCK_OK;
}

oarlock_status oarlock_call(const oarlock_op *, const oarlock_value *arguments, size_t, const DLTensor *, size_t,
                            void *stream) {
    const DLTensor &x = *arguments[0].as.tensor;
    std::printf("device %d:%d, data %p, shape %ldx%ld, stream %p\n", x.device.device_type, x.device.device_id, x.data,
                x.shape[0], x.shape[1], stream);
    return OARLOCK_OK;
}

static paddle::Tensor at(uintptr_t address) {
    return paddle::from_blob(reinterpret_cast<void *>(address), {2, 5}, phi::DataType::FLOAT32, phi::DataLayout::NCHW,
                             phi::CPUPlace());
}

int main(int, char **paths) {
    using Text = const char *;
    void *shim = dlopen(paths[1], RTLD_NOW);
    auto add_op =
        reinterpret_cast<bool (*)(Text, Text, Text, Text, void *, void *, Text)>(dlsym(shim, "oarlock_shim_add_op"));
    auto add_operator = reinterpret_cast<bool (*)(Text, Text)>(dlsym(shim, "oarlock_shim_add_operator"));
    if (!add_op(paths[2], "key", "op", "x", nullptr, nullptr, "") || !add_operator("operator", "cw")) return 1;

    paddle::CustomOpKernelContext context;
    context.EmplaceBackInput(at(0x1000));
    context.EmplaceBackOutput(at(0x2000));
    context.EmplaceBackAttr(std::string("key cw"));
    paddle::OpMetaInfoHelper::GetKernelFn(paddle::OpMetaInfoMap::Instance()["operator"][0])(&context);
    return 0;
}
