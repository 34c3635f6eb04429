"""The Session: plans for each kind of run, their tiers, and the calls that users make."""
