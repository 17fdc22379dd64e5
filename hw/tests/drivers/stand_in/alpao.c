/* A stand-in for ALPAO's libasdk.so. With NULL_HANDLE, a failed asdkInit returns null.
 * With RESETS_ON_CLOSE it has the parameter ResetOnClose, which is on at first.
 * With SIGNALLED, the process gets SIGTERM while the mirror is being opened. */
#include <signal.h>

#include "journal.h"

static struct { int open, throws, resets; } dm;
static const char *pending;

static int fail(const char *message) {
    pending = message;
    return -1;
}

void *asdkInit(const char *serial) {
    REQUIRE(!dm.open);
    note("open %s", serial);
#ifdef SIGNALLED
    raise(SIGTERM);
#endif
    if (fails(__func__)) fail("Cannot open the configuration file");
#ifdef NULL_HANDLE
    if (pending) return NULL;
#endif
    dm.open = dm.throws = 1;
#ifdef RESETS_ON_CLOSE
    dm.resets = 1;
#endif
    return &dm;
}

int asdkGet(void *handle, const char *key, double *value) {
    REQUIRE(handle == &dm && dm.open && !dm.throws && !strcmp(key, "NbOfActuator"));
    *value = COUNT;
    return fails(__func__) ? fail("The interface does not answer") : 0;
}

int asdkSet(void *handle, const char *key, double value) {
    REQUIRE(handle == &dm && dm.open);
    if (!strcmp(key, "UseException")) return dm.throws = value != 0, 0;
    REQUIRE(!dm.throws);
    if (dm.resets && !strcmp(key, "ResetOnClose")) return dm.resets = value != 0, 0;
    if (strcmp(key, "SyncMode")) return fail("Unknown parameter");
    note("set %s %g", key, value);
    return 0;
}

int asdkSend(void *handle, const double *values) {
    REQUIRE(handle == &dm && dm.open && !dm.throws);
    if (fails(__func__)) return fail("The cable is unplugged");
    note_command(values, -1, 1);
    return 0;
}

int asdkReset(void *handle) {
    REQUIRE(handle == &dm && dm.open);
    note("reset");
    return 0;
}

int asdkRelease(void *handle) {
    REQUIRE(handle == &dm && dm.open);
    if (dm.resets) note("reset");
    note("release");
    return dm.open = 0;
}

/* With no error it leaves the code alone, and its status says failure. */
int asdkGetLastError(uint32_t *code, char *message, size_t size) {
    if (!pending) return -1;
    *code = 42;
    snprintf(message, size, "%s", pending);
    pending = NULL;
    return 0;
}
