/* Stands in for CUPTI: only the call matters. */
int cuptiSubscribe(void) { return 0; }
