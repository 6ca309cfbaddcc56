// Kernels written against the ABI by hand. The first argument picks one.
#include <stdint.h>
#include <string.h>

typedef struct Context {
    const uint64_t *arguments;
    uint32_t grid[3], streaming;
    uint64_t (*helpers[4])(const struct Context *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
} Context;

enum { REPORT, MATH, CLOCK, WAIT };
enum { WHILE_WORKING, BOUNDED };
enum { COUNT, MEET, FAIL, COPY };

static const uint64_t primes[] = {2, 3, 5, 7, 11, 13, 17, 19};

uint32_t oarlock_run(const Context *context, uint64_t begin, uint64_t end, uint8_t *scratch, uint64_t fresh) {
    uint64_t *data = (uint64_t *)context->arguments[1];
    for (uint64_t program = begin; program < end; program++) {
        switch (context->arguments[0]) {
        case COUNT:
            __atomic_fetch_add(&data[program], 1, __ATOMIC_RELAXED);
            break;
        case MEET: {
            // Waits for data[1] programs to arrive, and counts in data[2] those that gave up.
            uint64_t deadline = context->helpers[CLOCK](context, 0, 0, 0, 0, 0) + 20000000000;
            __atomic_fetch_add(&data[0], 1, __ATOMIC_SEQ_CST);
            for (uint64_t iteration = 1; __atomic_load_n(&data[0], __ATOMIC_SEQ_CST) < data[1]; iteration++) {
                if (context->helpers[WAIT](context, BOUNDED, iteration, 0, 0, 0)) return 1;
                if (context->helpers[CLOCK](context, 0, 0, 0, 0, 0) > deadline) {
                    data[2]++;
                    break;
                }
            }
            break;
        }
        case FAIL:
            // Program data[0] fails, and program 0 waits to hear of it.
            if (program == data[0]) return context->helpers[REPORT](context, 0, program, 11, 0, 0);
            while (program == 0)
                if (context->helpers[WAIT](context, 0, 0, 0, 0, 0)) return 1;
            break;
        case COPY:
            memcpy(scratch, primes, data[0]);
            memmove(data, scratch, data[0]);
            break;
        }
    }
    return 0;
}
