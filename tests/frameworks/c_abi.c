/* The C ABI's refusals, hooks and memory use, on tests/stored/format-1.oar. It is compiled as C and as C++. */
#include <malloc.h>
#include <oarlock.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__))
#define OK(call) CHECK((call) == OARLOCK_OK)
#define REFUSED(call, status, text) CHECK((call) == (status) && strstr(oarlock_last_error(), text))

static void fail(int line) {
    printf("line %d: %s\n", line, oarlock_last_error());
    exit(1);
}

static oarlock_bundle *bundle;

static const oarlock_op *find(const char *name) {
    const oarlock_op *op;
    OK(oarlock_bundle_op(bundle, name, &op));
    return op;
}

static DLTensor floats(float *data, int32_t ndim, int64_t *shape) {
    DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
    return tensor;
}

static void refusals(const char *not_a_bundle) {
    oarlock_bundle *other;
    const oarlock_op *op;
    REFUSED(oarlock_bundle_open("/no/such.oar", &other), OARLOCK_SYSTEM_FAILED, "cannot read /no/such.oar");
    REFUSED(oarlock_bundle_open(not_a_bundle, &other), OARLOCK_BAD_BUNDLE, "is not an Oarlock bundle");
    REFUSED(oarlock_bundle_open(NULL, &other), OARLOCK_BAD_ARGUMENT, "path is NULL");
    CHECK(other == NULL);
    oarlock_bundle_close(NULL);
    REFUSED(oarlock_bundle_op(bundle, "none", &op), OARLOCK_BAD_ARGUMENT, "has no op \"none\"");
    REFUSED(oarlock_call(NULL, NULL, 0, NULL, 0, NULL), OARLOCK_BAD_ARGUMENT, "op is NULL");
    REFUSED(oarlock_set_num_threads(-1), OARLOCK_BAD_ARGUMENT, "from 1 to 1024");

    op = find("row_sum");
    float data[64] = {0}, sums[2];
    int64_t shape[] = {2, 8}, wide[] = {2, 32}, huge[] = {INT64_MAX, 8}, negative[] = {-2, 8};
    DLTensor x, y;
    oarlock_value argument = oarlock_tensor(&x), two[] = {argument, argument};
#define WITH(change, status, text)                              \
    x = floats(data, 2, shape), y = floats(sums, 1, shape), change; \
    REFUSED(oarlock_call(op, &argument, 1, &y, 1, NULL), status, text)
    WITH(x.shape = wide, OARLOCK_NOT_COVERED, "x.shape[1] is 32");
    WITH(x.dtype.bits = 64, OARLOCK_NOT_COVERED, "x is a 2-D float64 tensor");
    WITH(x.dtype.lanes = 4, OARLOCK_BAD_ARGUMENT, "x has an unknown dtype");
    WITH(x.device.device_type = (DLDeviceType)7, OARLOCK_BAD_ARGUMENT, "x is on an unknown device");
    WITH(y.device.device_type = kDLCUDA, OARLOCK_BAD_ARGUMENT, "output 0 is on cuda:0, but the first tensor on cpu");
    WITH(x.shape = huge, OARLOCK_BAD_ARGUMENT, "x is too large");
    WITH(x.shape = negative, OARLOCK_BAD_ARGUMENT, "x has a negative size");
    WITH(x.shape = NULL, OARLOCK_BAD_ARGUMENT, "x has no shape");
    WITH(x.ndim = 99, OARLOCK_BAD_ARGUMENT, "x has 99 axes");
    WITH(x.data = NULL, OARLOCK_BAD_ARGUMENT, "x has no data");
    WITH(y.shape = &shape[1], OARLOCK_BAD_ARGUMENT, "output 0 must be an aligned, row-major float32 tensor of shape [2]");
    WITH(y.data = data + 15, OARLOCK_BAD_ARGUMENT, "output 0 overlaps x");
    WITH(argument = oarlock_float(1), OARLOCK_BAD_ARGUMENT, "x must be a tensor, not a float");
    WITH(argument = oarlock_tensor(NULL), OARLOCK_BAD_ARGUMENT, "x is NULL");
    WITH(argument.kind = 77, OARLOCK_BAD_ARGUMENT, "x has the unknown kind 77");
    REFUSED(oarlock_call(op, NULL, 0, &y, 1, NULL), OARLOCK_BAD_ARGUMENT, "x is missing");
    REFUSED(oarlock_call(op, two, 2, &y, 1, NULL), OARLOCK_BAD_ARGUMENT, "takes 1 arguments");
    REFUSED(oarlock_call(op, two, 1, NULL, 0, NULL), OARLOCK_BAD_ARGUMENT, "there are 1 results, not 0");
    size_t count = 0;
    REFUSED(oarlock_infer(op, two, 1, NULL, 0, &count), OARLOCK_BAD_ARGUMENT, "more than there is room for");
    CHECK(count == 1);
    x.ndim = 1;
    REFUSED(oarlock_call(find("positive_erfinv"), two, 1, &y, 1, NULL), OARLOCK_KERNEL_FAILED, "must be positive");
}

static void layouts_and_results(void) {
    float data[17], sums[2];
    for (int i = 0; i < 17; i++) data[i] = (float)i;
    int64_t shape[] = {2, 8}, strides[] = {1, 2}, open[] = {-1, 8};
    DLTensor x = floats(data, 2, shape), y = floats(sums, 1, shape);
    x.strides = strides, x.byte_offset = sizeof(float);
    oarlock_value argument = oarlock_tensor(&x);
    OK(oarlock_call(find("row_sum"), &argument, 1, &y, 1, NULL));
    CHECK(sums[0] == 64 && sums[1] == 72);

    oarlock_result results[3];
    size_t count;
    x = floats(NULL, 2, open);
    OK(oarlock_infer(find("row_sum"), &argument, 1, results, 3, &count));
    CHECK(count == 1 && results[0].ndim == 1 && results[0].shape[0] == -1 && results[0].dtype.bits == 32);

    x = floats(data, 1, shape);
    oarlock_value three[] = {argument, argument, argument};
    OK(oarlock_infer(find("multiply_add_backward"), three, 3, results, 3, &count));
    CHECK(count == 3 && results[1].argument == -1 && results[2].ndim == -1);
    OK(oarlock_infer(find("accumulate"), three, 3, results, 3, &count));
    CHECK(count == 2 && results[0].argument == 0);
    DLTensor outputs[2];
    memset(outputs, 0xff, sizeof outputs);
    outputs[1] = y;
    OK(oarlock_call(find("accumulate"), three, 3, outputs, 2, NULL));
    CHECK(data[1] == 2 && sums[1] == 1);
}

typedef struct {
    void (*task)(void *);
    void *state;
} Work;

static void *do_work(void *work) {
    ((Work *)work)->task(((Work *)work)->state);
    return NULL;
}

static void lend_threads(void *calls, void (*task)(void *), void *state, int32_t threads) {
    CHECK(threads == 3);
    Work work = {task, state};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, do_work, &work) == 0);
    task(state);
    pthread_join(thread, NULL);
    ++*(int *)calls;
}

static void lent_threads(void) {
    static float data[1 << 20], squares[1 << 20];
    int64_t size = 1 << 20;
    for (int i = 0; i < size; i++) data[i] = 3;
    DLTensor x = floats(data, 1, &size), y = floats(squares, 1, &size);
    oarlock_value arguments[] = {oarlock_tensor(&x), oarlock_tensor(&x), oarlock_none(), oarlock_int(2)};
    int calls = 0;
    OK(oarlock_set_num_threads(3));
    oarlock_set_parallel_for(lend_threads, &calls);
    OK(oarlock_call(find("multiply_add"), arguments, 4, &y, 1, NULL));
    oarlock_set_parallel_for(NULL, NULL);
    for (int i = 0; i < size; i++) CHECK(squares[i] == 18);
    OK(oarlock_call(find("multiply_add"), arguments, 4, &y, 1, NULL));
    CHECK(calls == 1);
}

static int blocks_taken, blocks_held;

/* An odd address, since any alignment must do. */
static void *take(void *is_full, size_t bytes) {
    return is_full ? NULL : (blocks_taken++, blocks_held++, (char *)malloc(bytes + 1) + 1);
}

static void give_back(void *is_full, void *memory) {
    (void)is_full;
    blocks_held--, free((char *)memory - 1);
}

static void lent_memory(void) {
    float data[] = {1, 3, 10, 30}, weight[] = {1, 5}, out[4] = {0};
    int64_t shape[] = {1, 2, 1, 2};
    DLTensor x = floats(data, 4, shape), w = floats(weight, 1, &shape[1]), y = floats(out, 4, shape);
    oarlock_value arguments[] = {oarlock_tensor(&x), oarlock_tensor(&w), oarlock_none(), oarlock_int(2)};
    const oarlock_op *norm = find("norm");
    oarlock_allocator allocator = {take, give_back, NULL}, full = {take, give_back, &full};
    REFUSED(oarlock_call_with_allocator(norm, arguments, 4, &y, 1, NULL, &full), OARLOCK_SYSTEM_FAILED, "allocator");
    OK(oarlock_call_with_allocator(norm, arguments, 4, &y, 1, NULL, &allocator));
    CHECK(blocks_taken > 0 && blocks_held == 0 && out[3] > 4.99f && out[3] < 5.01f);

    size_t bytes;
    OK(oarlock_workspace_size(norm, arguments, 4, &bytes));
    void *workspace = malloc(bytes);
    out[3] = 0;
    REFUSED(oarlock_call_with_workspace(norm, arguments, 4, &y, 1, NULL, workspace, bytes - 1), OARLOCK_BAD_ARGUMENT, "too small");
    CHECK(out[3] == 0);
    OK(oarlock_call_with_workspace(norm, arguments, 4, &y, 1, NULL, workspace, bytes));
    CHECK(out[3] > 4.99f && out[3] < 5.01f);
    free(workspace);
}

/* With temporaries, tuned kernels and failures, and sizes that keep changing. */
static void memory_stays_flat(long calls) {
    static float data[2 * 64], weight[2], out[2 * 64];
    const oarlock_op *norm = find("norm");
    size_t before = 0;
    for (long call = 0; call < calls + 1000; call++) {
        if (call == 1000) before = mallinfo2().uordblks;
        int64_t shape[] = {1, 2, 1, 1 + call % 64};
        DLTensor x = floats(data, 4, shape), w = floats(weight, 1, &shape[1]), y = floats(out, 4, shape);
        int is_wrong = call % 10 == 0;
        oarlock_value arguments[] = {oarlock_tensor(&x), oarlock_tensor(&w), oarlock_none(), oarlock_int(1 + 2 * is_wrong)};
        CHECK((oarlock_call(norm, arguments, 4, &y, 1, NULL) != OARLOCK_OK) == is_wrong);
    }
    CHECK(mallinfo2().uordblks < before + 16384);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    OK(oarlock_bundle_open(argv[1], &bundle));
    refusals(argv[0]);
    layouts_and_results();
    lent_threads();
    lent_memory();
    memory_stays_flat(atol(argv[2]));
    oarlock_bundle_close(bundle);
    printf("passed with %s\n", oarlock_version());
    return 0;
}
