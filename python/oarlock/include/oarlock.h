/* Runs the operators of an Oarlock bundle, with no Python. `oarlock config --cflags --libs` gives the flags.
 *
 * Any thread may call any function at any time, except that a bundle must outlive the calls of its ops. No function
 * aborts: a failure returns a status, and `oarlock_last_error` has its message. */
#ifndef OARLOCK_H
#define OARLOCK_H

#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

/* The part of DLPack that calls need, for programs that have no dlpack.h. One that has it elsewhere includes it first. */
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLROCM = 10 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;
typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* In elements; NULL means row-major. */
    uint64_t byte_offset;
} DLTensor;
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define OARLOCK_MAX_RANK 12

/* Later versions may add statuses; anything but OARLOCK_OK is a failure. */
typedef enum {
    OARLOCK_OK = 0,
    OARLOCK_BAD_ARGUMENT = 1, /* A wrong argument, output or setting, or a failed `oarlock.require`. */
    OARLOCK_NOT_COVERED = 2,  /* The bundle has no variant for this call, or no code for this device. */
    OARLOCK_BAD_BUNDLE = 3,   /* The file is damaged, too new, or no bundle. */
    OARLOCK_KERNEL_FAILED = 4,
    OARLOCK_SYSTEM_FAILED = 5, /* A file, memory, a thread or a device was refused. */
    OARLOCK_INTERNAL = 6
} oarlock_status;

/* The message of this thread's last failure. It is valid until the thread's next one. */
const char *oarlock_last_error(void);
const char *oarlock_version(void);

typedef struct oarlock_bundle oarlock_bundle;
typedef struct oarlock_op oarlock_op;

/* A bundle is native code: open only what you would trust as a shared library. */
oarlock_status oarlock_bundle_open(const char *path, oarlock_bundle **bundle);
/* Takes NULL too. */
void oarlock_bundle_close(oarlock_bundle *bundle);
/* `name` may be NULL if the bundle was exported from one op. The op lives as long as the bundle. */
oarlock_status oarlock_bundle_op(const oarlock_bundle *bundle, const char *name, const oarlock_op **op);

typedef enum {
    OARLOCK_DEFAULT = 0, /* The parameter's default, which missing last arguments get too. */
    OARLOCK_NONE = 1,
    OARLOCK_TENSOR = 2,
    OARLOCK_INT = 3,
    OARLOCK_FLOAT = 4,
    OARLOCK_BOOL = 5,
    OARLOCK_STRING = 6,
    OARLOCK_INTS = 7
} oarlock_kind;

/* One argument. They go in the order of the Python function's parameters, keyword-only ones included. */
typedef struct {
    int32_t kind;  /* An oarlock_kind. */
    int32_t count; /* Of OARLOCK_INTS. */
    union {
        const DLTensor *tensor;
        int64_t integer; /* Of OARLOCK_BOOL too. */
        double real;
        const char *string;
        const int64_t *integers;
    } as;
} oarlock_value;

static inline oarlock_value oarlock_none(void) {
    oarlock_value value = {OARLOCK_NONE, 0, {NULL}};
    return value;
}
static inline oarlock_value oarlock_tensor(const DLTensor *tensor) {
    oarlock_value value = {OARLOCK_TENSOR, 0, {tensor}};
    return value;
}
static inline oarlock_value oarlock_int(int64_t integer) {
    oarlock_value value = {OARLOCK_INT, 0, {NULL}};
    value.as.integer = integer;
    return value;
}
static inline oarlock_value oarlock_float(double real) {
    oarlock_value value = {OARLOCK_FLOAT, 0, {NULL}};
    value.as.real = real;
    return value;
}
static inline oarlock_value oarlock_bool(int truth) {
    oarlock_value value = {OARLOCK_BOOL, 0, {NULL}};
    value.as.integer = truth != 0;
    return value;
}
static inline oarlock_value oarlock_string(const char *string) {
    oarlock_value value = {OARLOCK_STRING, 0, {NULL}};
    value.as.string = string;
    return value;
}
static inline oarlock_value oarlock_ints(const int64_t *integers, int32_t count) {
    oarlock_value value = {OARLOCK_INTS, count, {NULL}};
    value.as.integers = integers;
    return value;
}

/* One item of what an op returns. */
typedef struct {
    int32_t ndim;     /* -1 if the item is None. */
    int32_t argument; /* If not -1, the item is that in-place argument itself, and the rest says nothing. */
    DLDataType dtype;
    int64_t shape[OARLOCK_MAX_RANK];
} oarlock_result;

/* Says what a call would return, and sets `*count`; it is an error if that exceeds `capacity`. No data is read. A size
 * of -1 stands for one that is not known yet, in arguments and in results. */
oarlock_status oarlock_infer(const oarlock_op *op, const oarlock_value *arguments, size_t argument_count,
                             oarlock_result *results, size_t capacity, size_t *count);

/* Runs the op. `outputs` has one row-major tensor for each result, apart from all other tensors; its entry for a None
 * or an in-place argument is ignored. On the CPU the work has ended on return, and `stream` is ignored. On a GPU it is
 * queued on `stream`, a CUstream or hipStream_t of the tensors' device. */
oarlock_status oarlock_call(const oarlock_op *op, const oarlock_value *arguments, size_t argument_count,
                            const DLTensor *outputs, size_t output_count, void *stream);

/* Memory on the tensors' device, in the order of the call's stream, as a framework's caching allocator gives it. Any
 * alignment will do, and NULL fails the call. `free` is called once the work that uses the memory has been queued, which on
 * a GPU is before it has run; it may be NULL. Both are called on the caller's thread, before the call returns. */
typedef struct {
    void *(*allocate)(void *state, size_t bytes);
    void (*free)(void *state, void *memory);
    void *state;
} oarlock_allocator;

/* `oarlock_call`, whose temporaries come from `allocator`. With NULL they come from Oarlock's own pool, as there. */
oarlock_status oarlock_call_with_allocator(const oarlock_op *op, const oarlock_value *arguments, size_t argument_count,
                                           const DLTensor *outputs, size_t output_count, void *stream,
                                           const oarlock_allocator *allocator);

/* Sets `*bytes` to the size of a workspace for this very call, with outputs that are aligned to 16 bytes. It may be 0. */
oarlock_status oarlock_workspace_size(const oarlock_op *op, const oarlock_value *arguments, size_t argument_count,
                                      size_t *bytes);

/* `oarlock_call`, whose temporaries lie in `workspace`: memory on the tensors' device that nothing else uses until the
 * call's work has run. Only a call that tunes allocates anything more. */
oarlock_status oarlock_call_with_workspace(const oarlock_op *op, const oarlock_value *arguments, size_t argument_count,
                                           const DLTensor *outputs, size_t output_count, void *stream, void *workspace,
                                           size_t bytes);

/* Sets the threads of later calls, overriding OARLOCK_NUM_THREADS. */
oarlock_status oarlock_set_num_threads(int32_t threads);

/* Lends the host's threads. `parallel_for` must call `task(state)` from 1 to `threads` times, on any threads, and
 * return once all those calls have. NULL takes them back. `host` must stay valid until the calls that use it end. */
typedef void (*oarlock_parallel_for)(void *host, void (*task)(void *state), void *state, int32_t threads);
void oarlock_set_parallel_for(oarlock_parallel_for parallel_for, void *host);

/* Ranges for `oarlock profile`, and for any NVTX or ROCTX tool. Names are UTF-8; NULL is an empty one.
 * A push and its pop return the range's depth on this thread, from 0. A pop without a push returns -1. */
int32_t oarlock_range_push(const char *name);
int32_t oarlock_range_pop(void);
/* A range that need not nest, and that any thread may end. */
uint64_t oarlock_range_start(const char *name);
void oarlock_range_end(uint64_t id);
void oarlock_mark(const char *name);

#ifdef __cplusplus
}
#endif
#endif
