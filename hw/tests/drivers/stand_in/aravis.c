/* Makes Aravis's fake camera pass for a USB3 camera under Aravis 0.8.MICRO. Link it with Aravis, which supplies
 * every other call. The camera says that it keeps any rate, and gives CAP_HZ at most. No real interface is opened. */
#include <dlfcn.h>

#include "journal.h"

#define ARAVIS(type, name) ((type)dlsym(dlopen("libaravis-0.8.so.0", RTLD_NOW), #name))

void arv_enable_interface(const char *name);
void arv_disable_interface(const char *name);

static int asynchronous;
static double asked_hz;

unsigned arv_get_micro_version(void) { return MICRO; }

void *arv_camera_new(const char *name, void *error) {
    arv_disable_interface("GigEVision");
    arv_disable_interface("USB3Vision");
    arv_enable_interface("Fake");
    return ARAVIS(void *(*)(const char *, void *), arv_camera_new)("Fake_1", error);
}

int arv_camera_is_uv_device(void *camera) { return 1; }

void arv_camera_uv_set_usb_mode(void *camera, int mode) {
    asynchronous = mode;
    note("usb %s", mode ? "asynchronous" : "synchronous");
}

/* Before 0.8.29 an asynchronous stream never says that a buffer is done. */
void *arv_camera_create_stream(void *camera, void *callback, void *data, void *error) {
    if (asynchronous && MICRO < 29) callback = NULL;
    return ARAVIS(void *(*)(void *, void *, void *, void *), arv_camera_create_stream)(camera, callback, data, error);
}

void arv_camera_set_frame_rate(void *camera, double rate_hz, void *error) {
    asked_hz = rate_hz;
    if (rate_hz > CAP_HZ) rate_hz = CAP_HZ;
    ARAVIS(void (*)(void *, double, void *), arv_camera_set_frame_rate)(camera, rate_hz, error);
}

double arv_camera_get_frame_rate(void *camera, void *error) { return asked_hz; }
