/* Debuggers and profilers, which must see each launch on the thread that made it. */
#ifndef APEX_OBSERVERS_H
#define APEX_OBSERVERS_H

void observers_check_environment(void);
void observers_check_tracer(void);

#endif
