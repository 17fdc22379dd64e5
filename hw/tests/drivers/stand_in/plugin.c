/* A plug-in that notes its calls. Its camera follows SCRIPT, a letter for each read, over and over:
 * f a frame, s a frame after two were dropped, i an incomplete one, n none, x an error, e the end.
 * Every pixel of a frame is its id. With BARE, the mirror lacks the optional calls. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "journal.h"
#include "strehl_plugin.h"

#ifndef VERSION
#define VERSION STREHL_PLUGIN_VERSION
#endif
#ifndef SCRIPT
#define SCRIPT "f"
#endif
#ifndef WIDTH
#define WIDTH 6
#endif

static int turn;
static float shape[COUNT];

uint32_t strehl_plugin_version(void) { return VERSION; }

static int outcome(const char *call, char *error) {
    if (!fails(call)) return STREHL_OK;
    snprintf(error, STREHL_TEXT_SIZE, "the fuse has blown");
    return STREHL_ERROR;
}

static void note_options(const strehl_option *options) {
    note("open");
    for (; options->key; options++) note("option %s %s", options->key, options->value);
}

int strehl_camera_open(const strehl_option *options, strehl_camera_info *info, void **camera, char *error) {
    note_options(options);
    note("asked %g %u %u", info->rate_hz, info->width, info->height);
    *info = (strehl_camera_info){.width = WIDTH, .height = 4, .pixel = STREHL_U16, .name = "scripted"};
    *camera = &turn;
    return outcome(__func__, error);
}

int strehl_camera_start(void *camera, char *error) {
    REQUIRE(camera == &turn && turn == 0);
    note("start");
    return outcome(__func__, error);
}

int strehl_camera_read(void *camera, void *pixels, uint32_t timeout_ms, uint64_t *id, char *error) {
    REQUIRE(camera == &turn && (uintptr_t)pixels % 4096 == 0 && timeout_ms > 0);
    nanosleep(&(struct timespec){0, 500000}, NULL);
    char letter = SCRIPT[turn++ % strlen(SCRIPT)];
    if (letter == 'n') return STREHL_NO_FRAME;
    if (letter == 'e') return STREHL_ENDED;
    if (letter == 'x') return strcpy(error, "the sensor is too hot"), STREHL_ERROR;
    *id += letter == 's' ? 2 : 0;
    for (int i = 0; i < WIDTH * 4; i++) ((uint16_t *)pixels)[i] = letter == 'i' ? 0xdead : *id;
    return letter == 'i' ? STREHL_INCOMPLETE : STREHL_OK;
}

void strehl_camera_close(void *camera) {
    REQUIRE(camera == &turn);
    note("release");
}

int strehl_mirror_open(const strehl_option *options, strehl_mirror_info *info, void **mirror, char *error) {
    note_options(options);
    *info = (strehl_mirror_info){.actuators = COUNT, .min = -1, .max = 1};
    *mirror = shape;
    return outcome(__func__, error);
}

int strehl_mirror_send(void *mirror, const float *command, char *error) {
    REQUIRE(mirror == shape);
    if (outcome(__func__, error)) return STREHL_ERROR;
    double values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = shape[i] = command[i];
    note_command(values, -1, 1);
    return STREHL_OK;
}

#ifndef BARE
int strehl_mirror_read_back(void *mirror, float *command, char *error) {
    memcpy(command, mirror, sizeof shape);
    return outcome(__func__, error);
}

void strehl_mirror_reset(void *mirror) {
    REQUIRE(mirror == shape);
    note("reset");
}
#endif

void strehl_mirror_close(void *mirror) {
    REQUIRE(mirror == shape);
    note("release");
}
