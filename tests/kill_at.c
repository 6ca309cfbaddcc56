// Preloaded, it kills its process just before the Nth operation on files that follows a call of `kill_at(N)`.
#define _GNU_SOURCE
#include <dlfcn.h>

// The headers of these would also declare the functions below, with other types.
int raise(int);
enum { SIGKILL = 9 };

static long remaining;
static const char *folder;

void kill_at(long operation, const char *within) {
    remaining = operation;
    folder = within;
}

static void count(int counts) {
    if (counts && remaining > 0 && --remaining == 0) raise(SIGKILL);
}

static int is_inside(long path) { return remaining > 0 && __builtin_strstr((const char *)path, folder); }

// On x86-64 and AArch64 these all take their arguments in integer registers.
#define WATCH(name, counts)                                                              \
    long name(long a, long b, long c, long d, long e) {                                  \
        count(counts);                                                                   \
        return ((long (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); \
    }

WATCH(open, is_inside(a))
WATCH(open64, is_inside(a))
WATCH(fopen, is_inside(a))
WATCH(fopen64, is_inside(a))
WATCH(mkdir, is_inside(a))
WATCH(rename, is_inside(a))
WATCH(unlink, is_inside(a))
WATCH(rmdir, is_inside(a))
WATCH(link, is_inside(a))
WATCH(linkat, is_inside(b))
WATCH(symlink, is_inside(b))
WATCH(unlinkat, 1)
WATCH(write, a > 2)
WATCH(fsync, 1)
