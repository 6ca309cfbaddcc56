// Runs one launch of the kernel that it is linked with, on two threads.
//
// Standard input holds 64-bit words: the grid, the scratch size and the number of arguments, then for each argument
// 0 and its bits, or its size and its bytes. The buffers go to standard output afterwards. Each ends at a page that
// faults.
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 1 << 16, MOST_ARGUMENTS = 64 };

typedef struct Context {
    const uint64_t *arguments;
    uint32_t grid[3], streaming;
    uint64_t (*helpers[4])(const struct Context *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
    void *host;
    uint64_t cache_bytes;
    const uint8_t *zeros, *locks;
} Context;

uint32_t oarlock_run(const Context *, uint64_t begin, uint64_t end, uint8_t *scratch, uint64_t fresh);

static uint64_t arguments[MOST_ARGUMENTS], scratch_bytes, next_program;

static void require(int condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "launcher: %s failed\n", what);
        exit(1);
    }
}

static uint64_t read_word(void) {
    uint64_t word;
    require(fread(&word, sizeof word, 1, stdin) == 1, "reading a word");
    return word;
}

static uint8_t *guarded(uint64_t bytes) {
    uint64_t rounded = (bytes + PAGE - 1) / PAGE * PAGE;
    uint8_t *start = mmap(0, rounded + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && mprotect(start + rounded, PAGE, PROT_NONE) == 0, "mapping");
    return start + rounded - bytes;
}

#define HELPER(name) static uint64_t name(const Context *c, uint64_t a, uint64_t x, uint64_t y, uint64_t z, uint64_t w)

HELPER(unexpected) {
    require(0, "a helper call");
    return 1;
}

HELPER(go_on) { return 0; }

// The two functions of the scalar library that the sample reaches, on f32.
HELPER(math) {
    enum { SIN = 13 << 1, FMOD = 36 << 1 };
    union { uint32_t bits; float value; } first = {x}, second = {y};
    require(a == SIN || a == FMOD, "finding a math function");
    first.value = a == SIN ? sinf(first.value) : fmodf(first.value, second.value);
    return first.bits;
}

static uint8_t zeros[256 << 10];
static Context context = {.arguments = arguments, .zeros = zeros, .helpers = {unexpected, math, unexpected, go_on}};

static void *work(void *unused) {
    uint64_t programs = (uint64_t)context.grid[0] * context.grid[1] * context.grid[2];
    uint8_t *scratch = guarded((scratch_bytes + 4095) / 4096 * 4096);
    uint64_t fresh = 1;
    for (uint64_t program; (program = __atomic_fetch_add(&next_program, 1, __ATOMIC_RELAXED)) < programs; fresh = 0)
        require(oarlock_run(&context, program, program + 1, scratch, fresh) == 0, "a program");
    require(fresh || oarlock_run(&context, 0, 0, scratch, 0) == 0, "the last call");
    return 0;
}

int main(void) {
    uint64_t sizes[MOST_ARGUMENTS];
    for (int axis = 0; axis < 3; axis++) context.grid[axis] = read_word();
    scratch_bytes = read_word();
    uint64_t count = read_word();
    require(count <= MOST_ARGUMENTS, "counting the arguments");
    for (uint64_t i = 0; i < count; i++) {
        sizes[i] = read_word();
        arguments[i] = sizes[i] ? (uint64_t)guarded(sizes[i]) : read_word();
        require(!sizes[i] || fread((void *)arguments[i], sizes[i], 1, stdin) == 1, "reading a buffer");
    }

    pthread_t other;
    require(pthread_create(&other, 0, work, 0) == 0, "starting a thread");
    work(0);
    pthread_join(other, 0);

    for (uint64_t i = 0; i < count; i++)
        if (sizes[i]) fwrite((void *)arguments[i], sizes[i], 1, stdout);
    return 0;
}
