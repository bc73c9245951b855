/* Libraries that load the driver themselves often keep its functions in exported variables of
 * the same names. The loader binds those to APEX's functions, so they are bound back. */
#ifndef APEX_SHADOWING_H
#define APEX_SHADOWING_H

/* Needs the loader's lock, and newly loaded objects to be relocated. */
void shadowing_repair(void);

#endif
