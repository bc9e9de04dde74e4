/* What kind of machine is simulated, as the environment says when the process starts. */
#include "sim.h"

#include <stdio.h>

struct machine machine;

static const char *setting(const char *name, const char *usual) {
    const char *value = getenv(name);
    return value && *value ? value : usual;
}

__attribute__((constructor)) static void read_settings(void) {
    char more;
    long long mib;
    if (sscanf(setting("GPUSIM_DEVICES", "2"), "%d%c", &machine.device_count, &more) != 1 ||
        machine.device_count < 1 || machine.device_count > MOST_DEVICES)
        die("GPUSIM_DEVICES wants a number from 1 to 8");
    if (sscanf(setting("GPUSIM_MEMORY_MIB", "1024"), "%lld%c", &mib, &more) != 1 || mib < 64 ||
        mib > 1 << 20)
        die("GPUSIM_MEMORY_MIB wants a number from 64 to 1048576");
    if (sscanf(setting("GPUSIM_CAPABILITY", "8.0"), "%d.%d%c", &machine.major, &machine.minor,
               &more) != 2)
        die("GPUSIM_CAPABILITY wants a version such as 9.0");
    machine.device_bytes = (uint64_t)mib * MIB;
    for (int i = 0; i < machine.device_count; i++)
        devices[i] = (struct device){
            .index = i, .context.device = &devices[i], .default_pool.device = &devices[i]};
}
