#include <oarlock.h>

/* Calls the bundle's op on GPU tensors of 2 x 4 x 160 floats. Returns the error, if any. */
const char *call(const char *path, int is_hip, int device, void *x, void *y, void *stream) {
    int64_t shape[] = {2, 4, 160};
    DLTensor input = {x, {is_hip ? kDLROCM : kDLCUDA, device}, 3, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input;
    oarlock_value argument = oarlock_tensor(&input);
    oarlock_bundle *bundle = NULL;
    const oarlock_op *op;
    output.data = y;
    int failed = oarlock_bundle_open(path, &bundle) || oarlock_bundle_op(bundle, NULL, &op) ||
                 oarlock_call(op, &argument, 1, &output, 1, stream);
    oarlock_bundle_close(bundle);
    return failed ? oarlock_last_error() : NULL;
}
