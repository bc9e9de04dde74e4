#include "cupti/crosscheck.h"

#include "cupti/recent.h"

#include <pthread.h>

/* The lock guards all of these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct recent balances; /* amount: callbacks less records, signed and never 0 */
static bool records_expected;
static uint64_t mismatches;

/* Not the correlation id, which may be 0, or shared by the driver calls of one runtime call. */
static uint64_t key_of(uint64_t address, uint64_t bytes) {
    uint64_t key = hash_mix(hash_mix(address) + bytes);
    return key ? key : 1;
}

static void add_locked(struct map_entry *balance, int64_t change) {
    balance->amount += (uint64_t)change;
    if (balance->amount == 0)
        recent_remove(&balances, balance);
}

void cupti_crosscheck_release(void) {
    pthread_mutex_lock(&lock);
    recent_release(&balances);
    pthread_mutex_unlock(&lock);
}

void cupti_crosscheck_reset(void) {
    pthread_mutex_lock(&lock);
    recent_release(&balances);
    mismatches = 0;
    pthread_mutex_unlock(&lock);
}

void cupti_crosscheck_expect_records(bool expected) {
    pthread_mutex_lock(&lock);
    records_expected = expected;
    pthread_mutex_unlock(&lock);
}

void cupti_crosscheck_callback(uint64_t address, uint64_t bytes) {
    uint64_t key = key_of(address, bytes);
    pthread_mutex_lock(&lock);
    struct map_entry *balance =
        records_expected ? recent_insert(&balances, key) : recent_find(&balances, key);
    if (balance) {
        mismatches -= (int64_t)balance->amount < 0;
        add_locked(balance, 1);
    }
    pthread_mutex_unlock(&lock);
}

void cupti_crosscheck_record(uint64_t address, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    struct map_entry *balance = recent_insert(&balances, key_of(address, bytes));
    if (balance) {
        mismatches += (int64_t)balance->amount <= 0;
        add_locked(balance, -1);
    }
    pthread_mutex_unlock(&lock);
}

uint64_t cupti_crosscheck_mismatches(void) {
    pthread_mutex_lock(&lock);
    uint64_t count = mismatches;
    pthread_mutex_unlock(&lock);
    return count;
}
