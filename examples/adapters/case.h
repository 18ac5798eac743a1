// Reading one line of cases.jsonl. Its keys are flat and each stands once, so no parser is needed.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_AXES 8

static char *line;

static inline void fail(const char *what) {
    fprintf(stderr, "error: %s\n", what);
    exit(2);
}

// The text from the key's value onwards. A key that is absent is null.
static inline const char *value(const char *key) {
    char quoted[128];
    int length = snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = strstr(line, quoted);
    return found ? found + length : "null";
}

static inline const char *dotted(const char *name, const char *field) {
    static char key[96];
    snprintf(key, sizeof key, "%s.%s", name, field);
    return key;
}

// Whether the value starts with this JSON. An argument that is present has a type, and is not null.
static inline int is(const char *key, const char *json) {
    return *value(dotted(key, "type")) != '"' && !strncmp(value(key), json, strlen(json));
}

// Reads a shape or strides, and returns its length.
static inline size_t list(const char *name, const char *field, size_t *numbers) {
    char *at = (char *)value(dotted(name, field));
    size_t length = 0;
    while (length < MAX_AXES && *at != ']' && at[1] != ']')
        numbers[length++] = strtoull(at + 1, &at, 10);
    return length;
}

static inline size_t elements(const char *name) {
    size_t shape[MAX_AXES], count = 1;
    for (size_t axis = list(name, "shape", shape); axis--;) count *= shape[axis];
    return count;
}

static inline FILE *open_named(const char *key, const char *mode) {
    char path[256];
    return sscanf(value(key), "\"%255[^\"]", path) == 1 ? fopen(path, mode) : NULL;
}

// The whole of the file that a key names, or NULL if there is none.
static inline void *contents(const char *key, size_t *size) {
    FILE *file = open_named(key, "rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END);
    void *data = malloc((*size = ftell(file)) + 1);
    rewind(file);
    if (fread(data, 1, *size, file) != *size) fail(key);
    fclose(file);
    return data;
}

// An input array without its gaps. A kernel that takes strides should be given the file itself.
static inline void *input(const char *name, size_t element_size) {
    size_t shape[MAX_AXES], strides[MAX_AXES], size, count = elements(name);
    size_t axes = list(name, "shape", shape), offset = atoll(value(dotted(name, "offset")));
    list(name, "strides", strides);
    char *stored = contents(dotted(name, "file"), &size), *dense = malloc(count * element_size + 1);
    if (!stored) fail(name);
    for (size_t i = 0; i < count; i++) {
        size_t at = offset;
        for (size_t axis = axes, rest = i; axis--; rest /= shape[axis])
            at += rest % shape[axis] * strides[axis];
        memcpy(dense + i * element_size, stored + at * element_size, element_size);
    }
    free(stored);
    return dense;
}
