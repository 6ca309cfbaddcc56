/* Runs a bundle's group norm on three shapes, first on one thread and then on four at once, and checks the results.
 *
 *   python export.py norm.oar
 *   cc norm.c $(oarlock config --cflags --libs) -lm -pthread -o norm
 *   ./norm norm.oar
 */
#include <math.h>
#include <oarlock.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { GROUPS = 8, THREADS = 4 };
static const double EPS = 1e-5;

static void check(oarlock_status status) {
    if (status != OARLOCK_OK) {
        fprintf(stderr, "%s\n", oarlock_last_error());
        exit(1);
    }
}

static size_t elements(const DLTensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

static DLTensor new_floats(int32_t ndim, int64_t *shape) {
    DLTensor tensor = {NULL, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
    tensor.data = malloc(elements(&tensor) * sizeof(float));
    return tensor;
}

static void fill(DLTensor *tensor) {
    for (size_t i = 0; i < elements(tensor); i++) ((float *)tensor->data)[i] = (float)sin((double)i * 0.7 + 1);
}

/* Against the definition, in doubles. A NaN gives a NaN. */
static double largest_error(const DLTensor *input, const float *weight, const float *y) {
    const float *x = input->data;
    size_t channels = (size_t)input->shape[1], pixels = (size_t)(input->shape[2] * input->shape[3]);
    size_t size = channels / GROUPS * pixels;
    double largest = 0;
    for (size_t first = 0; first < elements(input); first += size) {
        double mean = 0, variance = 0;
        for (size_t i = first; i < first + size; i++) mean += x[i] / (double)size;
        for (size_t i = first; i < first + size; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)size;
        for (size_t i = first; i < first + size; i++) {
            double error = fabs(y[i] - (x[i] - mean) / sqrt(variance + EPS) * weight[i / pixels % channels]);
            if (isnan(error) || error > largest) largest = error;
        }
    }
    return largest;
}

static void *run_shapes(void *norm) {
    int64_t shapes[3][4] = {{2, 64, 16, 16}, {1, 24, 70, 61}, {3, 8, 5, 1}};
    for (int index = 0; index < 3; index++) {
        int64_t *shape = shapes[index];
        DLTensor x = new_floats(4, shape), weight = new_floats(1, &shape[1]);
        fill(&x);
        fill(&weight);

        /* norm(x, weight, bias=None, *, groups=32, eps=1e-5), with the last left to its default. */
        oarlock_value arguments[] = {oarlock_tensor(&x), oarlock_tensor(&weight), oarlock_none(), oarlock_int(GROUPS)};
        oarlock_result result;
        size_t count;
        check(oarlock_infer(norm, arguments, 4, &result, 1, &count));
        DLTensor y = new_floats(result.ndim, result.shape);
        check(oarlock_call(norm, arguments, 4, &y, count, NULL));

        double error = largest_error(&x, weight.data, y.data);
        printf("%dx%dx%dx%d: largest error %.1e\n", (int)shape[0], (int)shape[1], (int)shape[2], (int)shape[3], error);
        if (!(error < 1e-4)) exit(1);
        free(x.data);
        free(weight.data);
        free(y.data);
    }
    return NULL;
}

int main(int argc, char **argv) {
    oarlock_bundle *bundle;
    const oarlock_op *norm;
    check(oarlock_bundle_open(argc > 1 ? argv[1] : "norm.oar", &bundle));
    check(oarlock_bundle_op(bundle, "norm", &norm));

    run_shapes((void *)norm);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, run_shapes, (void *)norm) != 0) return 1;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    oarlock_bundle_close(bundle);
    return 0;
}
