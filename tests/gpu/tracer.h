// What a stand-in driver tells the stand-in for its vendor's tracing library.
#pragma once

#include <time.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

struct Work {
    enum Kind { KERNEL, TO_DEVICE, TO_HOST, ON_DEVICE, FILL } kind;
    int device, stream;
    double milliseconds;
    size_t bytes;
    std::string name;
    unsigned grid[3];
};

struct Tracer {
    void (*on_call)(const char *function, bool is_entering);
    void (*on_work)(const Work &);
};

// Makes up times for work that has in truth already run: each stream does one thing after another.
struct Timeline {
    clockid_t clock;
    std::map<int, uint64_t> ends;

    uint64_t now() const {
        timespec time;
        return clock_gettime(clock, &time), time.tv_sec * 1000000000ull + time.tv_nsec;
    }
    std::pair<uint64_t, uint64_t> add(const Work &work) {
        uint64_t start = std::max(now() + 5000, ends[work.stream] + 1000);
        return {start, ends[work.stream] = start + uint64_t(work.milliseconds * 1e6)};
    }
    uint64_t last_end() const {
        uint64_t last = 0;
        for (auto &[stream, end] : ends) last = std::max(last, end);
        return last;
    }
    void wait_until(uint64_t end) const {
        timespec time = {time_t(end / 1000000000), long(end % 1000000000)};
        while (clock_nanosleep(clock, TIMER_ABSTIME, &time, nullptr)) {}
    }
};
