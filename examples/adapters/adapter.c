// An adapter for qref's directory protocol (spec/protocol.md). It decodes Q4_0 and Q8_0 to float32,
// computes a plain RMS norm, and declines the rest. For a little-endian POSIX machine.
//
//     cc -O2 -o adapter adapter.c -lm && ./adapter DIR

#define _POSIX_C_SOURCE 200809L
#include <glob.h>
#include <math.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#include "case.h"

static float from_float16(const uint8_t *bytes) {
    int exponent = bytes[1] >> 2 & 31, fraction = (bytes[1] & 3) << 8 | bytes[0];
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bytes[1] >> 7 ? -size : size;
}

// An operation fills `out` and returns NULL, or returns its reason for declining.
static const char *dequantize(float *out, size_t count) {
    int is_q8_0 = is("w.format", "\"q8_0\"");
    if (!is_q8_0 && !is("w.format", "\"q4_0\"")) return "only Q4_0 and Q8_0";
    uint8_t *data = input("w.data", 1);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *block = data + i / 32 * (is_q8_0 ? 34 : 18), *qs = block + 2;
        int code = is_q8_0 ? (int8_t)qs[i % 32] : (qs[i % 16] >> 4 * (i % 32 / 16) & 15) - 8;
        out[i] = from_float16(block) * code;
    }
    free(data);
    return NULL;
}

static const char *norm(float *out, size_t count) {
    // Every field is checked: a convention that is passed over gives wrong values.
    if (!is("norm.kind", "\"rms\"") || !is("norm.group_size", "null") || !is("gate", "null") ||
        !is("bias", "null") || !is("norm.weight_first", "false"))
        return "only a plain RMS norm";
    if (!is("x.dtype", "\"float32\"") || !is("weight.dtype", "\"float32\""))
        return "only float32, with a weight";
    size_t shape[MAX_AXES], axes = list("x", "shape", shape), width = shape[axes - 1];
    size_t weights = elements("weight");
    float *x = input("x", 4), *weight = input("weight", 4);
    float eps = atof(value("norm.eps")), offset = atof(value("norm.weight_offset"));
    for (size_t row = 0; row < count; row += width) {
        float squares = 0;
        for (size_t i = row; i < row + width; i++) squares += x[i] * x[i];
        float scale = 1 / sqrtf(squares / width + eps);
        for (size_t i = row; i < row + width; i++)
            out[i] = x[i] * scale * (weight[i % weights] + offset);
    }
    free(x);
    free(weight);
    return NULL;
}

static void save(const char *key, const void *data, size_t size) {
    FILE *file = open_named(key, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) fail(key);
}

int main(int argc, char **argv) {
    FILE *cases = argc == 2 && !chdir(argv[1]) ? fopen("cases.jsonl", "r") : NULL;
    if (!cases) fail("usage: adapter DIR, where DIR is an export");

    glob_t earlier;  // no output of an earlier run may stand in for one of this run
    mkdir("outputs", 0777);
    if (!glob("outputs/*", 0, NULL, &earlier))
        for (size_t i = 0; i < earlier.gl_pathc; i++) remove(earlier.gl_pathv[i]);

    for (size_t capacity = 0; getline(&line, &capacity, cases) > 0;) {
        if (!is("format_version", "1,")) fail("not version 1 of the protocol");
        size_t size = atoll(value("out.0.bytes"));
        float *out = malloc(size + 1);
        const char *declined = !is("out.0.dtype", "\"float32\"")     ? "only float32 results"
                               : is("operation", "\"dequantize\"") ? dequantize(out, size / 4)
                               : is("operation", "\"norm\"")       ? norm(out, size / 4)
                                                                   : "no such operation";
        if (declined) save("unsupported", declined, strlen(declined));
        else save("out.0.file", out, size);
        free(out);
    }
}
