// A GPU driver for tests, under cuda.cc and hip.cc. It refuses what a real one would refuse or silently get wrong, and has
// stand_in.py run each launch on the CPU. The host cannot touch its memory, and new memory is full of NaNs.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "tracer.h"

namespace {

// The vendors agree on these.
enum Status { INVALID_VALUE = 1, NOT_STARTED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
              INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719,
              NOT_SUPPORTED = 801, SPOILS_CAPTURE = 900 };

struct Refusal { int status; std::string reason; };

void require(bool condition, int status, const char *reason) {
    if (!condition) throw Refusal{status, reason};
}

struct Device { std::string architecture; int shared_bytes, has_pools, processors; };
struct Stream { int device; bool capturing = false; std::vector<std::function<void()>> graph; std::vector<uint64_t> graph_frees; };
// Until its stream is synchronised, no other may use it.
struct Allocation { size_t bytes; int device; Stream *only_for; };
struct Event { double time = -1; };
struct Pool { int device; };

// What stand_in.py reads in the compiler's own text.
struct Description { char name[256]; int id, threads, shared_bytes, cluster, cooperative, count, sizes[256], is_pointer[256]; };
struct Module { Description kernel; int device, allowed_shared_bytes; };

int (*describe)(const void *image, const char *architecture, Description *);
// Returns the milliseconds to pretend that it took, or a negative number.
double (*execute)(int id, const unsigned *grid, const uint64_t *arguments);

std::recursive_mutex lock;
std::vector<Device> devices;
std::vector<Stream> default_streams;
std::set<Stream *> streams;
std::set<Module *> modules;
std::set<Event *> events;
std::map<uint64_t, Allocation> allocations;
std::map<std::string, long> calls;
struct Failure { long after; int status; };
std::map<std::string, Failure> failures;
Stream *only_stream;
double now;
Tracer tracer = {[](const char *, bool) {}, [](const Work &) {}};
thread_local int current = FIRST_CURRENT, capture_mode;
thread_local std::string reason;

int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

void start() {
    if (devices.empty()) {
        std::istringstream list(getenv(DEVICES_VARIABLE) ? getenv(DEVICES_VARIABLE) : "");
        for (Device it; list >> it.architecture >> it.shared_bytes >> it.has_pools >> it.processors; devices.push_back(it))
            default_streams.push_back({int(devices.size())});
        if (!devices.empty()) START_TOOL;
    }
    require(!devices.empty(), NO_DEVICE, "no device");
}

Device &device_at(int index) {
    require(!devices.empty(), NOT_STARTED, "the driver was not started");
    require(index >= 0 && index < int(devices.size()), INVALID_DEVICE, "no such device");
    return devices[index];
}

Device &current_device() {
    require(current >= 0, INVALID_CONTEXT, "no context is current");
    return device_at(current);
}

template <class T> T *live(std::set<T *> &all, void *handle) {
    require(all.count((T *)handle), INVALID_HANDLE, "no such handle");
    return (T *)handle;
}

template <class T> void destroy(std::set<T *> &all, void *handle) {
    all.erase(live(all, handle));
    delete (T *)handle;
}

template <class T> T *create(std::set<T *> &all, T value) { return *all.insert(new T(value)).first; }

Stream *stream_at(void *handle) {
    current_device();
    Stream *stream = handle ? live(streams, handle) : &default_streams[current];
    require(stream->device == current, INVALID_CONTEXT, "the stream belongs to another context");
    require(!only_stream || stream == only_stream, INVALID_HANDLE, "this is not the caller's stream");
    return stream;
}

void require_no_capture() {
    for (Stream *stream : streams) require(!stream->capturing || capture_mode == 2, SPOILS_CAPTURE, "a graph is being captured");
}

void check_range(uint64_t address, size_t bytes, Stream *stream) {
    auto next = allocations.upper_bound(address);
    require(next != allocations.begin(), ILLEGAL_ADDRESS, "not the device's memory");
    auto &[start, allocation] = *--next;
    require(address + bytes <= start + allocation.bytes, ILLEGAL_ADDRESS, "not the device's memory");
    require(allocation.device == current, ILLEGAL_ADDRESS, "another device's memory");
    require(!allocation.only_for || allocation.only_for == stream, ILLEGAL_ADDRESS, "another stream's memory");
}

void run(const std::function<void()> &work) {
    struct Access {
        void set(int access) { for (auto &[at, it] : allocations) mprotect((void *)at, it.bytes, access); }
        Access() { set(PROT_READ | PROT_WRITE); }
        ~Access() { set(PROT_NONE); }
    } access;
    work();
}

void report(Stream *stream, Work work) {
    static std::map<Stream *, int> ids;
    work.device = stream->device, work.stream = ids.insert({stream, 7 + ids.size()}).first->second;
    tracer.on_work(work);
}

void enqueue(Stream *stream, std::function<void()> work) {
    if (stream->capturing) stream->graph.push_back(work); else run(work);
}

uint64_t allocate(size_t bytes, Stream *stream) {
    require(bytes > 0, INVALID_VALUE, "no bytes");
    void *at = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations[(uint64_t)at] = {bytes, current, stream};
    enqueue(stream ? stream : &default_streams[current], [=] { memset(at, 0xff, bytes); });
    return (uint64_t)at;
}

uint64_t allocate_now(size_t bytes) { return current_device(), require_no_capture(), allocate(bytes, nullptr); }

uint64_t allocate_in_order(size_t bytes, void *pool, void *stream) {
    require(pool && ((Pool *)pool)->device == current, INVALID_VALUE, "another device's pool");
    return allocate(bytes, stream_at(stream));
}

void release(uint64_t address, Stream *stream) {
    require(allocations.count(address), INVALID_VALUE, "no such allocation");
    check_range(address, 0, stream);
    if (stream && stream->capturing) return stream->graph_frees.push_back(address);
    munmap((void *)address, allocations[address].bytes);
    allocations.erase(address);
}

Pool *create_pool(bool is_device_memory, int device) {
    require(is_device_memory, INVALID_VALUE, "wrong properties");
    require(device_at(device).has_pools, NOT_SUPPORTED, "no memory pools");
    return require_no_capture(), new Pool{device};
}

void fill(uint64_t address, int value, size_t bytes, void *handle) {
    check_range(address, bytes, stream_at(handle));
    enqueue(stream_at(handle), [=, stream = stream_at(handle)] {
        memset((void *)address, value, bytes);
        report(stream, {Work::FILL, 0, 0, 0.001, bytes, "fill", {1, 1, 1}});
    });
}

void copy(uint64_t to, bool to_device, uint64_t from, bool from_device, size_t bytes, void *handle) {
    if (to_device) check_range(to, bytes, stream_at(handle));
    if (from_device) check_range(from, bytes, stream_at(handle));
    enqueue(stream_at(handle), [=, stream = stream_at(handle)] {
        memcpy((void *)to, (void *)from, bytes);
        report(stream, {!from_device ? Work::TO_DEVICE : !to_device ? Work::TO_HOST : Work::ON_DEVICE, 0, 0, 0.002, bytes});
    });
}

void synchronize(void *handle) {
    Stream *stream = stream_at(handle);
    require(!stream->capturing, SPOILS_CAPTURE, "a capturing stream cannot be waited for");
    for (auto &[at, it] : allocations) if (it.only_for == stream) it.only_for = nullptr;
}

void record(void *event, void *stream) {
    require(!stream_at(stream)->capturing, SPOILS_CAPTURE, "a graph cannot be timed");
    live(events, event)->time = now;
}

float elapsed(void *start, void *end) {
    require(live(events, start)->time >= 0 && live(events, end)->time >= 0, INVALID_HANDLE, "not recorded");
    return live(events, end)->time - live(events, start)->time;
}

Module *load(const void *image, int allowed_shared_bytes) {
    Module module = {{}, current, allowed_shared_bytes};
    require_no_capture();
    require(describe(image, current_device().architecture.c_str(), &module.kernel), INVALID_IMAGE, "device kernel image is invalid");
    return create(modules, module);
}

Module *function_of(void *module, const char *name) {
    require(!strcmp(live(modules, module)->kernel.name, name), NOT_FOUND, "no such function");
    return (Module *)module;
}

struct Launch { void *function; unsigned grid[3], block[3], shared_bytes; void *stream; void **parameters; unsigned cluster = 1; bool cooperative = false; };

void launch(Launch call) {
    Module *module = live(modules, call.function);
    Description &kernel = module->kernel;
    Stream *stream = stream_at(call.stream);
    require(module->device == current, INVALID_CONTEXT, "the function belongs to another context");
    require(int(call.block[0]) == kernel.threads && call.block[1] == 1 && call.block[2] == 1, INVALID_VALUE, "wrong block size");
    require(int(call.shared_bytes) == kernel.shared_bytes, INVALID_VALUE, "wrong shared memory size");
    require(kernel.shared_bytes <= module->allowed_shared_bytes, INVALID_VALUE, "more shared memory than is allowed");
    require(int(call.cluster) == kernel.cluster && call.grid[0] % call.cluster == 0, INVALID_VALUE, "wrong cluster size");
    require(call.cooperative == kernel.cooperative, INVALID_VALUE, "wrong kind of launch");
    require(call.grid[0] && call.grid[1] && call.grid[2], INVALID_VALUE, "empty grid");
    call.grid[0] /= call.cluster;
    // The real drivers know neither the list's length nor its items' sizes. Oarlock ends it with a null, and gives
    // each item a word, so both show.
    std::vector<uint64_t> arguments;
    for (int i = 0; i < kernel.count; i++) {
        require(call.parameters[i], INVALID_VALUE, "wrong layout: too few parameters");
        if (kernel.sizes[i] == 128) {
            uint64_t *map = (uint64_t *)call.parameters[i];
            check_range(map[0], 0, stream);
            arguments.insert(arguments.end(), map, map + 16);
            continue;
        }
        int64_t word = *(int64_t *)call.parameters[i], beyond = kernel.sizes[i] < 8 ? word >> 8 * kernel.sizes[i] : 0;
        require(beyond == 0 || beyond == -1, INVALID_VALUE, "wrong layout: a parameter is too wide");
        if (kernel.is_pointer[i] && word) check_range(word, 0, stream);
        arguments.push_back(word);
    }
    require(!call.parameters[kernel.count], INVALID_VALUE, "wrong layout: too many parameters");
    enqueue(stream, [=, id = kernel.id, name = std::string(kernel.name)] {
        double time = execute(id, call.grid, arguments.data());
        require(time >= 0, LAUNCH_FAILED, "the kernel failed");
        now += time;
        report(stream, {Work::KERNEL, 0, 0, time, 0, name, {call.grid[0], call.grid[1], call.grid[2]}});
    });
}

int entry(const char *function, const std::function<void()> &body) {
    std::lock_guard<std::recursive_mutex> guard(lock);
    calls[function]++;
    struct Traced {
        Tracer tracer;
        const char *function;
        ~Traced() { tracer.on_call(function, false); }
    } traced{tracer, function};
    tracer.on_call(function, true);
    try {
        auto failure = failures.find(function);
        if (failure != failures.end() && failure->second.after-- == 0) throw Refusal{failure->second.status, "injected"};
        return body(), 0;
    } catch (Refusal &refusal) {
        return reason = refusal.reason, refusal.status;
    }
}

}  // namespace

// The body of a driver's function. Its header gives the signature, so a definition that differs does not compile.
#define DOES(...) { return (RESULT)entry(__func__, [&] { __VA_ARGS__; }); }

extern "C" {
void stand_in_connect(decltype(describe) on_load, decltype(execute) on_launch) { describe = on_load, execute = on_launch; }
const char *stand_in_reason() { return reason.c_str(); }
long stand_in_calls(const char *function) { return calls[function]; }
void stand_in_fail(const char *function, long after, int status) { failures[function] = {after, status}; }
void stand_in_heal() { failures.clear(); }
int stand_in_allocations() { return allocations.size(); }
int stand_in_modules() { return modules.size(); }
int stand_in_events() { return events.size(); }
int stand_in_current() { return current; }
void stand_in_set_current(int device) { current = device; }
int stand_in_capture_mode() { return capture_mode; }
Stream *stand_in_stream(int device) { return create(streams, Stream{device}); }
void stand_in_allow_only(Stream *stream) { only_stream = stream; }
void stand_in_capture(Stream *stream, int on) { entry(on ? "cuStreamBeginCapture_v2" : "cuStreamEndCapture", [&] { stream->capturing = on; }); }
int stand_in_replay(Stream *stream) { return entry("cuGraphLaunch", [&] { for (auto &work : stream->graph) run(work); }); }
void stand_in_forget_graph(Stream *stream) {
    for (uint64_t address : stream->graph_frees) munmap((void *)address, allocations[address].bytes), allocations.erase(address);
    *stream = {stream->device};
}
// For stand-ins of the libraries that trace.
void stand_in_trace(Tracer it) { tracer = it; }
int stand_in_launch_foreign(void *handle, const char *name, double time) {
    return entry("cuLaunchKernel", [&] { report(stream_at(handle), {Work::KERNEL, 0, 0, time, 0, name, {8, 1, 1}}); });
}
// For stand-ins of the libraries that compute.
void stand_in_run(void (*work)(void *), void *state) { run([=] { work(state); }); }
}
