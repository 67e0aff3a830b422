/* What each tests/fuzz/NAME_fuzzer.c gives libFuzzer. */
#ifndef TILEC_TESTS_FUZZ_FUZZER_H
#define TILEC_TESTS_FUZZ_FUZZER_H

#include <stddef.h>
#include <stdint.h>

/* Returns zero. A fault is an abort, or a sanitizer's report. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length); // NOLINT(readability-identifier-naming)

#endif
