/* Times warm calls of norm.oar through the C ABI, on tensors so small that the kernels take next to nothing. */
#include <oarlock.h>
#include <stdio.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

int main(int argc, char **argv) {
    float x[4] = {1, 2, 3, 4}, weight[1] = {1}, y[4];
    int64_t shape[] = {1, 1, 2, 2};
    DLTensor input = {x, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLTensor scale = {weight, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input;
    output.data = y;
    oarlock_value arguments[] = {oarlock_tensor(&input), oarlock_tensor(&scale), oarlock_none(), oarlock_int(1)};
    oarlock_bundle *bundle;
    const oarlock_op *norm;
    int failed = argc != 2 || oarlock_bundle_open(argv[1], &bundle) || oarlock_bundle_op(bundle, NULL, &norm);
    for (int turn = 0; turn < 201 && !failed; turn++) {
        double start = now();
        for (int call = 0; call < 1000; call++) failed |= oarlock_call(norm, arguments, 4, &output, 1, NULL);
        printf("%f\n", (now() - start) / 1000);
    }
    fputs(oarlock_last_error(), stderr);
    return failed;
}
