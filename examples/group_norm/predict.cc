// Runs a model that `oarlock.paddle.save` wrote, with Paddle Inference's C++ library and no Python.
//
//     predict folder/model N C H W <images.f32 >result.f32
#include <dlfcn.h>

#include <cstdio>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "paddle_inference_api.h"

static std::vector<float> floats(const std::vector<int> &shape) {
    return std::vector<float>(std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>()));
}

static int fail(const char *message) {
    std::fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int count, char **words) {
    if (count < 3) return fail("usage: predict folder/model SIZE... <input.f32 >output.f32");
    std::string model = words[1];
    std::vector<int> shape;
    for (int i = 2; i < count; i++) shape.push_back(std::stoi(words[i]));
    std::vector<float> input = floats(shape);
    if (std::fread(input.data(), sizeof(float), input.size(), stdin) != input.size())
        return fail("the input is too short");

    // Open every package before the first predictor is made, since only that one registers new operators.
    if (!dlopen((model + "_package.so").c_str(), RTLD_NOW)) return fail(dlerror());
    paddle_infer::Config config(model + ".json", model + ".pdiparams");
    config.EnableNewIR(true);
    auto predictor = paddle_infer::CreatePredictor(config);

    auto in = predictor->GetInputHandle(predictor->GetInputNames()[0]);
    in->Reshape(shape);
    in->CopyFromCpu(input.data());
    if (!predictor->Run()) return fail("the model failed");
    auto out = predictor->GetOutputHandle(predictor->GetOutputNames()[0]);
    std::vector<float> output = floats(out->shape());
    out->CopyToCpu(output.data());
    return std::fwrite(output.data(), sizeof(float), output.size(), stdout) == output.size() ? 0 : fail("cannot write");
}
