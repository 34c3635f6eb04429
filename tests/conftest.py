import os
from pathlib import Path

from hypothesis import settings

# The tests keep their compiled code to themselves, and find it again on the next run.
os.environ.setdefault("JITFLOW_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jitflow"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
