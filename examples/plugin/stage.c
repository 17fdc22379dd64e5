/* A stage for strehl: it passes on the built-in law's command, with each step scaled by an option.
 *
 *     cc -shared -fPIC -O2 -I hw/include examples/plugin/stage.c -o examples/plugin/libstage.so
 *     strehl run --preset lab &
 *     strehl stage examples/plugin/libstage.so --option share=0.5
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "strehl_plugin.h"

typedef struct {
    uint32_t actuators;
    float share;
} scaler;

uint32_t strehl_plugin_version(void) { return STREHL_PLUGIN_VERSION; }

int strehl_stage_open(const strehl_option *options, const strehl_stage_info *info, void **stage, char *error) {
    scaler made = {info->actuators, 1.0f};
    for (; options->key; options++) {
        char *end;
        made.share = strtof(options->value, &end);
        if (strcmp(options->key, "share") != 0 || end == options->value || *end) {
            snprintf(error, STREHL_TEXT_SIZE, "%s=%s is not share=NUMBER", options->key, options->value);
            return STREHL_ERROR;
        }
    }
    if (!(*stage = malloc(sizeof made))) {
        snprintf(error, STREHL_TEXT_SIZE, "there is no memory");
        return STREHL_ERROR;
    }
    *(scaler *)*stage = made;
    return STREHL_OK;
}

int strehl_stage_step(void *stage, const strehl_stage_input *input, float *command, char *error) {
    (void)error;
    const scaler own = *(const scaler *)stage;
    for (uint32_t i = 0; i < own.actuators; i++)
        command[i] = input->last[i] + own.share * (input->built_in[i] - input->last[i]);
    return STREHL_OK;
}

void strehl_stage_close(void *stage) { free(stage); }
