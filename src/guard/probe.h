/* The probe that this process belongs to. record/probe/folder.py is the other side. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PROBE_VARIABLE "TENSORBLAME_PROBE"

/* Room for the path of any file of ours in the probe's folder. */
enum { OWN_PATH = 1024 };

/* Outside a probe, every call goes straight on. */
bool is_guarding(void);

/* Both are without links, and last as long as the process. */
const char *probe_folder(void);
const char *starting_folder(void);

/* Writes the path of that name in the probe's folder to `out`, and returns `out`. */
char *own_path(char out[OWN_PATH], const char *name);

/* Adds to a file of ours in one write, and makes it if need be. False with errno set. */
bool own_append(const char *path, const void *bytes, size_t size);

/* Tells `fit` that `path` is at stake, and waits to be killed. */
_Noreturn void stop_before_loss(const char *path);
