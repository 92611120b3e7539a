/* Preloaded, this makes a process see a CPU with no more than AVX2, so that peers with no switch of
 * their own can be capped. It has CPUID fault, and answers in its place. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { EXTENDED_FEATURES = 7 };

/* All of AVX-512, AVX10, AVX-VNNI and AMX, by register of the first two subleaves. */
static const unsigned hidden[2][4] = {
    {0, 0xdc230000, 0x00005842, 0x03c0010c},
    {0x00a00030, 0, 0, 0x00080530},
};

static long allow_cpuid(int is_allowed) {
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed);
}

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const void *instruction = (void *)registers[REG_RIP]; // NOLINT(performance-no-int-to-ptr)
    if (info->si_code != SI_KERNEL || memcmp(instruction, "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], words[4];
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, words[0], words[1], words[2], words[3]);
    allow_cpuid(0);
    static const int places[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX};
    for (int i = 0; i < 4; i++)
        registers[places[i]] =
            words[i] & ~(leaf == EXTENDED_FEATURES && subleaf < 2 ? hidden[subleaf][i] : 0);
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) != 0) {
        perror("this machine cannot make CPUID fault");
        exit(EXIT_FAILURE);
    }
}
