// Runs the GPU predictor's own mixed precision pass, which the CPU build has too, on a saved graph.
#include <string>
#include <unordered_set>

#include "paddle/phi/common/data_type.h"
#include "paddle/phi/common/place.h"
#include "paddle/pir/include/core/program.h"
#include "paddle/pir/include/pass/pass.h"
#include "paddle/pir/include/pass/pass_manager.h"

namespace pir {
std::unique_ptr<Pass> CreateAutoMixedPrecisionPass();
bool ReadModule(const std::string &path, Program *program, int64_t version);
void WriteModule(const Program &program, const std::string &path, bool overwrite, bool readable, bool trainable,
                 int64_t version);
}  // namespace pir

// The shim knows a GPU build by this.
extern "C" void _ZNK3phi10GPUContext6streamEv() {}

extern "C" void to_half(const char *from, const char *to) {
    using Names = std::unordered_set<std::string>;
    pir::Program program(pir::IrContext::Instance());
    pir::ReadModule(from, &program, -1);
    auto pass = pir::CreateAutoMixedPrecisionPass();
    pass->Set(pir::Pass::kPlaceAttr, new phi::Place(phi::AllocationType::GPU));
    pass->Set("mixed_precision_mode", new phi::DataType(phi::DataType::FLOAT16));
    pass->Set("enable_low_precision_io", new bool(false));
    pass->Set("mixed_black_list", new Names);
    pass->Set("mixed_white_list", new Names);
    pir::PassManager manager(pir::IrContext::Instance(), 2);
    manager.AddPass(std::move(pass));
    manager.Run(&program);
    pir::WriteModule(program, to, true, false, true, -1);
}
