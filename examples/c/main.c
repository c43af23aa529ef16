/* Reads a digit from C, on a host or on a Cortex-M4. `check` builds and runs it. */

#include "digits.h"

/* What a sensor might deliver: a row in each byte. */
static const uint8_t picture[8] = {0x3E, 0x06, 0x06, 0x3E, 0x0C, 0x18, 0x18, 0x30};

/* It is all zeros, so it needs no set-up and takes no flash. */
static digits_model model;

/* Gives 0 if the model sees a 7. */
int main(void) {
    int8_t pixels[DIGITS_IN_INPUT_LEN];
    int8_t scores[DIGITS_OUT_OUTPUT_LEN];
    for (int index = 0; index < DIGITS_IN_INPUT_LEN; index++) {
        int is_ink = picture[index / 8] << (index % 8) & 0x80;
        pixels[index] = is_ink ? INT8_MAX : DIGITS_IN_INPUT_ZERO_POINT;
    }
    if (digits_run(&model, pixels, scores) != 0) {
        return 1;
    }
    int digit = 0;
    for (int index = 1; index < DIGITS_OUT_OUTPUT_LEN; index++) {
        if (scores[index] > scores[digit]) {
            digit = index;
        }
    }
    return digit != 7;
}
