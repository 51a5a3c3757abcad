/* Preloaded into CPython by gil.py, to add up the CPU time for which threads hold the GIL.
 *
 * CPython signals one condition variable whenever it takes the GIL, and another whenever it drops it. In its struct,
 * the second lies one condition variable and one mutex before the first. Only the GIL's holder changes the totals.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static int (*real_signal)(pthread_cond_t *);
static char *on_take, *on_drop;
static pthread_t main_thread;
static double workers_held, workers_total;
static __thread double taken_at;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int pthread_cond_signal(pthread_cond_t *condition) {
    if (!real_signal) {
        /* The process's first signal comes from the main thread, as it takes the GIL. */
        real_signal = dlsym(RTLD_NEXT, "pthread_cond_signal");
        main_thread = pthread_self();
        on_take = (char *)condition;
        on_drop = on_take - sizeof(pthread_cond_t) - sizeof(pthread_mutex_t);
    }
    if (!pthread_equal(pthread_self(), main_thread)) {
        if ((char *)condition == on_take) {
            double now = thread_seconds();
            workers_total += now - taken_at;
            taken_at = now;
        } else if ((char *)condition == on_drop) {
            workers_held += thread_seconds() - taken_at;
        }
    }
    return real_signal(condition);
}

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "\n%f %f %f\n", workers_held, workers_total, thread_seconds());
}
