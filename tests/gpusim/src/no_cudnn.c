/* Turns cuDNN off, so that PyTorch uses its own kernels. cuDNN has a private copy of the runtime,
 * which needs the undocumented tables of a real driver.
 *
 * These replace two getters of at::Context, which PyTorch's libraries call through the loader. */
#include <stdbool.h>

bool cudnn_enabled(void) __asm__("_ZNK2at7Context16userEnabledCuDNNEv");
bool cudnn_attention_enabled(void) __asm__("_ZNK2at7Context19userEnabledCuDNNSDPEv");

bool cudnn_enabled(void) {
    return false;
}

bool cudnn_attention_enabled(void) {
    return false;
}
