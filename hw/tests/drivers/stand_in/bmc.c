/* A stand-in for Boston Micromachines' libBMC.so. As in the SDK, BMCGetArray knows only what this process sent.
 * With NEEDS_PCIE it uses a symbol of libBMC_PCIeAPI.so, which is this file built with PCIE. */
#include "journal.h"

#ifdef PCIE
int pcie_cards = 1;
#else

#ifndef OPEN_ERROR
#define OPEN_ERROR 2
#endif

typedef struct {
    uint32_t settings[7], ActCount;
    char rest[17752];
    void *priv;
} DM;
_Static_assert(sizeof(DM) == 17792, "the size in the vendor's header");

static double voltages[4096];
static int mapped;

#define REQUIRE_OPEN(dm) REQUIRE((dm)->priv == (dm))

int BMCOpen(DM *dm, const char *serial) {
    static const DM zero;
    REQUIRE((uintptr_t)dm % 8 == 0 && !memcmp(dm, &zero, sizeof zero) && strlen(serial) == 11);
    note("open %s", serial);
#ifdef NEEDS_PCIE
    extern int pcie_cards;
    REQUIRE(pcie_cards == 1);
#endif
    if (fails(__func__)) return OPEN_ERROR;
    dm->ActCount = COUNT;
    dm->priv = dm;
    return 0;
}

int BMCLoadMap(DM *dm, const char *path, uint32_t *table) {
    REQUIRE_OPEN(dm);
    REQUIRE(!table);
    if (path) note("map %s", path);
    mapped = !fails(__func__);
    return mapped ? 0 : 8;
}

int BMCSetArray(DM *dm, const double *values, const uint32_t *table) {
    REQUIRE_OPEN(dm);
    REQUIRE(mapped && !table);
    if (fails(__func__)) return 17;
    note_command(values, 0, 1);
    for (int i = 0; i < COUNT; i++) voltages[i] = values[i];
    return 0;
}

int BMCGetArray(DM *dm, double *values, uint32_t length) {
    REQUIRE_OPEN(dm);
    REQUIRE(length == COUNT);
    memcpy(values, voltages, length * sizeof *values);
    return 0;
}

int BMCClearArray(DM *dm) {
    REQUIRE_OPEN(dm);
    note("reset");
    return 0;
}

int BMCClose(DM *dm) {
    REQUIRE_OPEN(dm);
    note("release");
    dm->priv = NULL;
    return 0;
}

const char *BMCErrorString(int code) {
    return code == 2 ? "No hardware found" : code == 8 ? "Bad map" : code == 17 ? "PCIe write failed" : NULL;
}

const char *BMCVersionString(void) { return "3.5.0"; }

#endif
