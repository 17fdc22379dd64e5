/* A camera and a mirror for strehl, which share a toy bench in place of hardware.
 *
 *     cc -shared -fPIC -O2 -I hw/include examples/plugin/bench.c -o examples/plugin/libbench.so -lm
 *     strehl run --config examples/plugin/rig.toml --closed --duration 2s
 *
 * The mirror has 2 x 2 segments that tip and tilt. Each throws a spot into its own window of the
 * camera, off the centre by an aberration. A command of 1 moves a spot by 2 pixels.
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "strehl_plugin.h"

enum { ACROSS = 2, SPOTS = ACROSS * ACROSS, ACTUATORS = 2 * SPOTS, WINDOW = 16, SIDE = ACROSS * WINDOW };

/* The tilts in x, then those in y. The loop thread writes them, and the camera's thread reads them. */
static _Atomic float shape[ACTUATORS];

uint32_t strehl_plugin_version(void) { return STREHL_PLUGIN_VERSION; }

static int fail(char *error, const char *what, const char *key) {
    snprintf(error, STREHL_TEXT_SIZE, "%s%s", what, key);
    return STREHL_ERROR;
}

/* ---- The camera ---- */

typedef struct {
    double period_s, due_s, aberration_px;
} Camera;

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void sleep_s(double seconds) {
    if (seconds > 0) nanosleep(&(struct timespec){seconds, 1e9 * fmod(seconds, 1)}, NULL);
}

int strehl_camera_open(const strehl_option *options, strehl_camera_info *info, void **camera, char *error) {
    Camera opened = {.period_s = 1 / info->rate_hz, .aberration_px = 1};
    for (; options->key; options++) {
        if (strcmp(options->key, "aberration_px")) return fail(error, "there is no option ", options->key);
        opened.aberration_px = atof(options->value);
    }
    if (!(*camera = malloc(sizeof opened))) return fail(error, "out of memory", "");
    memcpy(*camera, &opened, sizeof opened);
    info->width = info->height = SIDE;
    info->pixel = STREHL_U16;
    strcpy(info->name, "toy camera");
    return STREHL_OK;
}

int strehl_camera_start(void *camera, char *error) {
    (void)error;
    ((Camera *)camera)->due_s = now_s();
    return STREHL_OK;
}

int strehl_camera_read(void *handle, void *pixels, uint32_t timeout_ms, uint64_t *id, char *error) {
    (void)id, (void)error; /* This camera drops nothing, and cannot fail. */
    Camera *camera = handle;
    double wait_s = camera->due_s - now_s(), timeout_s = 1e-3 * timeout_ms;
    sleep_s(fmin(wait_s, timeout_s));
    if (wait_s > timeout_s) return STREHL_NO_FRAME;
    camera->due_s = fmax(camera->due_s, now_s() - camera->period_s / 2) + camera->period_s;

    double offset_px[ACTUATORS], centre = (WINDOW - 1) / 2.0;
    for (int i = 0; i < ACTUATORS; i++) offset_px[i] = camera->aberration_px * cos(i) + 2 * shape[i];
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            int spot = y / WINDOW * ACROSS + x / WINDOW;
            double dx = x % WINDOW - centre - offset_px[spot], dy = y % WINDOW - centre - offset_px[SPOTS + spot];
            ((uint16_t *)pixels)[y * SIDE + x] = lround(30000 * exp(-(dx * dx + dy * dy) / 4));
        }
    }
    return STREHL_OK;
}

void strehl_camera_close(void *camera) { free(camera); }

/* ---- The mirror ---- */

int strehl_mirror_open(const strehl_option *options, strehl_mirror_info *info, void **mirror, char *error) {
    if (options->key) return fail(error, "there is no option ", options->key);
    *mirror = NULL; /* Its only state is `shape`. */
    info->actuators = ACTUATORS;
    info->min = -1;
    info->max = 1;
    strcpy(info->name, "toy mirror");
    return STREHL_OK;
}

int strehl_mirror_send(void *mirror, const float *command, char *error) {
    (void)mirror, (void)error;
    for (int i = 0; i < ACTUATORS; i++) shape[i] = command[i];
    return STREHL_OK;
}

int strehl_mirror_read_back(void *mirror, float *command, char *error) {
    (void)mirror, (void)error;
    for (int i = 0; i < ACTUATORS; i++) command[i] = shape[i];
    return STREHL_OK;
}

void strehl_mirror_close(void *mirror) { (void)mirror; }
