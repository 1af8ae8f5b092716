// A stand-in for NVIDIA's management library. It has four GPUs: 0 and 1 share a link, and 2 and 3 a switch.
// The file that $NVML_STATE names says what is wrong with them now.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };
typedef uintptr_t Gpu;  // its index plus one
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; } Pci;

static int is(const char *word, Gpu gpu) {
    char state[256] = "", wanted[64];
    FILE *file = fopen(getenv("NVML_STATE"), "r");
    if (file && !fgets(state, sizeof state, file)) state[0] = 0;
    if (file) fclose(file);
    snprintf(wanted, sizeof wanted, "%s %d", word, (int)gpu - 1);
    return strstr(state, wanted) != NULL;
}

// While the library is in use, it holds the GPUs as the real one does: here by a file beside that of the state.
static char held[4096];

int nvmlInitWithFlags(unsigned flags) {
    if (is("broken", 1)) return GPU_IS_LOST;
    snprintf(held, sizeof held, "%s.held", getenv("NVML_STATE"));
    return fclose(fopen(held, "w"));
}

int nvmlShutdown(void) { return unlink(held); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = is("gone", 4) ? 3 : 4; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) {
    *gpu = index + 1;
    while (is("hang", *gpu)) usleep(10000);
    return is("lost", *gpu) ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetUUID(Gpu gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%d", (int)gpu - 1); return OK; }
int nvmlDeviceGetName(Gpu gpu, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return OK; }

int nvmlDeviceGetPciInfo_v3(Gpu gpu, Pci *pci) {
    snprintf(pci->address, sizeof pci->address, "00000000:%XB:00.0", (int)gpu);
    return OK;
}

int nvmlDeviceGetNvLinkState(Gpu gpu, unsigned link, unsigned *active) {
    *active = link == 0;
    return link < 2 ? OK : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu gpu, unsigned link, Pci *pci) {
    return nvmlDeviceGetPciInfo_v3(gpu <= 2 ? 3 - gpu : 9, pci);
}

int nvmlDeviceGetP2PStatus(Gpu one, Gpu other, int capability, unsigned *status) {
    *status = one > 2 && other > 2 ? 0 : 5;
    return OK;
}

int nvmlDeviceGetRemappedRows(Gpu gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = *pending = 0;
    *failed = is("remap", gpu);
    return gpu == 1 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetTotalEccErrors(Gpu gpu, int kind, int counter, unsigned long long *count) {
    *count = is("ecc", gpu);
    return OK;
}

typedef struct { unsigned id, scope; long long time, latency; int type, result; uint64_t value; } Field;

int nvmlDeviceGetFieldValues(Gpu gpu, int count, Field *field) {
    field->result = field->id == 230 && !is("old", gpu) ? OK : NOT_SUPPORTED;
    field->value = is("reboot", gpu) ? 2 : is("reset", gpu);
    return OK;
}

int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *percents) {
    percents[0] = 10 * gpu, percents[1] = 1;
    return is("mig", gpu) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(Gpu gpu, uint64_t *bytes) {
    bytes[0] = 80, bytes[1] = 80 - gpu, bytes[2] = gpu;
    return OK;
}
