#include "state/events.h"

#include <stdlib.h>

#include "base/map.h"

static struct map events;

struct event *event_find(word handle) { return as_pointer(map_get(&events, handle)); }
struct event *event_add(word handle) {
    return map_create_object(&events, handle, sizeof(struct event));
}
struct event *event_remove(word handle) { return as_pointer(map_remove(&events, handle)); }

static bool free_if_in(word value, void *context) {
    struct event *event = as_pointer(value);
    if (context && event->context != context)
        return false;
    free(event);
    return true;
}

void events_forget(CUcontext context) { map_remove_if(&events, free_if_in, context); }
