"""The build's hooks: one fits the requirements to the interpreter, and one compiles the executor and the kernels."""

import os
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_WITHOUT_WHEELS = ("google-re2", "simplejpeg", "jitflow[notebook]", "jitflow[serve]")


class FreeThreadedRequirements(MetadataHookInterface):
    """Leaves out the requirements that have no wheel for free-threaded Python, when that is what builds the package.

    No environment marker tells a free-threaded interpreter from another, and pip would fail to compile them.
    """

    def update(self, metadata: dict[str, Any]) -> None:
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            for requirements in metadata["dependencies"], *metadata["optional-dependencies"].values():
                requirements[:] = [each for each in requirements if not each.startswith(_WITHOUT_WHEELS)]


class PrebuiltCode(BuildHookInterface):
    """Compiles into the source tree, where an editable install finds the code and the next build reuses it."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        command = [sys.executable, "-m", "jitflow._prebuild"]
        paths = os.pathsep.join(filter(None, [self.root, os.environ.get("PYTHONPATH")]))
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "JITFLOW_"))}
        variables |= {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        if subprocess.run(command, cwd=self.root, env=variables, check=False).returncode:
            self.app.display_warning("Not all of jitflow was compiled. Numba will compile the rest on first use.")
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["tag"], build_data["pure_python"] = f"py3-none-{platform}", False
            build_data["artifacts"].append("/jitflow/native/objects/*.jitflow")
