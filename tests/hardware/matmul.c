/* Runs the bundles of a TMA matmul and a norm with no Python: on the CPU, and on a stream of this program's own. */
#include <cuda.h>
#include <math.h>
#include <oarlock.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, oarlock_last_error()), exit(1)))
#define OK(call) CHECK((call) == 0)

enum { M = 300, N = 520, K = 136 };
static _Alignas(16) _Float16 a[M][K], b[N][K], c[M][N];
static CUstream stream;

static const oarlock_op *open_op(const char *path) {
    oarlock_bundle *bundle;
    const oarlock_op *op;
    OK(oarlock_bundle_open(path, &bundle) || oarlock_bundle_op(bundle, NULL, &op));
    return op;
}

static void *uploaded(const void *data, size_t bytes) {
    CUdeviceptr at;
    OK(cuMemAlloc(&at, bytes) || cuMemcpyHtoDAsync(at, data, bytes, stream));
    return (void *)at;
}

static void download(void *to, void *from, size_t bytes) {
    OK(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream) || cuStreamSynchronize(stream));
}

static void multiply(const oarlock_op *op, DLDeviceType device) {
    int64_t shapes[3][2] = {{M, K}, {N, K}, {M, N}};
    void *data[] = {a, b, c};
    DLTensor tensors[3];
    for (int i = 0; i < M * N; i++) c[i / N][i % N] = NAN;
    for (int i = 0; i < 3; i++) {
        void *at = device == kDLCPU ? data[i] : uploaded(data[i], 2 * shapes[i][0] * shapes[i][1]);
        tensors[i] = (DLTensor){at, {device, 0}, 2, {kDLFloat, 16, 1}, shapes[i], NULL, 0};
    }
    oarlock_value arguments[] = {oarlock_tensor(&tensors[0]), oarlock_tensor(&tensors[1])};
    OK(oarlock_call(op, arguments, 2, &tensors[2], 1, stream));
    if (device != kDLCPU) download(c, tensors[2].data, sizeof c);
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += (float)a[i / N][k] * (float)b[i % N][k];
        CHECK(sum == (float)c[i / N][i % N]);
    }
}

static void *take(void *held, size_t bytes) {
    CUdeviceptr at;
    return ++*(int *)held, cuMemAllocAsync(&at, bytes, stream) ? NULL : (void *)at;
}

static void give_back(void *held, void *memory) { --*(int *)held, OK(cuMemFreeAsync((CUdeviceptr)memory, stream)); }

/* Its input is 3 and 5 by turns, which it makes -1 and 1. */
static void normalise(const oarlock_op *op, int with_workspace) {
    float x[1280], y[1280];
    int64_t shape[] = {2, 4, 160};
    for (int i = 0; i < 1280; i++) x[i] = 3 + i % 2 * 2;
    DLTensor input = {uploaded(x, sizeof x), {kDLCUDA, 0}, 3, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input;
    output.data = uploaded(x, sizeof x);
    oarlock_value argument = oarlock_tensor(&input);
    int held = 0;
    size_t bytes;
    oarlock_allocator allocator = {take, give_back, &held};
    OK(oarlock_workspace_size(op, &argument, 1, &bytes));
    CHECK(bytes > 0 && bytes <= sizeof x);
    OK(with_workspace ? oarlock_call_with_workspace(op, &argument, 1, &output, 1, stream, uploaded(x, bytes), bytes)
                      : oarlock_call_with_allocator(op, &argument, 1, &output, 1, stream, &allocator));
    download(y, output.data, sizeof y);
    for (int i = 0; i < 1280; i++) CHECK(held == 0 && fabsf(y[i] - (x[i] - 4)) < 1e-4);
}

int main(int count, char **paths) {
    CUcontext context;
    CHECK(count == 3);
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    /* Small integers, whose sums are exact. */
    for (int i = 0; i < M * K; i++) a[i / K][i % K] = rand() % 7 - 3;
    for (int i = 0; i < N * K; i++) b[i / K][i % K] = rand() % 7 - 3;
    const oarlock_op *matmul = open_op(paths[1]), *norm = open_op(paths[2]);
    multiply(matmul, kDLCUDA), multiply(matmul, kDLCPU);
    normalise(norm, 0), normalise(norm, 1);
    puts("right");
}
