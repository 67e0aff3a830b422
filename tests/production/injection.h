/* Makes libtile's allocations and its calls of drivers fail, each once for every path of calls that reaches it. So a
 * step that is repeated until nothing fails has met every fault that it can. */
#ifndef TILEC_TESTS_PRODUCTION_INJECTION_H
#define TILEC_TESTS_PRODUCTION_INJECTION_H

/* Lets one call on this thread fail. */
void injection_arm(void);
/* Returns the name of the function that has failed since, or NULL. */
const char *injection_disarm(void);

#endif
