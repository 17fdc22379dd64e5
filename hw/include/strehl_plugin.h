/* The C plug-in interface of strehl, version 1. MIT licence.
 *
 * A plug-in is a shared library that defines strehl_plugin_version, and the functions of a camera, a
 * mirror or a stage. None of them may throw, call exit, or take over a signal.
 *
 * A function that fails writes one line into `error`, which has STREHL_TEXT_SIZE bytes, and returns
 * STREHL_ERROR. The calls for one device come from several threads, but never two at once.
 */
#ifndef STREHL_PLUGIN_H
#define STREHL_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STREHL_API __attribute__((visibility("default")))
#define STREHL_PLUGIN_VERSION 1
#define STREHL_TEXT_SIZE 256

enum {
    STREHL_OK = 0,
    STREHL_ERROR = -1,
    /* Only strehl_camera_read returns these. */
    STREHL_NO_FRAME = 1,   /* None came in time. */
    STREHL_INCOMPLETE = 2, /* One came, with pixels missing. It is counted, and not used. */
    STREHL_ENDED = 3       /* There will be no more. */
};

enum { STREHL_U8 = 1, STREHL_U16 = 2, STREHL_I16 = 3, STREHL_F32 = 4 };

/* An entry of the rig's `options` table. A value that is not a string comes as TOML writes it: "3",
 * "0.5", "true". A list of entries ends with a null key, and lasts only as long as the call. */
typedef struct {
    const char *key;
    const char *value;
} strehl_option;

/* Return STREHL_PLUGIN_VERSION. */
STREHL_API uint32_t strehl_plugin_version(void);

/* ---- A camera ---- */

typedef struct {
    double rate_hz;              /* Given: loop.rate_hz. */
    uint32_t width, height;      /* Given: camera.width and camera.height, or 0. Set them. */
    uint32_t pixel;              /* Set it: STREHL_U8 and so on, in the host's byte order. */
    char name[STREHL_TEXT_SIZE]; /* Set it: the model and serial, for reports. */
} strehl_camera_info;

/* Opens the camera. `*camera` is yours, and is handed to the other calls. After a failure, none of
 * them is called: release what you took. */
STREHL_API int strehl_camera_open(const strehl_option *options, strehl_camera_info *info, void **camera,
                                  char *error);

/* Optional. Starts the frames, once the loop is ready for them. */
STREHL_API int strehl_camera_start(void *camera, char *error);

/* Waits up to `timeout_ms` for the newest frame, and writes it to `pixels`: `height` rows of `width`,
 * with nothing between them, starting on a page. That is the memory which the engine reads, and is
 * yours until you return.
 *
 * `*id` comes as the number that the next frame should have. If frames were dropped, raise it by as
 * many. Called over and over, on a thread of its own. STREHL_ERROR ends the frames. */
STREHL_API int strehl_camera_read(void *camera, void *pixels, uint32_t timeout_ms, uint64_t *id,
                                  char *error);

STREHL_API void strehl_camera_close(void *camera);

/* ---- A mirror ---- */

typedef struct {
    uint32_t actuators;          /* Set it. */
    float min, max;              /* Set them: the commands that the device can take. */
    char name[STREHL_TEXT_SIZE]; /* Set it: the model and serial. One loop at a time holds a name. */
} strehl_mirror_info;

/* Opens the mirror without moving it. Otherwise as strehl_camera_open. */
STREHL_API int strehl_mirror_open(const strehl_option *options, strehl_mirror_info *info, void **mirror,
                                  char *error);

/* Takes `actuators` finite values from `min` to `max`. Called on the loop thread, within its deadline:
 * do not allocate, lock or print. Only if the rig asks for a standby thread does that call it too. */
STREHL_API int strehl_mirror_send(void *mirror, const float *command, char *error);

/* Optional. Writes the `actuators` values that the mirror has now, so that the first ramp starts there.
 * Leave it out if your SDK only remembers what this process has sent: after a restart the mirror would leap. */
STREHL_API int strehl_mirror_read_back(void *mirror, float *command, char *error);

/* Optional. Called before the close if the rig sets mirror.reset_on_exit and the last command was zero. */
STREHL_API void strehl_mirror_reset(void *mirror);

/* Releases the mirror without moving it. */
STREHL_API void strehl_mirror_close(void *mirror);

/* ---- A stage: your own code in the loop. `strehl stage` runs it. ---- */

typedef struct {
    uint32_t width, height, pixel; /* Of the camera's frames. */
    uint32_t slopes, actuators;
} strehl_stage_info;

/* One frame. The arrays last only as long as the call. */
typedef struct {
    uint64_t frame_id;
    const void *pixels;    /* The raw frame, or null without --pixels. */
    const float *slopes;   /* All x, then all y, less the reference and the offset. */
    const float *last;     /* The last command that the mirror was sent. */
    const float *built_in; /* The built-in law's command for this frame. */
} strehl_stage_input;

/* Gets ready for a loop of this size. `*stage` is yours, as for a camera. */
STREHL_API int strehl_stage_open(const strehl_option *options, const strehl_stage_info *info, void **stage,
                                 char *error);

/* Changes `command`, which starts as a copy of `built_in`. A failure detaches the stage. */
STREHL_API int strehl_stage_step(void *stage, const strehl_stage_input *input, float *command, char *error);

STREHL_API void strehl_stage_close(void *stage);

#ifdef __cplusplus
}
#endif

#endif
