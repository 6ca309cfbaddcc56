// Tells the mixed precision of Paddle's GPU predictor which dtypes an operator takes and returns.
//
// That pass looks an operator's name up among Paddle's kernels. If it finds one, it casts the inputs that the kernel's
// entry lists, and retypes the outputs that it lists as floats. If not, it casts 16-bit inputs to float32, which would
// send a write to a copy, and leaves the outputs' types alone. Nothing ever runs the entry.
#pragma once

#include "tensors.h"

namespace shim {

inline phi::DataType dtype_of_letter(char letter) {
    switch (letter) {
    case 's':
        return phi::DataType::FLOAT32;
    case 'h':
        return phi::DataType::FLOAT16;
    case 'b':
        return phi::DataType::BFLOAT16;
    default:
        return phi::DataType::INT64;  // The pass leaves all other dtypes alone.
    }
}

// `letters` has one for each input that is to be cast, if any are, and then one for each output.
inline void declare_dtypes(const std::string &name, phi::DataType precision, std::string_view letters, size_t outputs) {
    constexpr auto backend = phi::Backend::GPU;
    constexpr auto layout = phi::DataLayout::ALL_LAYOUT;
    phi::Kernel kernel([](phi::KernelContext *) {}, nullptr);
    for (size_t i = 0; i < letters.size(); i++) {
        if (i + outputs < letters.size())
            kernel.mutable_args_def()->AppendInput(backend, layout, dtype_of_letter(letters[i]), typeid(void));
        else
            kernel.mutable_args_def()->AppendOutput(backend, layout, dtype_of_letter(letters[i]), typeid(void));
    }
    phi::KernelFactory::Instance().kernels()[name][phi::KernelKey(backend, layout, precision)] = kernel;
}

// An operator with no letters for float16 gets its inputs as they are, and casts them itself.
inline void declare_precisions(const std::string &name, std::string_view in_half, size_t outputs) {
    std::string untouched(outputs, 'i');
    declare_dtypes(name, phi::DataType::FLOAT16, in_half.empty() ? untouched : in_half, outputs);
    declare_dtypes(name, phi::DataType::BFLOAT16, untouched, outputs);
}

}  // namespace shim
