// What a thread remembers of each attribute that it has met, so that a warm call neither parses nor infers.
#pragma once

#include <memory>
#include <unordered_map>

#include "ops.h"

namespace shim {

class Known {
    const std::string attribute;

public:
    Call call;
    const std::shared_ptr<const Op> op;
    bool refuses_half = false;

    explicit Known(const std::string &text) : attribute(text), call(attribute), op(ops.at(call.key)) {}

    // Shared, since a call may trace its op, and the op's Python may call others.
    static std::shared_ptr<Known> of(const std::vector<paddle::any> &attributes) {
        constexpr size_t MOST_KNOWN = 1024;
        thread_local std::unordered_map<std::string_view, std::shared_ptr<Known>> all;
        const std::string &text = attribute_of(attributes);
        if (auto found = all.find(text); found != all.end()) return found->second;
        auto known = std::make_shared<Known>(text);
        if (all.size() >= MOST_KNOWN) all.clear();
        return all[known->attribute] = known;
    }

    using Results = std::shared_ptr<const std::vector<oarlock_result>>;

    // The attribute settles all else that results depend on. Null unless the last tensors had these types.
    Results results_for(const std::vector<DLTensor> &tensors) const {
        auto next = types.begin();
        auto matches = [&](int64_t word) { return next != types.end() && *next++ == word; };
        return each_word(tensors, matches) && next == types.end() ? results : nullptr;
    }

    Results remember(const std::vector<DLTensor> &tensors, std::vector<oarlock_result> inferred) {
        results = nullptr;
        types.clear();
        each_word(tensors, [&](int64_t word) { return types.push_back(word), true; });
        return results = std::make_shared<const std::vector<oarlock_result>>(std::move(inferred));
    }

    void forget_results() { results = nullptr; }

private:
    std::vector<int64_t> types;
    Results results;

    template <typename Visit>
    static bool each_word(const std::vector<DLTensor> &tensors, Visit visit) {
        return std::all_of(tensors.begin(), tensors.end(), [&](const DLTensor &tensor) {
            return visit(tensor.ndim << 16 | tensor.dtype.code << 8 | tensor.dtype.bits) &&
                   visit(tensor.device.device_id << 8 | tensor.device.device_type) &&
                   std::all_of(tensor.shape, tensor.shape + tensor.ndim, visit);
        });
    }
};

}  // namespace shim
