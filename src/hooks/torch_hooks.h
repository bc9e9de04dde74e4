/* Hooks in PyTorch's libraries. Once in, they stay in: PyTorch stores their addresses, and they
 * only pass calls on while nothing records. */
#pragma once

#include <stdbool.h>

/* Needs the GIL, and torch imported. Returns NULL, or the name of what could not be hooked. */
const char *torch_hooks_install(void);

/* Whether the calling thread is inside a torch.autocast block. */
bool torch_in_autocast(void);
