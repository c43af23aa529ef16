/* What a vendor's start-up code does, for QEMU's Cortex-M4. The emulator's memory starts as zeros. */

#include <stdint.h>

int main(void);

/* Ends the emulator through semihosting. */
static _Noreturn void stop(int has_failed) {
    register uint32_t operation __asm__("r0") = 0x18;
    register uint32_t reason __asm__("r1") = has_failed ? 0x20023 : 0x20026;
    for (;;) {
        __asm__ volatile("bkpt 0xAB" : : "r"(operation), "r"(reason));
    }
}

_Noreturn void abort(void) {
    stop(1);
}

_Noreturn void start(void) {
    /* Turns the FPU on. */
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;
    stop(main());
}

/* The top of the stack, and the handlers of reset, NMI and faults. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20004000, start, abort, abort};
