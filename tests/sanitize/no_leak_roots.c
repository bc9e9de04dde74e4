/* A library that PyTorch loads withdraws a region from LeakSanitizer that was never registered,
 * at which gcc's runtime ends the process. This is preloaded in front of that runtime. */
#include <stddef.h>

__attribute__((visibility("default"))) void __lsan_unregister_root_region(const void *start,
                                                                          size_t size) {
}
