#include "card.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TOP_WATTS = 500, HOT_LEVEL_PERCENT = 70 };

static struct card private_cards[MAX_DEVICES];
static struct card *cards = private_cards;
static pthread_mutex_t thread_lock = PTHREAD_MUTEX_INITIALIZER;
/* A lock on a file, unlike one in memory, is released when its holder is killed. */
static int file = -1;

void cards_open(void) {
    file = board_open_file("cards", sizeof private_cards);
    void *mapping = mmap(NULL, sizeof private_cards, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping != MAP_FAILED)
        cards = mapping;
}

static void lock_file(int command) {
    while (lockf(file, command, 0) != 0 && errno == EINTR)
        continue;
}

struct card *card_lock(unsigned index) {
    pthread_mutex_lock(&thread_lock);
    lock_file(F_LOCK);
    struct card *card = &cards[index];
    if (!card->asked.milliwatts)
        card->asked = card->acting = (struct limits){MAX_SM_MHZ, MAX_LIMIT_MILLIWATTS};
    uint64_t busy = board_open()->busy_ns[index];
    if (busy > card->busy_ns)
        card->busy_nanojoules += (busy - card->busy_ns) * card_busy_watts(*card);
    card->busy_ns = busy;
    if (now_ns() >= card->acts_at)
        card->acting = card->asked;
    return card;
}

void card_unlock(void) {
    lock_file(F_ULOCK);
    pthread_mutex_unlock(&thread_lock);
}

struct card card_read(unsigned index) {
    struct card card = *card_lock(index);
    card_unlock();
    return card;
}

/* Whichever limit is the tightest decides. */
static double level(struct card card) {
    double clock = (double)card.acting.mhz / MAX_SM_MHZ;
    double power = (double)card.acting.milliwatts / MAX_LIMIT_MILLIWATTS;
    return fmin(fmin(clock, power), card.hot ? HOT_LEVEL_PERCENT / 100.0 : 1);
}

struct response card_response(struct card card) { return scenario_response(level(card)); }

unsigned card_mhz(struct card card) { return (unsigned)lround(level(card) * MAX_SM_MHZ); }

uint64_t card_busy_watts(struct card card) {
    return (uint64_t)lround(
        fmax(0, TOP_WATTS * card_response(card).power - IDLE_MILLIWATTS / 1000.0));
}
