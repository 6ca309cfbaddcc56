// Stand-ins for the libraries that compute, on the memory of tests/gpu's drivers, so that the self-tests of
// `oarlock doctor` that need a device are run somewhere. The vendors' headers give the signatures and constants.
#include <algorithm>
#include <cstring>
#include <random>

#ifdef __HIP_PLATFORM_AMD__
#include <hiprand/hiprand.h>
#include <miopen/miopen.h>
#include <rccl/rccl.h>
#include <rocblas/rocblas.h>
#include <rocrand/rocrand.h>
using Stream = hipStream_t;
#else
#include <cublas_v2.h>
#include <cudnn.h>
#include <curand.h>
#include <nccl.h>
using Stream = cudaStream_t;
#endif

extern "C" void stand_in_run(void (*work)(void *), void *state);

namespace {
int elements;
bool is_relu;

// Becomes any library's status.
struct Status {
    bool is_ok = true;
    template <class T> operator T() { return T(!is_ok); }
};

template <class Work> Status on_device(bool is_valid, Work work) {
    if (is_valid) stand_in_run([](void *it) { (*(Work *)it)(); }, &work);
    return {is_valid};
}

template <class T> Status one(T *value) { return *value = T(1), Status{}; }

Status gemm(bool is_plain, int m, int n, int k, float alpha, const float *a, int lda, const float *b, int ldb, float beta,
            float *c, int ldc) {
    return on_device(is_plain, [=] {
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0;
                for (int p = 0; p < k; p++) sum += a[i + p * lda] * b[p + j * ldb];
                c[i + j * ldc] = alpha * sum + beta * c[i + j * ldc];
            }
    });
}

Status relu(const void *alpha, const void *x, const void *beta, void *y) {
    return on_device(is_relu && *(float *)alpha == 1 && *(float *)beta == 0, [=] {
        for (int i = 0; i < elements; i++) ((float *)y)[i] = std::max(((float *)x)[i], 0.0f);
    });
}

Status uniform(float *numbers, size_t count) {
    return on_device(true, [=] { std::generate_n(numbers, count, [bits = std::mt19937()]() mutable { return ((bits() >> 8) + 1) * 0x1p-24f; }); });
}
}  // namespace

extern "C" {
ncclResult_t ncclGetVersion(int *version) { return one(version); }
ncclResult_t ncclCommInitAll(ncclComm_t *group, int count, const int *devices) { return one(group), Status{count == 1 && !*devices}; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return Status{}; }
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t, Stream) {
    return on_device(type == ncclFloat32 && op == ncclSum, [=] { memcpy(to, from, 4 * count); });
}

#ifdef __HIP_PLATFORM_AMD__
rocblas_status rocblas_get_version_string(char *text, size_t) { return strcpy(text, "1.1"), Status{}; }
rocblas_status rocblas_create_handle(rocblas_handle *handle) { return one(handle); }
rocblas_status rocblas_destroy_handle(rocblas_handle) { return Status{}; }
rocblas_status rocblas_sgemm(rocblas_handle, rocblas_operation a_op, rocblas_operation b_op, int m, int n, int k, const float *alpha,
                             const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
    return gemm(a_op == rocblas_operation_none && b_op == a_op, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);
}

miopenStatus_t miopenGetVersion(size_t *major, size_t *, size_t *) { return one(major); }
miopenStatus_t miopenCreate(miopenHandle_t *handle) { return one(handle); }
miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t *tensor) { return one(tensor); }
miopenStatus_t miopenCreateActivationDescriptor(miopenActivationDescriptor_t *activation) { return one(activation); }
miopenStatus_t miopenSet4dTensorDescriptor(miopenTensorDescriptor_t, miopenDataType_t type, int n, int c, int h, int w) {
    return elements = n * c * h * w, Status{type == miopenFloat};
}
miopenStatus_t miopenSetActivationDescriptor(miopenActivationDescriptor_t, miopenActivationMode_t mode, double, double, double) {
    return is_relu = mode == miopenActivationRELU, Status{};
}
miopenStatus_t miopenActivationForward(miopenHandle_t, miopenActivationDescriptor_t, const void *alpha, miopenTensorDescriptor_t,
                                       const void *x, const void *beta, miopenTensorDescriptor_t, void *y) {
    return relu(alpha, x, beta, y);
}

hiprandStatus_t hiprandGetVersion(int *version) { return one(version); }
hiprandStatus_t hiprandCreateGenerator(hiprandGenerator_t *generator, hiprandRngType_t) { return one(generator); }
hiprandStatus_t hiprandGenerateUniform(hiprandGenerator_t, float *numbers, size_t count) { return uniform(numbers, count); }
// This one is broken: it writes half of what it is asked for.
rocrand_status rocrand_get_version(int *version) { return one(version); }
rocrand_status rocrand_create_generator(rocrand_generator *generator, rocrand_rng_type) { return one(generator); }
rocrand_status rocrand_generate_uniform(rocrand_generator, float *numbers, size_t count) { return uniform(numbers, count / 2); }
#else
cublasStatus_t cublasGetProperty(libraryPropertyType, int *value) { return one(value); }
cublasStatus_t cublasCreate(cublasHandle_t *handle) { return one(handle); }
cublasStatus_t cublasDestroy(cublasHandle_t) { return Status{}; }
cublasStatus_t cublasSgemm(cublasHandle_t, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k, const float *alpha,
                           const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
    return gemm(a_op == CUBLAS_OP_N && b_op == a_op, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);
}

cudnnStatus_t cudnnGetProperty(libraryPropertyType, int *value) { return one(value); }
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return one(handle); }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensor) { return one(tensor); }
cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t *activation) { return one(activation); }
cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t, cudnnTensorFormat_t, cudnnDataType_t type, int n, int c, int h, int w) {
    return elements = n * c * h * w, Status{type == CUDNN_DATA_FLOAT};
}
cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t, cudnnActivationMode_t mode, cudnnNanPropagation_t, double) {
    return is_relu = mode == CUDNN_ACTIVATION_RELU, Status{};
}
cudnnStatus_t cudnnActivationForward(cudnnHandle_t, cudnnActivationDescriptor_t, const void *alpha, cudnnTensorDescriptor_t,
                                     const void *x, const void *beta, cudnnTensorDescriptor_t, void *y) {
    return relu(alpha, x, beta, y);
}

curandStatus_t curandGetProperty(libraryPropertyType, int *value) { return one(value); }
curandStatus_t curandCreateGenerator(curandGenerator_t *generator, curandRngType_t) { return one(generator); }
curandStatus_t curandGenerateUniform(curandGenerator_t, float *numbers, size_t count) { return uniform(numbers, count); }
#endif
}
