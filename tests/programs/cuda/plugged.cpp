// Two pluggable allocators: one asks the driver for each tensor, and one carves up an arena.
#include <cstddef>
#include <map>
#include <mutex>
#include <new>

extern "C" {
int cudaMalloc(void **, size_t);
int cudaFree(void *);
int cudaGetLastError();

void *take(size_t size, int, void *) {
    void *address = nullptr;
    if (cudaMalloc(&address, size)) {
        cudaGetLastError();
        throw std::bad_alloc();
    }
    return address;
}

void give(void *address, size_t, int, void *) {
    cudaFree(address);
}

static std::mutex lock;
static std::map<char *, size_t> carved;
static char *arena, *arena_end;

void make_arena(size_t size) {
    arena = static_cast<char *>(take(size, 0, nullptr));
    arena_end = arena + size;
}

void *carve(size_t size, int, void *) {
    std::lock_guard<std::mutex> held(lock);
    size = (size + 512) / 512 * 512;
    char *start = arena;
    for (auto [address, length] : carved) {
        if (start + size <= address)
            break;
        start = address + length;
    }
    if (start + size > arena_end)
        throw std::bad_alloc();
    carved[start] = size;
    return start;
}

void put_back(void *address, size_t, int, void *) {
    std::lock_guard<std::mutex> held(lock);
    carved.erase(static_cast<char *>(address));
}
}
