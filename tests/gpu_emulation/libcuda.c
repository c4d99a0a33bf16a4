// The part of the stand-in driver that cannot be Python: the entry point, and whatever destructors
// call while an exception is pending or the interpreter is going away.
#include <stdint.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_CONTEXT = 201, MAX_DEPTH = 64 };

void *(*find_in_python)(const char *name);

static _Thread_local uintptr_t contexts[MAX_DEPTH];
static _Thread_local int depth;

uintptr_t current_context(void) { return depth ? contexts[depth - 1] : 0; }

static int get_current(uintptr_t *context) { return *context = current_context(), SUCCESS; }

static int push(uintptr_t context) {
    if (!context || depth == MAX_DEPTH) return INVALID_CONTEXT;
    return contexts[depth++] = context, SUCCESS;
}

static int pop(uintptr_t *context) {
    if (!depth) return INVALID_CONTEXT;
    if (context) *context = current_context();
    return depth--, SUCCESS;
}

static int set_current(uintptr_t context) {
    pop(0);
    return context ? push(context) : SUCCESS;
}

static int succeed(void) { return SUCCESS; }

int cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    static const struct { const char *name; void *function; } native[] = {
        {"cuGetProcAddress", cuGetProcAddress_v2},
        {"cuDriverGetVersion", cuDriverGetVersion},
        {"cuCtxGetCurrent", get_current},
        {"cuCtxSetCurrent", set_current},
        {"cuCtxPushCurrent", push},
        {"cuCtxPopCurrent", pop},
        {"cuInit", succeed},
        {"cuDevicePrimaryCtxRelease", succeed},
        {"cuEventDestroy", succeed},
        {"cuLibraryUnload", succeed},
        {"cuStreamDestroy", succeed},
    };
    if (status) *status = 0;
    for (unsigned i = 0; i < sizeof native / sizeof *native; i++)
        if (!strcmp(name, native[i].name)) return *function = native[i].function, SUCCESS;
    return *function = find_in_python(name), SUCCESS;
}
