// Plays the parts of Paddle's GPU build and of the runtime, runs operators of the shim, and prints what reaches those.
// It defines the functions that only such a build has. Device memory is the host's, so results can be read.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <thread>

#include "oarlock.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"

constexpr size_t MOST_BYTES = 1 << 20;

// That of one predictor on one device.
class Context : public phi::DeviceContext, phi::Allocator {
public:
    const uintptr_t stream;

    Context(phi::Place place, uintptr_t stream) : stream(stream), place(place) { SetAllocator(this); }

    const phi::Place &GetPlace() const override { return place; }

    AllocationPtr Allocate(size_t bytes) override {
        if (bytes > MOST_BYTES) throw std::runtime_error("Paddle is out of memory");
        std::printf("allocate %zu on %lx\n", bytes, stream);
        return {new phi::Allocation(malloc(bytes), bytes, place), [](phi::Allocation *block) {
                    if (block->size() == 1000) std::printf("free 1000\n");
                    free(block->ptr());
                    delete block;
                }};
    }

private:
    phi::Place place;
};

static uintptr_t stream_of(const void *context) { return static_cast<const Context *>(context)->stream; }

static thread_local int current_device = 1;

// Their headers need those of every vendor library, so test_gpu_build.py compares the declarations as text.
namespace phi {
namespace backends::gpu {
int GetCurrentDeviceId() { return current_device; }
void SetDeviceId(int device) { current_device = device; }
}  // namespace backends::gpu

class GPUContext {
    void *stream() const;
    void Wait() const;
};
void *GPUContext::stream() const { return reinterpret_cast<void *>(stream_of(this)); }
void GPUContext::Wait() const { std::printf("wait on %lx\n", stream_of(this)); }

template <typename Context>
void Copy(const Context &context, const DenseTensor &from, Place, bool, DenseTensor *to) {
    std::printf("copy on %lx\n", stream_of(&context));
    std::memcpy(to->data(), from.data(), from.numel() * SizeOf(from.dtype()));
}
template void Copy(const DeviceContext &, const DenseTensor &, Place, bool, DenseTensor *);
}  // namespace phi

#ifdef FOR_ROCM
extern "C" void hipGetDevice() {}
#endif

// The runtime's one op adds two numbers, into the first or into a result. It takes as many bytes as its attribute says.
const char *oarlock_last_error() { return "the runtime failed"; }
oarlock_status oarlock_bundle_open(const char *, oarlock_bundle **) { return OARLOCK_INTERNAL; }
oarlock_status oarlock_bundle_op(const oarlock_bundle *, const char *, const oarlock_op **) { return OARLOCK_INTERNAL; }

oarlock_status oarlock_infer(const oarlock_op *, const oarlock_value *, size_t, oarlock_result *results,
                             size_t capacity, size_t *count) {
    if ((*count = capacity)) results[0] = {1, -1, {kDLFloat, 32, 1}, {1}};
    return OARLOCK_OK;
}

oarlock_status oarlock_call_with_allocator(const oarlock_op *, const oarlock_value *arguments, size_t,
                                           const DLTensor *outputs, size_t count, void *stream,
                                           const oarlock_allocator *allocator) {
    const DLTensor &x = *arguments[0].as.tensor, &y = *arguments[1].as.tensor, &sum = count ? outputs[0] : x;
    size_t bytes = arguments[2].as.integer;
    void *temporary = bytes ? allocator->allocate(allocator->state, bytes) : nullptr;
    if (bytes && !temporary) return OARLOCK_SYSTEM_FAILED;
    *static_cast<float *>(sum.data) = *static_cast<float *>(x.data) + *static_cast<float *>(y.data);
    std::printf("%g on %lx, devices", *static_cast<float *>(sum.data), reinterpret_cast<uintptr_t>(stream));
    for (const DLTensor *tensor : {&x, &y, &sum})
        std::printf(" %d:%d", tensor->device.device_type, tensor->device.device_id);
    std::printf("\n");
    if (bytes) allocator->free(allocator->state, temporary);
    return OARLOCK_OK;
}

static paddle::Tensor number(float value, const phi::Place &place) {
    auto memory = std::make_shared<phi::Allocation>(new float(value), sizeof value, place);
    phi::DenseTensorMeta meta(phi::DataType::FLOAT32, {1});
    return paddle::Tensor(std::make_shared<phi::DenseTensor>(memory, meta));
}

static void add(const char *title, const char *form, const char *words, phi::Place first, phi::Place second) {
    std::printf("== %s\n", title);
    paddle::CustomOpKernelContext context;
    context.EmplaceBackInput(number(2, first));
    context.EmplaceBackInput(number(3, second));
    context.EmplaceBackOutput(paddle::Tensor(std::make_shared<phi::DenseTensor>()));
    context.EmplaceBackAttr(std::string("key ") + words);
    try {
        paddle::OpMetaInfoHelper::GetKernelFn(paddle::OpMetaInfoMap::Instance()[form][0])(&context);
        std::printf("gives %s\n", context.MutableOutputAt(0)->place().DebugString().c_str());
    } catch (const std::exception &error) {
        std::string text = error.what();
        std::printf("%s\n", text.substr(0, text.find(" (at ")).c_str());
    }
}

// As `AnalysisPredictor` does around each run.
static void use_streams_from(uintptr_t first) {
    auto *contexts = new std::map<phi::Place, std::shared_future<std::unique_ptr<phi::DeviceContext>>>;
    auto make = [](phi::Place place, uintptr_t stream) -> std::unique_ptr<phi::DeviceContext> {
        return std::make_unique<Context>(place, stream);
    };
    for (int device : {1, 3})
        contexts->emplace(phi::GPUPlace(device),
                          std::async(std::launch::deferred, make, phi::GPUPlace(device), first + device));
    phi::DeviceContextPool::SetDeviceContexts(contexts);
}

extern "C" int play(const char *shim_path, const char *own_path) {
    using Text = const char *;
    void *shim = dlopen(shim_path, RTLD_NOW);
    auto add_op =
        reinterpret_cast<bool (*)(Text, Text, Text, Text, void *, void *, Text)>(dlsym(shim, "oarlock_shim_add_op"));
    auto add_operator = reinterpret_cast<bool (*)(Text, Text)>(dlsym(shim, "oarlock_shim_add_operator"));
    if (!add_op(own_path, "key", "add", "x,y", nullptr, nullptr, "")) return 1;
    if (!add_operator("ccT", "ccT") || !add_operator("cwc", "cwc")) return 1;

    phi::Place gpu = phi::GPUPlace(3), cpu = phi::CPUPlace(), pinned = phi::GPUPinnedPlace();
    use_streams_from(0xa0);
    add("not the current device", "ccT", "c c i1000 T", gpu, gpu);
    std::thread([&] {
        use_streams_from(0xb0);
        add("another predictor", "ccT", "c c i1000 T", gpu, gpu);
    }).join();
    add("the first again, in place", "cwc", "cw c i0", gpu, gpu);
    add("pinned first", "ccT", "c c i0 T", pinned, gpu);
    add("only pinned", "ccT", "c c i0 T", pinned, cpu);
    add("written and pinned", "cwc", "cw c i0", pinned, pinned);
    add("written and elsewhere", "cwc", "cw c i0", pinned, gpu);
    add("two devices", "ccT", "c c i0 T", gpu, phi::GPUPlace(1));
    add("no memory", "ccT", "c c i9999999 T", gpu, gpu);
    return std::fflush(stdout);
}
