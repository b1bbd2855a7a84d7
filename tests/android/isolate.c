// Runs a command where nothing outside can reach it, and it can reach no phone: in a network of its
// own that has only loopback, with no vsock and no USB. Linux's adbd is a shell with no password.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void require(int succeeded, const char *step) {
    if (!succeeded) {
        perror(step);
        exit(1);
    }
}

static void write_map(const char *path, unsigned id) {
    FILE *map = fopen(path, "w");
    require(map && fprintf(map, "%u %u 1\n", id, id) > 0 && fclose(map) == 0, path);
}

// Anyone but root may make the other namespaces only inside a user namespace.
static void enter_user_namespace(void) {
    unsigned user = geteuid();
    unsigned group = getegid();
    require(unshare(CLONE_NEWUSER) == 0, "cannot make a user namespace");
    FILE *groups = fopen("/proc/self/setgroups", "w");
    require(groups && fputs("deny", groups) >= 0 && fclose(groups) == 0, "setgroups");
    write_map("/proc/self/uid_map", user);
    write_map("/proc/self/gid_map", group);
}

static void enter_network_namespace(void) {
    require(unshare(CLONE_NEWNET) == 0, "cannot make a network namespace");
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    require(ioctl(control, SIOCSIFFLAGS, &loopback) == 0, "cannot bring loopback up");
}

static void hide_usb(void) {
    if (access("/dev/bus/usb", F_OK) != 0) {
        return;
    }
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                mount("none", "/dev/bus/usb", "tmpfs", 0, NULL) == 0,
            "cannot hide USB");
}

// A network namespace may not cover vsock. The filter reads the low half of the first argument.
static void refuse_vsock(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_VSOCK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = sizeof steps / sizeof *steps, .filter = steps};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0,
            "cannot refuse vsock");
}

int main(int count, char **words) {
    if (count < 2) {
        fputs("usage: isolate COMMAND...\n", stderr);
        return 2;
    }
    if (geteuid() != 0) {
        enter_user_namespace();
    }
    enter_network_namespace();
    hide_usb();
    refuse_vsock();
    execv(words[1], words + 1);
    require(0, words[1]);
}
