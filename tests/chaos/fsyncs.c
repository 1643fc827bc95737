/* Preloaded into every process of a scenario. It notes how much of each file is known to be on the disk. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    struct stat before;
    if (fstat(fd, &before) || syscall(SYS_fsync, fd)) return -1;
    int log = open(getenv("CHAOS_FSYNCS"), O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(log, "%llu %lld\n", (unsigned long long)before.st_ino, (long long)before.st_size);
    close(log);
    return 0;
}
