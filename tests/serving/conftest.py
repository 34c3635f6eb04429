import pytest

from tests.support.optional import MISSING
from tests.support.serving import counting, echo, export, on_examples, scaling, serving

OTHERS = ("echo", "on_examples", "counting")

collect_ignore_glob = ["*"] * ("grpc" in MISSING)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served models")
    for version in (1, 2, 3):
        export(folder / "scale" / str(version), scaling(version))
    for build in (echo, on_examples, counting):
        export(folder / build.__name__, build)
    others = "".join(f'config {{ name: "{name}" base_path: "{folder / name}" }}\n' for name in OTHERS)
    (folder / "models.config").write_text(
        f"""model_config_list {{
          config {{
            name: "scale" base_path: "{folder / "scale"}" model_platform: "tensorflow"
            model_version_policy {{ specific {{ versions: 1 versions: 2 }} }}
            version_labels {{ key: "stable" value: 1 }}
          }}
          {others}
        }}"""
    )
    with serving(f"--model_config_file={folder / 'models.config'}", "--max_request_mb=1", "--max_requests=4") as server:
        yield server
