/* Makes every kind of NVTX call that carries a range or a name. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <unistd.h>

static nvtxEventAttributes_t with_message(int type, nvtxMessageValue_t message) {
    nvtxEventAttributes_t attributes = {0};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = type;
    attributes.message = message;
    return attributes;
}

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"域");
    nvtxStringHandle_t name = nvtxDomainRegisterStringA(domain, "registered");
    nvtxEventAttributes_t narrow = with_message(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = "narrow"});
    nvtxEventAttributes_t wide = with_message(NVTX_MESSAGE_TYPE_UNICODE, (nvtxMessageValue_t){.unicode = L"широкий"});
    nvtxEventAttributes_t known = with_message(NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = name});

    nvtxNameOsThreadA(getpid(), "conductor");
    printf("%d ", nvtxRangePushA("outer \xff"));
    printf("%d ", nvtxRangePushW(L"宽"));
    printf("%d ", nvtxRangePushEx(&narrow));
    printf("%d ", nvtxDomainRangePushEx(domain, &known));
    printf("%d ", nvtxDomainRangePop(domain));
    printf("%d ", nvtxDomainRangePop(domain));
    printf("%d ", nvtxRangePop());
    /* This one outlasts the range that it began in. */
    nvtxDomainRangePushEx(domain, &wide);
    printf("%d ", nvtxRangePop());
    nvtxDomainRangePop(domain);
    nvtxRangePushA(NULL);
    nvtxRangePop();
    printf("%d\n", nvtxRangePop());

    nvtxRangeId_t ids[] = {nvtxRangeStartA("a"), nvtxRangeStartW(L"w"), nvtxRangeStartEx(&narrow)};
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &known));
    for (int i = 0; i < 3; i++) nvtxRangeEnd(ids[i]);
    nvtxMarkA("a");
    nvtxMarkW(L"w");
    nvtxMarkEx(&wide);
    nvtxDomainMarkEx(domain, &known);
    nvtxDomainDestroy(domain);
    return 0;
}
