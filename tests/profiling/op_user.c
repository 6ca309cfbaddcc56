/* Calls the op of the group norm example, from the bundle that it is given, inside ranges of its own. */
#include <oarlock.h>
#include <stdio.h>

static float x[64 * 16], y[64 * 16], weight[64];

int main(int count, char **words) {
    int64_t shape[] = {1, 64, 4, 4};
    DLTensor input = {x, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input, weights = input;
    output.data = y;
    weights.data = weight, weights.ndim = 1, weights.shape = shape + 1;
    oarlock_value arguments[] = {oarlock_tensor(&input), oarlock_tensor(&weights)};
    oarlock_bundle *bundle;
    const oarlock_op *op;
    if (count != 2 || oarlock_bundle_open(words[1], &bundle) || oarlock_bundle_op(bundle, NULL, &op)) return 1;

    uint64_t job = oarlock_range_start("job");
    for (int call = 0; call < 2; call++) {
        oarlock_range_push(call ? "warm" : "cold");
        if (oarlock_call(op, arguments, 2, &output, 1, NULL)) return puts(oarlock_last_error()), 1;
        oarlock_range_pop();
    }
    oarlock_mark("done");
    oarlock_range_end(job);
    oarlock_bundle_close(bundle);
    return oarlock_range_pop() != -1;
}
