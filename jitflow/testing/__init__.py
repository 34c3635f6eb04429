"""Helpers for testing graphs."""

from jitflow.testing._gradients import check_gradients
from jitflow.testing._tiers import assert_tiers_agree, shuffled_schedule

__all__ = ["assert_tiers_agree", "check_gradients", "shuffled_schedule"]
