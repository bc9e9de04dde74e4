/* Preloaded, it counts the calls of cudaMalloc and backtrace. */
#define _GNU_SOURCE
#include <dlfcn.h>
int mallocs, backtraces;
int cudaMalloc(void **address, unsigned long size) {
    mallocs++;
    return ((__typeof__(&cudaMalloc))dlsym(RTLD_NEXT, "cudaMalloc"))(address, size);
}
int backtrace(void **frames, int most) {
    backtraces++;
    return ((__typeof__(&backtrace))dlsym(RTLD_NEXT, "backtrace"))(frames, most);
}
