// Judges float32 outputs without Python, in an export made with --with-expected.
//
//     cc -O2 -o compare compare.c && ./compare DIR

#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <unistd.h>

#include "case.h"

static int passes(const char *out) {
    size_t size, found;
    float *expected = contents(dotted(out, "expected"), &size);
    if (!expected) fail("export with --with-expected");
    float *low = contents(dotted(out, "low"), &found), *high = contents(dotted(out, "high"), &found);
    float *actual = contents(dotted(out, "file"), &found);
    int ok = actual && found == size;
    for (size_t i = 0; ok && i < size / 4; i++)
        ok = actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i])) ||
             (low && (isnan(low[i]) || (low[i] <= actual[i] && actual[i] <= high[i])));
    free(expected), free(low), free(high), free(actual);
    return ok;
}

int main(int argc, char **argv) {
    FILE *cases = argc == 2 && !chdir(argv[1]) ? fopen("cases.jsonl", "r") : NULL;
    if (!cases) fail("usage: compare DIR, where DIR is an export");
    int passed = 0, failed = 0, declined = 0;
    for (size_t capacity = 0; getline(&line, &capacity, cases) > 0;) {
        FILE *marker = open_named("unsupported", "rb");
        const char *id = value("id") + 1;
        if (marker) declined++, fclose(marker);
        else if (!is("outputs", "1,") || !is("out.0.dtype", "\"float32\""))
            fail("this example compares one float32 output");
        else if (passes("out.0")) passed++;
        else failed++, printf("FAIL %.*s\n", (int)strcspn(id, "\""), id);
    }
    printf("%d passed, %d failed, %d unsupported\n", passed, failed, declined);
    return failed || !passed;
}
