// Paddle's wheel exports its C++ predictor but ships no header for it. This declares what the example calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace paddle {
struct AnalysisConfig {
    AnalysisConfig(const std::string &program, const std::string &parameters);
    ~AnalysisConfig();
    void EnableNewIR(bool enable);

private:
    alignas(16) char more_room_than_it_needs[1 << 16];
};
}  // namespace paddle

namespace paddle_infer {
using Config = paddle::AnalysisConfig;

struct Tensor {
    void Reshape(const std::vector<int> &shape);
    std::vector<int> shape() const;
    template <typename T>
    void CopyFromCpu(const T *data);
    template <typename T>
    void CopyToCpu(T *data) const;
    // Its destructor is not exported, so the few handles of a run are left allocated.
    static void operator delete(void *) {}
};

struct Predictor {
    std::vector<std::string> GetInputNames();
    std::vector<std::string> GetOutputNames();
    std::unique_ptr<Tensor> GetInputHandle(const std::string &name);
    std::unique_ptr<Tensor> GetOutputHandle(const std::string &name);
    bool Run();
};

std::shared_ptr<Predictor> CreatePredictor(const Config &config);
}  // namespace paddle_infer
