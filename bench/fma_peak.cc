// Prints the f32 operations a second of one core that only multiplies and adds in registers.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kBytes)));

// Enough independent sums to hide the latency, and few enough for sixteen registers.
constexpr int kSums = 12;
constexpr long kTurns = 20'000'000;

int main(int count, char**) {
  Vector sums[kSums], factor = Vector{} + 0.5f * count;
  for (int i = 0; i < kSums; ++i) sums[i] = Vector{} + float(i);
  double best = 0;
  for (int round = 0; round < 15; ++round) {
    auto start = std::chrono::steady_clock::now();
    for (long turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 12
      for (auto& sum : sums) sum = sum * factor + factor;
    }
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, kTurns * kSums * (kBytes / 4) * 2 / seconds.count());
  }
  for (auto& sum : sums) factor += sum;
  std::printf("%g\n", best);
  return factor[0] == 0;
}
