"""The units in which the cost of generated code is estimated."""

COSTS_PER_NANOSECOND = 48  # a cost of 1 is one vector instruction's share for one element
LEAST_WORK_TO_SHARE = 8_000  # nanoseconds: below this, moving the data between cores costs more than a thread saves
MOST_FUSED_ELEMENTS = 1 << 32  # fused code would work through more past any timeout, where unfused nodes fail at once
