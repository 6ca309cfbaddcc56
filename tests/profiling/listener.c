/* Prints the calls that it gets, both as an NVTX tool and as the ROCTX library. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <roctracer/roctx.h>
#include <stdio.h>

#define SAY(...) (printf(__VA_ARGS__), fflush(stdout))

static int push(const char *name) { return SAY("nvtx push %s\n", name), -2; }
static int pop(void) { return SAY("nvtx pop\n"), -2; }
static nvtxRangeId_t start(const char *name) { return SAY("nvtx start %s\n", name), 7; }
static void end(nvtxRangeId_t id) { SAY("nvtx end %d\n", (int)id); }
static void mark(const char *name) { SAY("nvtx mark %s\n", name); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    const NvtxExportTableVersionInfo *info = get_table(NVTX_ETID_VERSIONINFO);
    NvtxFunctionTable table;
    unsigned count;
    if (info->struct_size != sizeof *info || info->version != NVTX_VERSION) return 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &count) || count < NVTX_CBID_CORE_SIZE) return 0;
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE_RangeStartA] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE_RangeEnd] = (NvtxFunctionPointer)end;
    *table[NVTX_CBID_CORE_MarkA] = (NvtxFunctionPointer)mark;
    return 1;
}

int roctxRangePushA(const char *name) { return SAY("roctx push %s\n", name), 0; }
int roctxRangePop(void) { return SAY("roctx pop\n"), 0; }
roctx_range_id_t roctxRangeStartA(const char *name) { return SAY("roctx start %s\n", name), 9; }
void roctxRangeStop(roctx_range_id_t id) { SAY("roctx end %d\n", (int)id); }
void roctxMarkA(const char *name) { SAY("roctx mark %s\n", name); }
