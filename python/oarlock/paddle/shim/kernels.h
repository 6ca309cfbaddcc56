// The kernels that all ops' operators share.
#pragma once

#include <cmath>
#include <utility>

#include "run.h"

namespace shim {

// Whether Paddle's mixed precision has taken up the operator's offer to run in float16; see precision.h.
inline bool is_in_half(const Context &context, const Call &call) {
    size_t input = 0;
    return call.has_half && std::all_of(call.arguments.begin(), call.arguments.end(), [&](const Argument &argument) {
               if (!argument.is_input()) return true;
               phi::DataType dtype = context.InputAt(input++).dtype();
               return argument.dtype != phi::DataType::FLOAT32 || dtype == phi::DataType::FLOAT16;
           });
}

// Whether a graph gets the shapes that it declares, for inputs of the shapes that it was built with. It does not if
// something that the op reads has changed since.
inline bool has_declared_shapes(const Run &run, const std::vector<oarlock_result> &results) {
    auto fits = [](const std::vector<int64_t> &declared, const int64_t *sizes, int32_t ndim) {
        auto same = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
        return std::equal(declared.begin(), declared.end(), sizes, sizes + ndim, same);
    };
    if (run.call.outputs.empty()) return true;
    for (size_t i = 0; i < run.call.arguments.size(); i++) {
        if (!run.call.arguments[i].is_input()) continue;
        const DLTensor &input = *run.arguments[i].as.tensor;
        if (!fits(run.call.arguments[i].shape, input.shape, input.ndim)) return true;
    }
    size_t output = 0;
    return std::all_of(results.begin(), results.end(), [&](const oarlock_result &result) {
        return !Run::is_new(result) || fits(run.call.outputs.at(output++).shape, result.shape, result.ndim);
    });
}

inline void run_forward(Context &context, Run run, bool declared_in_half) {
    auto inferred = run.results();
    const auto &results = *inferred;
    auto agree = [](const oarlock_result &is, const Result &was) {
        return Run::is_new(is) == was.is_new && is.argument == was.argument;
    };
    if (!std::equal(results.begin(), results.end(), run.call.results.begin(), run.call.results.end(), agree))
        fail(OARLOCK_BAD_ARGUMENT,
             run.op.name + " has other results for these sizes than it had when the graph was built");
    if (!has_declared_shapes(run, results))
        fail(OARLOCK_BAD_ARGUMENT, "a value that " + run.op.name +
                                       " reads has changed the shape of its result; build the graph again");
    size_t outputs = 0;
    auto next_output = [&](size_t) -> paddle::Tensor & { return *context.MutableOutputAt(outputs++); };
    run.launch(run.op.forward, run.arguments, results, next_output);
    // The next kernel was chosen for the declared dtype, and would misread any other.
    for (size_t i = 0; i < std::min(outputs, run.call.outputs.size()); i++) {
        paddle::Tensor *output = context.MutableOutputAt(i);
        phi::DataType dtype = declared_in_half ? run.call.outputs[i].dtype_in_half : run.call.outputs[i].dtype;
        if (output->dtype() != dtype) assign(cast(*output, dtype), *output);
    }
    for (size_t i = 0, input = 0; i < run.call.arguments.size(); input += run.call.arguments[i++].is_input()) {
        if (!run.call.arguments[i].written) continue;
        paddle::Tensor &written = context.MutableInputAt(input);
        if (!written.numel() && !written.initialized())  // See `allocate`.
            allocate(written, written.dims(), written.dtype(),
                     written.has_allocation() ? written.place() : phi::CPUPlace());
        assign(written, *context.MutableOutputAt(outputs++));
    }
}

inline void forward(Context *context) {
    auto known = Known::of(context->Attrs());
    bool in_half = is_in_half(*context, known->call);
    if (in_half && !known->refuses_half) {
        try {
            return run_forward(*context, Run(*context, known, Inputs::AS_THEY_COME), true);
        } catch (const common::enforce::EnforceNotMet &) {
            // The bundle may lack float16, or a kernel may not compile for it. The op writes no input, so it can be
            // run again in the dtypes that it was built with.
            oarlock_status status = std::exchange(last_failure.status, OARLOCK_OK);
            if (status != OARLOCK_BAD_ARGUMENT && status != OARLOCK_NOT_COVERED && status != OARLOCK_INTERNAL) throw;
        }
    }
    try {
        run_forward(*context, Run(*context, known), in_half);
    } catch (...) {
        // The results may have changed with something that the op reads. Dygraph then tries again.
        known->forget_results();
        throw;
    }
    known->refuses_half |= in_half;
}

// After the op's tensors, the inputs are the gradients of its new results, and then those results if they are needed.
inline Values backward_arguments(Run &run) {
    auto inferred = run.results();
    const auto &results = *inferred;
    Values gradients(results.size(), oarlock_none()), outputs = gradients, arguments;
    for (size_t i = 0; i < results.size(); i++) {
        if (!Run::is_new(results[i])) continue;
        const paddle::Tensor &gradient = run.next_input();
        // Paddle gives none for a result that the loss does not depend on.
        gradients[i] = gradient.has_allocation() ? run.pass(gradient) : run.pass_zeros(results[i]);
    }
    for (size_t i = 0; i < results.size() && run.op.sources.find('o') != std::string::npos; i++)
        if (Run::is_new(results[i])) outputs[i] = run.pass(run.next_input());
    for (std::string_view sources = run.op.sources; !sources.empty();) {
        std::string_view source = take(sources, ',');
        const Values &from = source[0] == 'a' ? run.arguments : source[0] == 'g' ? gradients : outputs;
        size_t index = number(source.substr(1));
        arguments.push_back(index < from.size() ? from[index] : oarlock_none());
    }
    return arguments;
}

inline void backward(Context *context) {
    auto known = Known::of(context->Attrs());
    const std::string &name = known->op->name;
    if (!known->op->backward) fail(OARLOCK_INTERNAL, name + " has no gradient, as it has no backward op");
    Run run(*context, known);
    Values arguments = backward_arguments(run);
    std::string_view names = run.op.tensor_names;
    size_t count = std::count(names.begin(), names.end(), ',') + 1;
    auto results = run.infer(run.op.backward, arguments, count);
    if (results.size() != count)
        fail(OARLOCK_BAD_ARGUMENT,
             "the backward op of " + name + " must return a gradient or None for each of " + run.op.tensor_names);
    std::vector<paddle::Tensor> gradients(count);
    run.launch(run.op.backward, arguments, results, [&](size_t i) -> paddle::Tensor & { return gradients[i]; });

    size_t parameter = 0, inputs = 0, outputs = 0;
    for (size_t i = 0; i < run.arguments.size(); i++) {
        const Argument &argument = run.call.arguments[i];
        if (!argument.is_input() && argument.letter != OMITTED) continue;
        auto refuse = [&, tensor = take(names, ',')](oarlock_status status, const char *what) {
            fail(status, "the backward op of " + name + " returns " + what + " for `" + std::string(tensor) + "`");
        };
        const oarlock_result &result = results.at(parameter);
        paddle::Tensor &gradient = gradients[parameter++];
        inputs += argument.is_input();
        if (!argument.has_gradient()) continue;
        const paddle::Tensor &input = context->InputAt(inputs - 1);
        const DLTensor &value = *run.arguments[i].as.tensor;
        if (!gradient.defined()) {
            if (argument.letter == NEEDS_GRADIENT) refuse(OARLOCK_INTERNAL, "no gradient");
            // If this one is read after all, a barrier refuses it. Format 1 has none, so it must not pass for a zero.
            gradient = full(input.dims(), NAN, input.dtype(), input.place());
        } else if (!std::equal(result.shape, result.shape + result.ndim, value.shape, value.shape + value.ndim)) {
            refuse(OARLOCK_BAD_ARGUMENT, "a gradient of another shape");
        } else if (gradient.dtype() != input.dtype()) {
            gradient = cast(gradient, input.dtype());
        }
        if (argument.is_view) dense(gradient)->Resize(input.dims());
        assign(gradient, *context->MutableOutputAt(outputs++));
    }
}

// Without this, Paddle would take second derivatives for zero.
inline void double_backward(Context *context) {
    fail(OARLOCK_INTERNAL, Known::of(context->Attrs())->op->name + " has no second derivative in Paddle");
}

}  // namespace shim
