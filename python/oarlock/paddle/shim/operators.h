// Registers operators with Paddle. Its callbacks carry no data of ours, so they learn everything from the attribute.
#pragma once

#include "kernels.h"

namespace shim {

using Shapes = std::vector<std::vector<int64_t>>;
using Dtypes = std::vector<phi::DataType>;
using Attributes = std::vector<paddle::any>;
using Names = std::vector<std::string>;

// Paddle asks for shapes without dtypes, and for dtypes without shapes, and an op needs both. So these two repeat what
// was inferred when the graph was built, and the kernel settles the sizes that were unknown.
inline Shapes result_shapes(const Shapes &, const std::vector<Shapes> &, const Attributes &attributes) {
    Shapes shapes;
    for (Result result : Call(attribute_of(attributes)).results)
        if (result.is_new) shapes.push_back(numbers(result.type.substr(result.type.find(':') + 1)));
    return shapes;
}

inline Dtypes result_dtypes(const Dtypes &, const std::vector<Dtypes> &, const Attributes &attributes) {
    Dtypes dtypes;
    for (Result result : Call(attribute_of(attributes)).results) {
        std::string_view name = take(result.type, ':');
        if (result.is_new) dtypes.push_back(find_dtype([&](const Dtype &d) { return d.name == name; }).paddle);
    }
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

// `form` has a letter for each input (`c`, or `g` if it has a gradient), followed by `w` if it is written; a `T` for
// each new result; and last `k` if the backward op reads those, or `x` if nothing is to be kept for a backward op. The
// outputs are the new results, then the written inputs.
inline void add_operator(const std::string &name, std::string_view form) {
    // A name stands for one form and, in a saved model, for one bundle.
    if (paddle::OpMetaInfoMap::Instance().GetMap().count(name)) return;
    Names inputs, differentiable, results, written;
    std::unordered_map<std::string, std::string> in_place;
    for (char letter : form) {
        if (letter == 'c' || letter == 'g') inputs.push_back("x" + std::to_string(inputs.size()));
        if (letter == 'g') differentiable.push_back(inputs.back());
        if (letter == 'w')
            in_place[inputs.at(inputs.size() - 1)] = written.emplace_back("w" + std::to_string(written.size()));
        if (letter == 'T') results.push_back("y" + std::to_string(results.size()));
    }
    auto declare = [&](size_t derivative, Names inputs, Names outputs, paddle::KernelFunc kernel) {
        paddle::OpMetaInfoBuilder builder(std::string(name), derivative);
        return builder.Inputs(std::move(inputs))
            .Outputs(std::move(outputs))
            .Attrs({"call: std::string"})
            .SetKernelFn(kernel);
    };
    declare(0, inputs, joined(results, written), forward)
        .SetInplaceMap(std::move(in_place))
        .SetInferShapeFn(result_shapes)
        .SetInferDtypeFn(result_dtypes);
    if (differentiable.empty()) return;
    Names incoming = suffixed(joined(results, written), "@GRAD"), outgoing = suffixed(differentiable, "@GRAD");
    Names read =
        joined(joined(form.back() == 'x' ? Names() : inputs, incoming), form.back() == 'k' ? results : Names());
    declare(1, read, outgoing, backward);
    if (form.back() == 'x') return;
    declare(2, joined(read, suffixed(outgoing, "@GRAD")), joined(outgoing, suffixed(incoming, "@NEW")),
            double_backward);
}

}  // namespace shim
