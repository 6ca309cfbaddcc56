// The kernels that all operators share.
#pragma once

#include <cmath>
#include <forward_list>

#include "known.h"
#include "paddle/phi/api/ext/op_meta_info.h"

namespace shim {

using Context = paddle::CustomOpKernelContext;
using Values = std::vector<oarlock_value>;

constexpr int PADDLE_MAX_RANK = phi::DDim::kMaxRank;

// One run of an operator, whose first inputs are the op's tensors.
class Run {
    const std::shared_ptr<Known> known;

public:
    Call &call;
    const Op &op;
    Values arguments;

    explicit Run(Context &context)
        : known(Known::of(context.Attrs())), call(known->call), op(known->op), context(context) {
        described.reserve(context.InputRange().size());
        arguments.reserve(call.arguments.size());
        for (Argument &argument : call.arguments)
            arguments.push_back(argument.is_input() ? bind(argument) : argument.value);
    }

    paddle::Tensor &next_input() { return context.MutableInputAt(inputs_read++); }

    // The value lasts as long as the run.
    oarlock_value pass(const paddle::Tensor &tensor) {
        const paddle::Tensor &plain = in_onednn_order(tensor) ? held.emplace_front(in_plain_order(tensor)) : tensor;
        return oarlock_tensor(&described.emplace_back(describe(plain)));
    }

    oarlock_value pass_zeros(const oarlock_result &like) {
        std::vector<int64_t> sizes(like.shape, like.shape + like.ndim);
        return pass(held.emplace_front(paddle::experimental::full(sizes, 0, paddle_dtype(like.dtype), place())));
    }

    std::vector<oarlock_result> infer(const oarlock_op *which, const Values &values, size_t count) const {
        std::vector<oarlock_result> results(count);
        op.runtime.check(op.runtime.infer(which, values.data(), values.size(), results.data(), count, &count));
        results.resize(count);
        return results;
    }

    // Those of the op itself. To be asked before any further tensor is passed.
    Known::Results results() {
        if (auto last = known->results_for(described)) return last;
        return known->remember(described, infer(op.forward, arguments, call.results.size()));
    }

    // `tensor_for` gives the tensor that is to hold a new result, by the result's index.
    template <typename TensorFor>
    void launch(const oarlock_op *which, const Values &values, const std::vector<oarlock_result> &results,
                TensorFor tensor_for) const {
        std::vector<DLTensor> outputs(results.size());
        for (size_t i = 0; i < results.size(); i++) {
            if (!is_new(results[i])) continue;
            paddle::Tensor &tensor = tensor_for(i);
            allocate(tensor, within_rank(results[i]), place());
            outputs[i] = describe(tensor);
        }
        void *stream = stream_of(context.InputAt(0));
        op.runtime.check(op.runtime.call(which, values.data(), values.size(), outputs.data(), outputs.size(), stream));
    }

    static bool is_new(const oarlock_result &result) { return result.ndim >= 0 && result.argument < 0; }

private:
    Context &context;
    size_t inputs_read = 0;
    std::forward_list<paddle::Tensor> held;
    std::vector<DLTensor> described;

    const phi::Place &place() const { return context.InputAt(0).place(); }

    const oarlock_result &within_rank(const oarlock_result &result) const {
        if (result.ndim > PADDLE_MAX_RANK)
            fail(OARLOCK_BAD_ARGUMENT, op.name + ": a result has too many axes for Paddle");
        return result;
    }

    oarlock_value bind(Argument &argument) {
        paddle::Tensor &input = next_input();
        if (argument.written && in_onednn_order(input)) paddle::AssignTensorImpl(in_plain_order(input), &input);
        oarlock_value value = pass(input);
        if (argument.is_view) {
            DLTensor &view = described.back();
            view.ndim = argument.integers.size() / 2;
            view.shape = argument.integers.data();
            view.strides = view.shape + view.ndim;
        }
        return value;
    }
};

inline void forward(Context *context) {
    Run run(*context);
    auto inferred = run.results();
    const auto &results = *inferred;
    auto agree = [](const oarlock_result &is, const Result &was) {
        return Run::is_new(is) == was.is_new && is.argument == was.argument;
    };
    if (!std::equal(results.begin(), results.end(), run.call.results.begin(), run.call.results.end(), agree))
        fail(OARLOCK_BAD_ARGUMENT,
             run.op.name + " has other results for these sizes than it had when the graph was built");
    size_t outputs = 0;
    auto next_output = [&](size_t) -> paddle::Tensor & { return *context->MutableOutputAt(outputs++); };
    run.launch(run.op.forward, run.arguments, results, next_output);
    for (size_t i = 0, input = 0; i < run.call.arguments.size(); input += run.call.arguments[i++].is_input())
        if (run.call.arguments[i].written)
            paddle::AssignTensorImpl(context->InputAt(input), context->MutableOutputAt(outputs++));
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
    const Op &op = Known::of(context->Attrs())->op;
    const std::string &name = op.name;
    if (!op.backward) fail(OARLOCK_INTERNAL, name + " has no gradient, as it has no backward op");
    Run run(*context);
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
            // A graph does not say whether this one is read after all. If it is, it must not pass for a zero.
            gradient = paddle::experimental::full(input.shape(), NAN, input.dtype(), input.place());
        } else if (!std::equal(result.shape, result.shape + result.ndim, value.shape, value.shape + value.ndim)) {
            refuse(OARLOCK_BAD_ARGUMENT, "a gradient of another shape");
        } else if (gradient.dtype() != input.dtype()) {
            gradient = paddle::experimental::cast(gradient, input.dtype());
        }
        if (argument.is_view) gradient = paddle::experimental::reshape(gradient, input.shape());
        paddle::AssignTensorImpl(gradient, context->MutableOutputAt(outputs++));
    }
}

// Without this, Paddle would take second derivatives for zero.
inline void double_backward(Context *context) {
    fail(OARLOCK_INTERNAL, Known::of(context->Attrs())->op.name + " has no second derivative in Paddle");
}

}  // namespace shim
