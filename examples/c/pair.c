/* Two models in one program, each from a library of its own. `check` builds and runs it. */

#include "digits.h"
#include "twin.h"

static digits_model first;
static twin_model second;
static const int8_t pixels[DIGITS_IN_INPUT_LEN] = {100, -100, 50};

/* Gives 0 if they agree, as they should: both are made from one file. */
int main(void) {
    int8_t scores[DIGITS_OUT_OUTPUT_LEN];
    int8_t twin_scores[TWIN_OUT_OUTPUT_LEN];
    int failed = digits_run(&first, pixels, scores) | twin_run(&second, pixels, twin_scores);
    for (int index = 0; !failed && index < DIGITS_OUT_OUTPUT_LEN; index++) {
        failed = scores[index] != twin_scores[index];
    }
    return failed;
}
