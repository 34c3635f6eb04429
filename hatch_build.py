"""Leaves out the requirements that have no wheel for free-threaded Python, when that is what builds the package.

No environment marker tells a free-threaded interpreter from another, and pip would fail to compile them.
"""

import sysconfig
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

_WITHOUT_WHEELS = ("google-re2", "simplejpeg", "jitflow[notebook]")


class FreeThreadedRequirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            for requirements in metadata["dependencies"], *metadata["optional-dependencies"].values():
                requirements[:] = [each for each in requirements if not each.startswith(_WITHOUT_WHEELS)]
