// Preloaded into one daemon: steps its wall clock, and fills or stalls the folder that stands for its disk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { WORKING, FULL, STALLED };
static volatile struct { int64_t clock_offset_s, disk; } unmapped, *switches = &unmapped;
static char disk[4096];

__attribute__((constructor)) static void map_switches(void) {
    char path[4096];
    snprintf(disk, sizeof disk, "%s/disk/", getenv("DRILL_FOLDER"));
    snprintf(path, sizeof path, "%s/switches", getenv("DRILL_FOLDER"));
    int fd = open(path, O_RDONLY);
    switches = mmap(NULL, sizeof *switches, PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += switches->clock_offset_s;
    return status;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *copy) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    return copy ? *copy = exact.tv_sec : exact.tv_sec;
}

static int is_on_disk(int fd) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, disk, strlen(disk));
}

ssize_t write(int fd, const void *data, size_t size) {
    if (switches->disk != WORKING && is_on_disk(fd)) {
        while (switches->disk == STALLED) usleep(10000);
        if (switches->disk == FULL) return errno = ENOSPC, -1;
    }
    return syscall(SYS_write, fd, data, size);
}
