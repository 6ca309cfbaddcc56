/* Launches kernels with no help from Oarlock. With an argument, it then takes CUPTI as PyTorch's profiler would. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

int cuInit(unsigned), cuCtxSynchronize(void), cuCtxSetCurrent(void *);
int cuptiSubscribe(void **subscriber, void (*callback)(void), void *), stand_in_is_in_use(void);
int stand_in_launch_foreign(void *stream, const char *name, double milliseconds);

static void on_call(void) {}

static void launch(const char *range, const char *kernel) {
    nvtxRangePushA(range);
    stand_in_launch_foreign(NULL, kernel, 2);
    nvtxRangePop();
    cuCtxSynchronize();
}

int main(int count, char **words) {
    void *subscriber;
    cuInit(0);
    cuCtxSetCurrent((void *)1);
    launch("before", "first");
    if (count > 1) printf("%d\n", cuptiSubscribe(&subscriber, on_call, NULL));
    launch("after", "second");
    return 0;
}
