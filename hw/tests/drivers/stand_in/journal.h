/* What the stand-ins share. Each is built for one test, with these defined:
 *
 *   JOURNAL   a file that gets a line for each call, and a line starting with MISUSE for a wrong one
 *   COUNT     the number of actuators
 *   FAIL      the name of a call that fails, once it has succeeded FAIL_AFTER times
 */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef COUNT
#define COUNT 8
#endif
#ifndef FAIL
#define FAIL ""
#endif
#ifndef FAIL_AFTER
#define FAIL_AFTER 0
#endif

static FILE *journal(void) {
    static FILE *file;
    if (!file) file = fopen(JOURNAL, "a");
    return file;
}

static inline void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(journal(), format, arguments);
    va_end(arguments);
    fputc('\n', journal());
    fflush(journal());
}

#define REQUIRE(condition) ((condition) ? (void)0 : note("MISUSE in %s: %s", __func__, #condition))

static inline void note_command(const double *values, double min, double max) {
    for (int i = 0; i < COUNT; i++) REQUIRE(values[i] >= min && values[i] <= max);
    fputs("send", journal());
    for (int i = 0; i < COUNT; i++) fprintf(journal(), " %.17g", values[i]);
    note("");
}

static inline int fails(const char *call) {
    static int calls;
    return !strcmp(call, FAIL) && calls++ >= FAIL_AFTER;
}
