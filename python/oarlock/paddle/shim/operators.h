// Registers operators with Paddle. Its callbacks carry no data of ours, so they learn everything from the attribute.
#pragma once

#include "barriers.h"
#include "kernels.h"
#include "precision.h"

namespace shim {

using Shapes = std::vector<std::vector<int64_t>>;
using Dtypes = std::vector<phi::DataType>;
using Attributes = std::vector<paddle::any>;
using Names = std::vector<std::string>;

// Paddle asks for shapes without dtypes, and for dtypes without shapes, and an op needs both. So the attribute repeats
// what was inferred when the graph was built, and the kernel settles the sizes that were unknown.
inline std::vector<Output> declared_outputs(const Attributes &attributes) {
    Call call(attribute_of(attributes));
    auto is_typed = [](const Argument &argument) { return argument.dtype != phi::DataType::UNDEFINED; };
    // Dygraph asks only when it has distributed tensors.
    if (call.outputs.empty() && std::none_of(call.arguments.begin(), call.arguments.end(), is_typed))
        fail(OARLOCK_BAD_ARGUMENT, "Oarlock's ops take no distributed tensors");
    return std::move(call.outputs);
}

inline Shapes result_shapes(const Shapes &, const std::vector<Shapes> &, const Attributes &attributes) {
    Shapes shapes;
    for (Output &output : declared_outputs(attributes)) shapes.push_back(std::move(output.shape));
    return shapes;
}

inline Dtypes result_dtypes(const Dtypes &, const std::vector<Dtypes> &, const Attributes &attributes) {
    Dtypes dtypes;
    for (const Output &output : declared_outputs(attributes)) dtypes.push_back(output.dtype);
    return dtypes;
}

inline Names joined(Names first, const Names &second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

inline Names suffixed(Names names, const char *suffix) {
    for (std::string &name : names) name += suffix;
    return names;
}

// The kernels of an op's operator, or of a barrier.
inline std::pair<paddle::KernelFunc, paddle::KernelFunc> kernels_of(std::string_view form) {
    switch (form.at(0)) {
    case 'S':
        return {share, barrier_backward};
    case 'D':
        return {duplicate, barrier_backward};
    case 'C':
        return {commit, barrier_backward};
    default:
        return {forward, backward};
    }
}

// A barrier's form starts with the initial of its kernel. Every form has a letter for each input (`c`, or `g` if it has
// a gradient), followed by `w` if Paddle is to know that it is written, or `u` if `_writes.py` looks after that; a `T`
// for each new result; and then `k` if the backward op reads those, or `x` if nothing is to be kept for a backward op.
// The outputs are the new results, then the written inputs.
//
// If the operator can run in float16, an underscore and the letters of `declare_dtypes` follow.
inline void add_operator(const std::string &name, std::string_view rest) {
    // A name stands for one form and, in a saved model, for one bundle.
    if (paddle::OpMetaInfoMap::Instance().GetMap().count(name)) return;
    std::string_view form = take(rest, '_'), in_half = rest;
    Names inputs, differentiable, results, written;
    std::unordered_map<std::string, std::string> in_place;
    for (char letter : form) {
        if (letter == 'c' || letter == 'g') inputs.push_back("x" + std::to_string(inputs.size()));
        if (letter == 'g') differentiable.push_back(inputs.back());
        if (letter == 'w' || letter == 'u') written.push_back("w" + std::to_string(written.size()));
        if (letter == 'w') in_place[inputs.at(inputs.size() - 1)] = written.back();
        if (letter == 'T') results.push_back("y" + std::to_string(results.size()));
    }
    auto [forward_kernel, backward_kernel] = kernels_of(form);
    auto declare = [&](size_t derivative, Names inputs, Names outputs, paddle::KernelFunc kernel) {
        paddle::OpMetaInfoBuilder builder(std::string(name), derivative);
        return builder.Inputs(std::move(inputs))
            .Outputs(std::move(outputs))
            .Attrs({"call: std::string"})
            .SetKernelFn(kernel);
    };
    // Paddle ends the name of an in-place operator with an underscore.
    if (is_gpu_build())
        declare_precisions(in_place.empty() ? name : name + "_", in_half, results.size() + written.size());
    declare(0, inputs, joined(results, written), forward_kernel)
        .SetInplaceMap(std::move(in_place))
        .SetInferShapeFn(result_shapes)
        .SetInferDtypeFn(result_dtypes);
    if (differentiable.empty()) return;
    Names incoming = suffixed(joined(results, written), "@GRAD"), outgoing = suffixed(differentiable, "@GRAD");
    Names read =
        joined(joined(form.back() == 'x' ? Names() : inputs, incoming), form.back() == 'k' ? results : Names());
    declare(1, read, outgoing, backward_kernel);
    if (form.back() == 'x') return;
    declare(2, joined(read, suffixed(outgoing, "@GRAD")), joined(outgoing, suffixed(incoming, "@NEW")),
            double_backward);
}

}  // namespace shim
