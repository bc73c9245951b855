#include "record/status.h"

#include <stdio.h>

#include "record/segment.h"

static enum apex_reason turned_off[APEX_FEATURE_COUNT];

void feature_report(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (turned_off[feature])
        return;
    struct apex_feature_state *state = &segment->features[feature];
    state->reason = reason;
    (void)snprintf(state->detail, sizeof state->detail, "%s", detail);
}

bool status_turn_off(enum apex_feature feature, enum apex_reason reason, const char *detail) {
    if (turned_off[feature])
        return false;
    feature_report(feature, reason, detail);
    POKE(turned_off[feature], reason);
    return true;
}

enum apex_reason status_of(enum apex_feature feature) { return PEEK(turned_off[feature]); }
