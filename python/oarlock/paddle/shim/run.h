// One run of an op's operator: brings its tensors to one device, and calls the runtime there.
#pragma once

#include <exception>
#include <forward_list>
#include <memory>

#include "known.h"

namespace shim {

using Context = paddle::CustomOpKernelContext;
using Values = std::vector<oarlock_value>;

// Lends the runtime memory for its temporaries. Paddle's allocator keeps it in the order of the context's stream.
class Temporaries {
public:
    explicit Temporaries(const phi::Place &place) : place(place) {}

    const oarlock_allocator allocator{take, release, this};
    std::exception_ptr failure;  // It must not cross the runtime's frames.

private:
    const phi::Place &place;
    std::forward_list<paddle::Tensor> blocks;

    static void *take(void *state, size_t bytes) {
        auto &self = *static_cast<Temporaries *>(state);
        try {
            paddle::Tensor block;
            allocate(block, {static_cast<int64_t>(std::max<size_t>(bytes, 1))}, phi::DataType::UINT8, self.place);
            return self.blocks.emplace_front(std::move(block)).data();
        } catch (...) {
            self.failure = std::current_exception();
            return nullptr;
        }
    }

    static void release(void *state, void *memory) {
        static_cast<Temporaries *>(state)->blocks.remove_if([&](auto &block) { return block.data() == memory; });
    }
};

// Paddle's mixed precision may have changed the dtypes that a graph was built with.
enum class Inputs { AS_BUILT, AS_THEY_COME };

// The operator's first inputs are the op's tensors.
class Run {
    const std::shared_ptr<Known> known;

public:
    Call &call;
    const Op &op;
    Values arguments;

    Run(Context &context, std::shared_ptr<Known> known_call, Inputs inputs = Inputs::AS_BUILT)
        : known(std::move(known_call)), call(known->call), op(*known->op), context(context), place(choose_place()) {
        described.reserve(context.InputRange().size());
        arguments.reserve(call.arguments.size());
        for (Argument &argument : call.arguments)
            arguments.push_back(argument.is_input() ? bind(argument, inputs) : argument.value);
    }

    Run(const Run &) = delete;

    paddle::Tensor &next_input() { return context.MutableInputAt(inputs_read++); }

    // The value lasts as long as the run.
    oarlock_value pass(const paddle::Tensor &tensor, phi::DataType dtype = phi::DataType::UNDEFINED) {
        const paddle::Tensor *passed = &tensor;
        if (in_onednn_order(*passed)) passed = &held.emplace_front(in_plain_order(*passed));
        if (must_move(*passed)) {
            passed = &held.emplace_front(copy_on(place, *passed));
            // Only pinned memory is read after the copy has returned, when it may have been freed or filled again.
            if (tensor.place().GetType() != phi::AllocationType::CPU) gpu().wait(&context_of(place));
        }
        if (must_cast(*passed, dtype)) passed = &held.emplace_front(cast(*passed, dtype));
        return oarlock_tensor(&described.emplace_back(describe(*passed, device_of(place))));
    }

    oarlock_value pass_zeros(const oarlock_result &like) {
        return pass(held.emplace_front(full(common::DDim(like.shape, like.ndim), 0, paddle_dtype(like.dtype), place)));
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
        std::unique_ptr<phi::RecordEvent> event;
        if (phi::RecordEvent::IsEnabled && phi::RecordEvent::IsEnabled()) {
            std::string name = "oarlock::" + op.name + (which == op.forward ? "" : " backward");
            event = std::make_unique<phi::RecordEvent>(name, phi::TracerEventType::Operator, 1, phi::EventRole::kOrdinary);
        }
        std::vector<DLTensor> outputs(results.size());
        for (size_t i = 0; i < results.size(); i++) {
            const oarlock_result &result = results[i];
            if (!is_new(result)) continue;
            if (result.ndim > common::DDim::kMaxRank) refuse("a result has too many axes for Paddle");
            paddle::Tensor &tensor = tensor_for(i);
            allocate(tensor, common::DDim(result.shape, result.ndim), paddle_dtype(result.dtype), place);
            outputs[i] = describe(tensor, device_of(place));
        }
        Temporaries temporaries(place);
        void *stream = is_gpu(place) ? gpu().stream(&context_of(place)) : nullptr;
        oarlock_status status = op.runtime.call(which, values.data(), values.size(), outputs.data(), outputs.size(),
                                                stream, is_gpu(place) ? &temporaries.allocator : nullptr);
        if (status != OARLOCK_OK && temporaries.failure) std::rethrow_exception(temporaries.failure);
        op.runtime.check(status);
    }

    static bool is_new(const oarlock_result &result) { return result.ndim >= 0 && result.argument < 0; }

private:
    Context &context;
    const phi::Place place;
    size_t inputs_read = 0;
    std::forward_list<paddle::Tensor> held;
    std::vector<DLTensor> described;

    [[noreturn]] void refuse(const std::string &why) const { fail(OARLOCK_BAD_ARGUMENT, op.name + ": " + why); }

    // A copy would lose a write, and would hold only the first element of a strided view.
    static bool stays_put(const Argument &argument) {
        return argument.written || (argument.is_view && !argument.integers.empty());
    }

    // As for Paddle's own operators, a GPU comes first, and pinned memory stands for the current one.
    phi::Place choose_place() const {
        phi::Place chosen = phi::CPUPlace();
        bool any_pinned = false, any_staying = false;
        size_t input = 0;
        for (const Argument &argument : call.arguments) {
            if (!argument.is_input()) continue;
            const paddle::Tensor &tensor = context.InputAt(input++);
            if (!tensor.is_dense_tensor()) refuse("it takes dense tensors only, not sparse or distributed ones");
            if (!tensor.has_allocation()) {
                if (tensor.numel()) refuse("a tensor has no memory; it is not initialised yet, or was cleared");
                continue;
            }
            const phi::Place &own = tensor.place();
            any_staying |= stays_put(argument);
            if (is_gpu(own)) {
                if (is_gpu(chosen) && own != chosen)
                    refuse("its tensors are on " + chosen.DebugString() + " and on " + own.DebugString());
                chosen = own;
            } else if (own.GetType() == phi::AllocationType::GPUPINNED) {
                any_pinned = true;
            } else if (own.GetType() != phi::AllocationType::CPU) {
                fail(OARLOCK_NOT_COVERED, "Oarlock's ops do not run on " + own.DebugString());
            }
        }
        return !is_gpu(chosen) && any_pinned && !any_staying ? phi::GPUPlace(gpu().current()) : chosen;
    }

    bool must_move(const paddle::Tensor &tensor) const {
        return is_gpu(place) && tensor.numel() && tensor.place() != place;
    }

    static bool must_cast(const paddle::Tensor &tensor, phi::DataType dtype) {
        auto is_mixed = [](phi::DataType type) {
            return type == phi::DataType::FLOAT32 || type == phi::DataType::FLOAT16 || type == phi::DataType::BFLOAT16;
        };
        return is_mixed(dtype) && tensor.dtype() != dtype && is_mixed(tensor.dtype());
    }

    oarlock_value bind(Argument &argument, Inputs inputs) {
        paddle::Tensor &input = next_input();
        phi::DataType dtype = inputs == Inputs::AS_BUILT ? argument.dtype : phi::DataType::UNDEFINED;
        if (stays_put(argument) && must_move(input))
            refuse("a tensor that it writes, or takes with its strides, is on " + input.place().DebugString() +
                   " and others are on a GPU; move it there first, with .cuda()");
        if (argument.written && must_cast(input, dtype))
            refuse("Paddle's mixed precision has cast a tensor that it writes, so the write would be lost; save the "
                   "model again with this release of Oarlock, or run it in the precision that it was saved in");
        if (argument.written && in_onednn_order(input)) assign(in_plain_order(input), input);
        if (argument.written) require_contiguous(input);
        oarlock_value value = pass(input, dtype);
        if (argument.is_view) {
            DLTensor &view = described.back();
            view.ndim = argument.integers.size() / 2;
            view.shape = argument.integers.data();
            view.strides = view.shape + view.ndim;
        }
        return value;
    }
};

}  // namespace shim
