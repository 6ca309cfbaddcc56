// Paddle's tensors as DLPack's.
#pragma once

#include <algorithm>
#include <string_view>

#include "host.h"
#include "paddle/common/ddim.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"

// Declared here because their headers need oneDNN's, and in a GPU build those of every vendor library. Some are weak,
// as a build may have no oneDNN.
namespace phi {
class DenseTensor {
public:
    __attribute__((visibility("default"))) DenseTensor &Resize(const DDim &dims);
    __attribute__((visibility("default"))) void *mutable_data(const Place &place, DataType type, size_t bytes);
};
class OneDNNContextThreadLocals {
public:
    struct Body {
        __attribute__((weak, visibility("default"))) DataLayout get_cur_paddle_data_layout();
    };
    __attribute__((weak, visibility("default"))) static Body &fetch();
};
namespace funcs {
__attribute__((weak, visibility("default"))) void TransDataLayoutFromOneDNN(DataLayout from, DataLayout to,
                                                                            const DenseTensor &in, DenseTensor *out,
                                                                            Place place, bool always_copy);
}
}  // namespace phi

namespace shim {

struct Dtype {
    phi::DataType paddle;
    std::string_view name;
    uint8_t code, bits;
};

// Older dlpack.h files lack these names.
constexpr uint8_t BOOL = 6, FLOAT8_E4M3FN = 10, FLOAT8_E5M2 = 12;

constexpr Dtype DTYPES[] = {
    {phi::DataType::FLOAT32, "float32", kDLFloat, 32},
    {phi::DataType::FLOAT16, "float16", kDLFloat, 16},
    {phi::DataType::BFLOAT16, "bfloat16", kDLBfloat, 16},
    {phi::DataType::FLOAT64, "float64", kDLFloat, 64},
    {phi::DataType::INT8, "int8", kDLInt, 8},
    {phi::DataType::INT16, "int16", kDLInt, 16},
    {phi::DataType::INT32, "int32", kDLInt, 32},
    {phi::DataType::INT64, "int64", kDLInt, 64},
    {phi::DataType::UINT8, "uint8", kDLUInt, 8},
    {phi::DataType::UINT16, "uint16", kDLUInt, 16},
    {phi::DataType::UINT32, "uint32", kDLUInt, 32},
    {phi::DataType::UINT64, "uint64", kDLUInt, 64},
    {phi::DataType::BOOL, "bool", BOOL, 8},
    {phi::DataType::FLOAT8_E4M3FN, "float8_e4m3fn", FLOAT8_E4M3FN, 8},
    {phi::DataType::FLOAT8_E5M2, "float8_e5m2", FLOAT8_E5M2, 8},
};

template <typename Matches>
const Dtype &find_dtype(Matches matches) {
    for (const Dtype &dtype : DTYPES)
        if (matches(dtype)) return dtype;
    fail(OARLOCK_BAD_ARGUMENT, "a tensor has a dtype that Oarlock and Paddle do not share");
}

inline phi::DataType paddle_dtype(DLDataType type) {
    return find_dtype([&](const Dtype &d) { return d.code == type.code && d.bits == type.bits; }).paddle;
}

// The predictor hands over what a oneDNN kernel wrote, in oneDNN's order, and calls it contiguous.
inline bool in_onednn_order(const paddle::Tensor &tensor) { return tensor.layout() == phi::DataLayout::ONEDNN; }

inline bool is_empty(const int64_t *shape, int rank) { return rank > 0 && std::count(shape, shape + rank, 0); }

// `TensorBase` is the first base of `DenseTensor`.
inline phi::DenseTensor *dense(const paddle::Tensor &of) {
    return reinterpret_cast<phi::DenseTensor *>(of.impl().get());
}

// Gives `tensor` new memory, and a value of its own if it has none.
inline void allocate(paddle::Tensor &tensor, const oarlock_result &like, const phi::Place &place) {
    phi::DataType dtype = paddle_dtype(like.dtype);
    // Dygraph's outputs are blank, and filling one in spares a dispatch that takes a third of a small call.
    bool is_blank = tensor.defined() && tensor.is_dense_tensor() && !tensor.has_allocation() &&
                    tensor.dims().size() == 1 && tensor.numel() == 0;
    if (is_blank && !is_empty(like.shape, like.ndim) && place.GetType() == phi::AllocationType::CPU) {
        dense(tensor)->Resize(phi::DDim(like.shape, like.ndim)).mutable_data(place, dtype, 0);
        return;
    }
    std::vector<int64_t> sizes(like.shape, like.shape + like.ndim);
    paddle::Tensor made = paddle::experimental::empty(sizes, dtype, place);
    if (tensor.defined())
        paddle::AssignTensorImpl(made, &tensor);
    else
        tensor = made;
}

inline paddle::Tensor in_plain_order(const paddle::Tensor &tensor) {
    paddle::Tensor plain = paddle::experimental::empty({0}, tensor.dtype(), tensor.place());
    auto layout = phi::OneDNNContextThreadLocals::fetch().get_cur_paddle_data_layout();
    phi::funcs::TransDataLayoutFromOneDNN(phi::DataLayout::ONEDNN, layout, *dense(tensor), dense(plain), tensor.place(),
                                          false);
    return plain;
}

// Paddle makes a custom operator's inputs row-major. The result borrows from the tensor.
inline DLTensor describe(const paddle::Tensor &from) {
    if (!from.is_dense_tensor()) fail(OARLOCK_BAD_ARGUMENT, "Oarlock's ops take dense tensors only");
    const Dtype &dtype = find_dtype([type = from.dtype()](const Dtype &d) { return d.paddle == type; });
    const phi::DDim &dims = from.dims();
    DLTensor to{};
    to.ndim = dims.size();
    to.shape = const_cast<int64_t *>(dims.Get());
    to.data = is_empty(to.shape, to.ndim) ? nullptr : const_cast<void *>(from.data());
    to.device = to.data || from.has_allocation() ? device_of(from.place()) : DLDevice{kDLCPU, 0};
    to.dtype = {dtype.code, dtype.bits, 1};
    return to;
}

}  // namespace shim
